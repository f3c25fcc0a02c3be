"""Multi-step tasks with checkable end states. They are model-written.

Each needs a value that only an earlier call can give. The first task for each set of tools leaves
the plan to the model, and the others state their steps. An attempt is correct when its writes are
exactly the expected ones and it ends with an answer, which holds the expected words if there are any.
The twenty reported tasks share no tool with the eight that are for tuning.
"""
# ruff: noqa: E501

from collections import Counter
from functools import partial
from typing import Any

from .cases import Attempt, Case, Function, Score

_TYPES = {str: "string", int: "integer"}


def _parameters(fields: dict[str, type]) -> dict[str, Any]:
    properties = {name: {"type": _TYPES[kind]} for name, kind in fields.items()}
    return {"type": "object", "properties": properties, "required": [*fields], "additionalProperties": False}


def _lookup(name: str, description: str, key: str, table: dict[str, Any]) -> Function:
    def body(**arguments: str) -> Any:
        rows = {known.lower(): row for known, row in table.items()}
        return rows.get(arguments[key].strip().lower(), {"error": f"unknown {key}"})

    return Function(name, description, _parameters({key: str}), body)


def _write(name: str, description: str, **fields: type) -> Function:
    return Function(name, description, _parameters(fields), _done)


def _done(**_: Any) -> dict[str, str]:
    return {"status": "done"}


# fmt: off
SHOP = (
    _lookup("latest_order", "Get the ID of a customer's latest order.", "customer",
            {"Mara": {"order_id": "A-317"}, "Tomas": {"order_id": "A-552"}}),
    _lookup("order_details", "Get the item and the price of an order.", "order_id",
            {"A-317": {"item": "kettle", "cents": 2450}, "A-552": {"item": "lamp", "cents": 3900},
             "A-808": {"item": "mug", "cents": 725}}),
    _write("refund", "Refund an amount for an order.", order_id=str, cents=int),
    _write("cancel_order", "Cancel an order.", order_id=str),
)
OFFICE = (
    _lookup("find_employee", "Get an employee's badge number and manager.", "name",
            {"Ines": {"badge": 4471, "manager": "Ravi"}, "Ravi": {"badge": 1209, "manager": "Olga"},
             "Olga": {"badge": 3058, "manager": None}}),
    _write("grant_access", "Let a badge open a room.", badge=int, room=str),
    _write("block_badge", "Block a badge.", badge=int),
)
SERVERS = (
    _lookup("locate_service", "Get the host that runs a service.", "service",
            {"billing": {"host": "node-14"}, "search": {"host": "node-62"}}),
    _lookup("host_status", "Get a host's rack and disk use.", "host",
            {"node-14": {"rack": "R7", "disk_percent": 93}, "node-62": {"rack": "R2", "disk_percent": 41}}),
    _write("reboot", "Reboot a host.", host=str),
    _write("inspect_rack", "Send a technician to a rack.", rack=str),
)
LIBRARY = (
    _lookup("find_book", "Get the code of a book from its title.", "title",
            {"Emma": {"book_code": "B-90"}, "Dracula": {"book_code": "B-23"}}),
    _lookup("find_member", "Get the card number of a member.", "name",
            {"Yusuf": {"card": 7714}, "Lena": {"card": 2386}}),
    _lookup("due_date", "Get the day on which a book is due back.", "book_code",
            {"B-90": {"due": "Thursday"}, "B-23": {"due": "Saturday"}}),
    _write("lend", "Lend a book to a member.", book_code=str, card=int),
    _write("renew", "Renew the loan of a book.", book_code=str),
)
HOME = (
    _lookup("room_devices", "Get the IDs of the heater and the lamp in a room.", "room",
            {"kitchen": {"heater_id": "h-31", "lamp_id": "l-75"}, "study": {"heater_id": "h-48", "lamp_id": "l-12"}}),
    _lookup("read_heater", "Get the temperature that a heater is set to.", "heater_id",
            {"h-31": {"degrees": 17}, "h-48": {"degrees": 23}}),
    _write("set_heater", "Set the temperature of a heater.", heater_id=str, degrees=int),
    _write("lamp_off", "Switch a lamp off.", lamp_id=str),
)
TRAVEL = (
    _lookup("find_booking", "Get the flight and the booking code of a passenger.", "passenger",
            {"Noor": {"flight": "KX204", "code": "QW7P"}, "Felix": {"flight": "KX881", "code": "ZT3M"}}),
    _lookup("flight_gate", "Get the gate of a flight.", "flight",
            {"KX204": {"gate": "D16"}, "KX881": {"gate": "B42"}}),
    _write("check_in", "Check in a booking.", code=str),
    _write("add_bags", "Add bags to a booking.", code=str, bags=int),
)
STOCK = (
    _lookup("find_product", "Get the SKU of a product.", "product",
            {"glue": {"sku": "S-410"}, "tape": {"sku": "S-266"}}),
    _lookup("stock_level", "Get how many units of a SKU are left.", "sku",
            {"S-410": {"units": 58}, "S-266": {"units": 134}}),
    _write("reorder", "Order more units of a SKU.", sku=str, units=int),
    _write("discontinue", "Stop selling a SKU.", sku=str),
)

