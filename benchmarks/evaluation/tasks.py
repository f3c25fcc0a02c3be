"""Multi-step tasks, all model-written: forty to report, and thirty-two on other tools to tune on.

A task says what is wanted and never how. Each reported set of tools has four: two that need a lookup and a
write, a question that needs two lookups, and one that needs three calls. The sets for tuning also
have requests that need one lookup or none, which show up a prompt that urges the model on to a write.
"""
# ruff: noqa: E501

from collections.abc import Iterator
from functools import partial
from typing import Any

from .cases import Arguments, Function, Problem
from .worlds import Lookup, write

# The tools, and for each task: the message, then its writes (a name and the values, in order) or a fact.
World = tuple[list[Lookup | Function], list[tuple[Any, ...]]]


# fmt: off
def clinic() -> World:
    patients = Lookup("find_patient", "Get a patient's ID and next appointment from their name.", "name",
                      {"Hana": {"patient_id": "P-204", "appointment_id": "AP-71"}, "Bruno": {"patient_id": "P-958", "appointment_id": "AP-36"}})
    appointment = patients["appointment_id"]
    return [
        patients,
        Lookup("appointment_details", "Get the day and the doctor of an appointment.", "appointment_id",
               {"AP-71": {"day": "Tuesday", "doctor": "Okafor"}, "AP-36": {"day": "Friday", "doctor": "Lindqvist"}}, appointment),
        write("cancel_appointment", "Cancel an appointment.", appointment_id=appointment),
        write("send_reminder", "Send a patient a reminder.", patient_id=patients["patient_id"]),
    ], [
        ("Hana can't come. Cancel her appointment.", ("cancel_appointment", "AP-71")),
        ("Please send Bruno a reminder.", ("send_reminder", "P-958")),
        ("Which doctor is Bruno going to see?", "Lindqvist"),
        ("Cancel Bruno's appointment and send him a reminder.", ("cancel_appointment", "AP-36"), ("send_reminder", "P-958")),
    ]


def bank() -> World:
    customers = Lookup("find_customer", "Get a customer's account number and card ID from their name.", "name",
                       {"Priya": {"account": "AC-5512", "card_id": "C-83"}, "Jonas": {"account": "AC-7046", "card_id": "C-29"}})
    account = customers["account"]
    return [
        customers,
        Lookup("get_balance", "Get the balance of an account.", "account", {"AC-5512": {"euros": 640}, "AC-7046": {"euros": 215}}, account),
        write("freeze_card", "Freeze a card.", card_id=customers["card_id"]),
        write("deposit", "Pay money into an account.", account=account, euros=int),
    ], [
        ("Priya's card was stolen, so freeze it.", ("freeze_card", "C-83")),
        ("Pay 75 euros into the account of Jonas.", ("deposit", "AC-7046", 75)),
        ("How much money does Priya have?", "640"),
        ("Give Priya 20 euros and freeze her card.", ("deposit", "AC-5512", 20), ("freeze_card", "C-83")),
    ]


def helpdesk() -> World:
    tickets = Lookup("search_tickets", "Get the ID of the ticket about a topic.", "topic", {"printer": {"ticket_id": 4182}, "VPN": {"ticket_id": 6907}})
    staff = Lookup("find_technician", "Get a technician's ID from their name.", "name", {"Amir": {"technician_id": "T-16"}, "Sofia": {"technician_id": "T-53"}})
    ticket = tickets["ticket_id"]
    return [
        tickets, staff,
        Lookup("ticket_details", "Get who reported a ticket.", "ticket_id", {4182: {"reporter": "Wanjiru"}, 6907: {"reporter": "Mateo"}}, ticket),
        write("close_ticket", "Close a ticket.", ticket_id=ticket),
        write("assign_ticket", "Assign a ticket to a technician.", ticket_id=ticket, technician_id=staff["technician_id"]),
    ], [
        ("Close the ticket about the printer.", ("close_ticket", 4182)),
        ("The VPN works again, so its ticket can be closed.", ("close_ticket", 6907)),
        ("Who reported the VPN problem?", "Mateo"),
        ("Assign the printer ticket to Sofia.", ("assign_ticket", 4182, "T-53")),
    ]


def hotel() -> World:
    guests = Lookup("find_guest", "Get a guest's reservation ID and room number from their name.", "name",
                    {"Tanaka": {"reservation_id": "RS-640", "room": 312}, "Moreau": {"reservation_id": "RS-175", "room": 508}})
    reservation = guests["reservation_id"]
    return [
        guests,
        Lookup("get_bill", "Get the amount owed on a reservation.", "reservation_id", {"RS-640": {"dollars": 487}, "RS-175": {"dollars": 962}}, reservation),
        write("extend_stay", "Add nights to a reservation.", reservation_id=reservation, nights=int),
        write("clean_room", "Send housekeeping to a room.", room=guests["room"]),
    ], [
        ("Ms Tanaka wants to stay 2 more nights.", ("extend_stay", "RS-640", 2)),
        ("Have Mr Moreau's room cleaned.", ("clean_room", 508)),
        ("What does Mr Moreau owe?", "962"),
        ("Extend Mr Moreau's stay by 3 nights and get his room cleaned.", ("extend_stay", "RS-175", 3), ("clean_room", 508)),
    ]


def school() -> World:
    students = Lookup("find_student", "Get a student's ID from their name.", "name", {"Elif": {"student_id": "ST-88"}, "Kwame": {"student_id": "ST-41"}})
    courses = Lookup("find_course", "Get a course's code from its subject.", "subject", {"chemistry": {"course_code": "CH-210"}, "history": {"course_code": "HI-305"}})
    student, course = students["student_id"], courses["course_code"]
    return [
        students, courses,
        Lookup("course_room", "Get the room in which a course is taught.", "course_code", {"CH-210": {"room": "Lab 9"}, "HI-305": {"room": "Hall 4"}}, course),
        write("mark_absent", "Mark a student as absent today.", student_id=student),
        write("enroll", "Enroll a student in a course.", student_id=student, course_code=course),
    ], [
        ("Mark Kwame as absent.", ("mark_absent", "ST-41")),
        ("Elif is ill and won't be in today. Record that.", ("mark_absent", "ST-88")),
        ("Where is chemistry taught?", "Lab 9"),
        ("Enroll Elif in history.", ("enroll", "ST-88", "HI-305")),
    ]


def parcels() -> World:
    found = Lookup("find_parcel", "Get the tracking number of the parcel for a recipient.", "recipient", {"Greta": {"tracking_number": "ZX-9031"}, "Omar": {"tracking_number": "ZX-2764"}})
    parcel = found["tracking_number"]
    return [
        found,
        Lookup("track_parcel", "Get the city that a parcel is in.", "tracking_number", {"ZX-9031": {"city": "Leipzig"}, "ZX-2764": {"city": "Porto"}}, parcel),
        write("hold_parcel", "Hold a parcel at the depot for some days.", tracking_number=parcel, days=int),
        write("return_parcel", "Return a parcel to its sender.", tracking_number=parcel),
    ], [
        ("Greta is away. Hold her parcel for 5 days.", ("hold_parcel", "ZX-9031", 5)),
        ("Send Omar's parcel back to the sender.", ("return_parcel", "ZX-2764")),
        ("Where is the parcel for Omar now?", "Porto"),
        ("Return Greta's parcel, and tell me which city it is in.", ("return_parcel", "ZX-9031"), "Leipzig"),
    ]


def music() -> World:
    songs = Lookup("search_song", "Get a song's track ID from its title.", "title", {"Blue Harbour": {"track_id": "tr_582"}, "Paper Kites": {"track_id": "tr_117"}})
    lists = Lookup("find_playlist", "Get a playlist's ID from its name.", "name", {"Running": {"playlist_id": "pl_64"}, "Dinner": {"playlist_id": "pl_20"}})
    track, playlist = songs["track_id"], lists["playlist_id"]
    return [
        songs, lists,
        Lookup("track_info", "Get the year in which a track came out.", "track_id", {"tr_582": {"year": 1987}, "tr_117": {"year": 2014}}, track),
        write("add_to_playlist", "Add a track to a playlist.", track_id=track, playlist_id=playlist),
        write("delete_playlist", "Delete a playlist.", playlist_id=playlist),
    ], [
        ("Delete my Dinner playlist.", ("delete_playlist", "pl_20")),
        ("I don't want the Running playlist any more.", ("delete_playlist", "pl_64")),
        ("When did the song Blue Harbour come out?", "1987"),
        ("Put Paper Kites on my Running playlist.", ("add_to_playlist", "tr_117", "pl_64")),
    ]