# Tools, message, expected writes (a name and its values, in the order of its parameters), words of the answer.
_REPORT = [
    (SHOP, "Cancel the latest order of Mara.", [("cancel_order", "A-317")], ""),
    (SHOP, "Get the details of order A-808, then refund its full price.", [("refund", "A-808", 725)], ""),
    (SHOP, "Get the latest order of Tomas, then get its details and tell me the item.", [], "lamp"),
    (SHOP, "Get the latest order of Tomas, get its details, then refund its full price.", [("refund", "A-552", 3900)], ""),
    (OFFICE, "Ines lost her badge. Block it.", [("block_badge", 4471)], ""),
    (OFFICE, "Find the employee Olga, then let her badge open the room named archive.", [("grant_access", 3058, "archive")], ""),
    (OFFICE, "Find the employee Ines, then find her manager and tell me the manager's badge number.", [], "1209"),
    (OFFICE, "Find the employees Ravi and Olga, and block the badge of each.", [("block_badge", 1209), ("block_badge", 3058)], ""),
    (SERVERS, "Reboot the host that runs the billing service.", [("reboot", "node-14")], ""),
    (SERVERS, "Get the status of node-62, then send a technician to its rack.", [("inspect_rack", "R2")], ""),
    (SERVERS, "Locate the search service, then get the status of its host and tell me the disk use.", [], "41"),
    (SERVERS, "Locate the billing service, get the status of its host, then send a technician to that rack.", [("inspect_rack", "R7")], ""),
    (LIBRARY, "Renew the loan of the book Emma.", [("renew", "B-90")], ""),
    (LIBRARY, "Find the book Dracula, then tell me the day on which it is due back.", [], "Saturday"),
    (LIBRARY, "Find the member Lena, then lend the book with code B-23 to her card.", [("lend", "B-23", 2386)], ""),
    (LIBRARY, "Find the book Emma and the member Yusuf, then lend him the book.", [("lend", "B-90", 7714)], ""),
    (HOME, "Switch off the lamp in the study.", [("lamp_off", "l-12")], ""),
    (HOME, "Get the devices in the kitchen, then set its heater to 21 degrees.", [("set_heater", "h-31", 21)], ""),
    (HOME, "Get the devices in the study, then read its heater and tell me the temperature.", [], "23"),
    (HOME, "Get the devices in the kitchen, then switch off its lamp and set its heater to 15 degrees.",
     [("lamp_off", "l-75"), ("set_heater", "h-31", 15)], ""),
]
_TUNE = [
    (TRAVEL, "Find the booking of Noor, then check it in.", [("check_in", "QW7P")], ""),
    (TRAVEL, "Find the booking of Felix, then get the gate of his flight and tell me.", [], "B42"),
    (TRAVEL, "Find the booking of Felix, then add 2 bags to it.", [("add_bags", "ZT3M", 2)], ""),
    (TRAVEL, "Find the booking of Noor, add 1 bag to it, then check it in.", [("add_bags", "QW7P", 1), ("check_in", "QW7P")], ""),
    (STOCK, "Find the product glue, then order 40 more units of it.", [("reorder", "S-410", 40)], ""),
    (STOCK, "Find the product tape, then tell me how many units are left.", [], "134"),
    (STOCK, "Stop selling tape.", [("discontinue", "S-266")], ""),
    (STOCK, "Get the stock level of S-410, then order that many more units.", [("reorder", "S-410", 58)], ""),
]
# fmt: on


def cases(half: str) -> list[Case]:
    return [
        Case(f"{half}_task_{number}", "multi_step", message, tools, partial(_score, tools, writes, words))
        for number, (tools, message, writes, words) in enumerate(_TUNE if half == "tune" else _REPORT)
    ]


def _score(tools: tuple[Function, ...], writes: list[tuple[Any, ...]], words: str, attempt: Attempt) -> Score:
    """Only a write can be a wrong call here: a needless look-up changes nothing."""
    fields = {tool.name: tool.parameters["required"] for tool in tools if tool.body is _done}
    made = [(name, *map(arguments.get, fields[name])) for name, arguments in attempt.calls if name in fields]
    got, wanted = (Counter(str(write).lower() for write in some) for some in (made, writes))
    answered = attempt.answer is not None and words.lower() in attempt.answer.lower()
    return Score(got == wanted and answered, (got - wanted).total())