def fleet() -> World:
    drivers = Lookup("driver_vehicle", "Get the plate of the van that a driver uses.", "driver", {"Carlos": {"plate": "KL-482"}, "Mei": {"plate": "RT-719"}})
    plate = drivers["plate"]
    return [
        drivers,
        Lookup("get_mileage", "Get how far a van has been driven.", "plate", {"KL-482": {"km": 731}, "RT-719": {"km": 456}}, plate),
        write("book_service", "Book a van in for a service on a weekday.", plate=plate, weekday=str),
        write("unlock_van", "Unlock a van.", plate=plate),
    ], [
        ("Mei is locked out of her van. Open it for her.", ("unlock_van", "RT-719")),
        ("Book a service on Monday for the van that Carlos drives.", ("book_service", "KL-482", "Monday")),
        ("How many kilometres has Mei's van done?", "456"),
        ("Unlock the van of Carlos and book its service for Thursday.", ("unlock_van", "KL-482"), ("book_service", "KL-482", "Thursday")),
    ]


def billing() -> World:
    clients = Lookup("find_client", "Get a company's subscription ID and open invoice ID.", "company",
                     {"Norvik": {"subscription_id": "sub_390", "invoice_id": "inv_845"}, "Altamar": {"subscription_id": "sub_726", "invoice_id": "inv_158"}})
    invoice = clients["invoice_id"]
    return [
        clients,
        Lookup("invoice_total", "Get the total of an invoice.", "invoice_id", {"inv_845": {"dollars": 320}, "inv_158": {"dollars": 570}}, invoice),
        write("set_seats", "Set the number of seats of a subscription.", subscription_id=clients["subscription_id"], seats=int),
        write("record_payment", "Record a payment towards an invoice.", invoice_id=invoice, dollars=int),
    ], [
        ("Change Norvik's subscription to 12 seats.", ("set_seats", "sub_390", 12)),
        ("Altamar paid 100 dollars towards their invoice. Record it.", ("record_payment", "inv_158", 100)),
        ("How much is Norvik's open invoice?", "320"),
        ("Altamar has paid their invoice in full. Record the payment.", ("record_payment", "inv_158", 570)),
    ]


def drive() -> World:
    files = Lookup("search_files", "Get a file's ID from its title.", "title", {"budget": {"file_id": "f-6120"}, "roadmap": {"file_id": "f-3394"}})
    people = Lookup("find_contact", "Get a contact's email address from their name.", "name", {"Nadia": {"email": "n.haddad@example.org"}, "Pavel": {"email": "pk77@example.org"}})
    file = files["file_id"]
    return [
        files, people,
        Lookup("file_owner", "Get the owner of a file.", "file_id", {"f-6120": {"owner": "Ingrid"}, "f-3394": {"owner": "Desmond"}}, file),
        write("trash_file", "Move a file to the trash.", file_id=file),
        write("share_file", "Share a file with an email address.", file_id=file, email=people["email"]),
    ], [
        ("Move the roadmap to the trash.", ("trash_file", "f-3394")),
        ("Get rid of the budget file.", ("trash_file", "f-6120")),
        ("Who owns the roadmap?", "Desmond"),
        ("Share the budget with Pavel.", ("share_file", "f-6120", "pk77@example.org")),
    ]


def shop() -> World:
    orders = Lookup("latest_order", "Get the ID of a customer's latest order.", "customer", {"Mara": {"order_id": "A-317"}, "Tomas": {"order_id": "A-552"}})
    order = orders["order_id"]
    return [
        orders,
        Lookup("order_details", "Get the item and the price of an order.", "order_id", {"A-317": {"item": "kettle", "cents": 2450}, "A-552": {"item": "lamp", "cents": 3900}}, order),
        write("refund", "Refund an amount for an order.", order_id=order, cents=int),
        write("cancel_order", "Cancel an order.", order_id=order),
    ], [
        ("Cancel the latest order of Mara.", ("cancel_order", "A-317")),
        ("Tomas gets 500 cents back on his last order.", ("refund", "A-552", 500)),
        ("What did Tomas order last?", "lamp"),
        ("Refund Mara's latest order in full.", ("refund", "A-317", 2450)),
        ("Tomas changed his mind about his last order, so call it off.", ("cancel_order", "A-552")),
        ("How many cents did Mara's latest order cost?", "2450"),
        ("What is the ID of Mara's latest order?", "A-317"),
        ("Change the delivery address of Tomas.",),
    ]


def library() -> World:
    books = Lookup("find_book", "Get the code of a book from its title.", "title", {"Emma": {"book_code": "B-90"}, "Dracula": {"book_code": "B-23"}})
    members = Lookup("find_member", "Get the card number of a member.", "name", {"Yusuf": {"card": 7714}, "Lena": {"card": 2386}})
    book = books["book_code"]
    return [
        books, members,
        Lookup("due_date", "Get the day on which a book is due back.", "book_code", {"B-90": {"due": "Thursday"}, "B-23": {"due": "Saturday"}}, book),
        write("lend", "Lend a book to a member.", book_code=book, card=members["card"]),
        write("renew", "Renew the loan of a book.", book_code=book),
    ], [
        ("Renew the loan of the book Emma.", ("renew", "B-90")),
        ("I need Dracula for longer. Can you renew it?", ("renew", "B-23")),
        ("When is Dracula due back?", "Saturday"),
        ("Lend Emma to Yusuf.", ("lend", "B-90", 7714)),
        ("Lena would like to borrow Dracula.", ("lend", "B-23", 2386)),
        ("On which day must Emma be returned?", "Thursday"),
        ("What is Lena's card number?", "2386"),
        ("Who wrote Dracula?",),
    ]


def home() -> World:
    rooms = Lookup("room_devices", "Get the IDs of the heater and the lamp in a room.", "room",
                   {"kitchen": {"heater_id": "h-31", "lamp_id": "l-75"}, "study": {"heater_id": "h-48", "lamp_id": "l-12"}})
    heater = rooms["heater_id"]
    return [
        rooms,
        Lookup("read_heater", "Get the temperature that a heater is set to.", "heater_id", {"h-31": {"degrees": 17}, "h-48": {"degrees": 23}}, heater),
        write("set_heater", "Set the temperature of a heater.", heater_id=heater, degrees=int),
        write("lamp_off", "Switch a lamp off.", lamp_id=rooms["lamp_id"]),
    ], [
        ("Switch off the lamp in the study.", ("lamp_off", "l-12")),
        ("The kitchen is cold. Make it 21 degrees.", ("set_heater", "h-31", 21)),
        ("What is the heater in the study set to?", "23"),
        ("Turn the kitchen's lamp off and set its heater to 15 degrees.", ("lamp_off", "l-75"), ("set_heater", "h-31", 15)),
        ("Set the study's heating to 19 degrees.", ("set_heater", "h-48", 19)),
        ("Nobody is in the kitchen, so turn its light off.", ("lamp_off", "l-75")),
        ("What is the ID of the kitchen's lamp?", "l-75"),
        ("Open the window in the study.",),
    ]


def travel() -> World:
    bookings = Lookup("find_booking", "Get the flight and the booking code of a passenger.", "passenger",
                      {"Noor": {"flight": "KX204", "code": "QW7P"}, "Felix": {"flight": "KX881", "code": "ZT3M"}})
    code = bookings["code"]
    return [
        bookings,
        Lookup("flight_gate", "Get the gate of a flight.", "flight", {"KX204": {"gate": "D16"}, "KX881": {"gate": "B42"}}, bookings["flight"]),
        write("check_in", "Check in a booking.", code=code),
        write("add_bags", "Add bags to a booking.", code=code, bags=int),
    ], [
        ("Check Noor in.", ("check_in", "QW7P")),
        ("Felix is bringing 2 bags. Add them.", ("add_bags", "ZT3M", 2)),
        ("Which gate does Felix leave from?", "B42"),
        ("Add 1 bag for Noor and check her in.", ("add_bags", "QW7P", 1), ("check_in", "QW7P")),
        ("Felix has arrived and wants to check in.", ("check_in", "ZT3M")),
        ("Put 3 bags on Noor's booking.", ("add_bags", "QW7P", 3)),
        ("Which flight is Noor on?", "KX204"),
        ("Order a vegetarian meal for Felix.",),
    ]
# fmt: on


_WORLDS = {
    "report": (clinic, bank, helpdesk, hotel, school, parcels, music, fleet, billing, drive),
    "tune": (shop, library, home, travel),
}


def problems(half: str) -> Iterator[Problem]:
    for world in _WORLDS[half]:
        tools, tasks = world()
        functions = tuple(tool.function if isinstance(tool, Lookup) else tool for tool in tools)
        fields = {function.name: function.parameters["required"] for function in functions}
        for number, (message, *wanted) in enumerate(tasks, 1):
            calls = [item for item in wanted if isinstance(item, tuple)]
            writes = tuple(
                (name, partial(_has, dict(zip(fields[name], values, strict=True)))) for name, *values in calls
            )
            fact = next((item for item in wanted if isinstance(item, str)), "")
            yield Problem(f"{world.__name__}_{number}", "multi_step", message, functions, writes, fact)


def _has(expected: Arguments, arguments: Arguments) -> bool:
    return all(str(arguments.get(name)).lower() == str(value).lower() for name, value in expected.items())
