import pytest

from jingwei import Refused, Usage


def outline(entries):
    return [
        (entry.kind, entry.text, *((call.name, call.arguments, call.state) for call in entry.calls))
        for entry in entries
    ]


async def test_the_conversation_shows_what_was_said_and_what_became_of_each_call(office):
    turn = await office.run("clerk", "do pay 5", session="s")
    assert outline(await office.conversation("s"))[-1] == ("step", None, ("pay", {"cents": 5}, "proposed"))
    await office.approve(turn, arguments={"cents": 4})
    await office.reply(await office.run("clerk", "do ask", session="s"), "那一个")
    denied = await office.deny(await office.run("clerk", "do refund 6", session="s"), "No.")
    await office.run("clerk", "do wire 7", session="s")

    entries = await office.conversation("s")
    assert outline(entries) == [
        ("request", "do pay 5"),
        ("step", None, ("pay", {"cents": 4}, "returned")),
        ("answer", "Done."),
        ("request", "do ask"),
        ("question", "Which one?"),
        ("reply", "那一个"),
        ("answer", "Done."),
        ("request", "do refund 6"),
        ("step", None, ("refund", {"cents": 6}, "denied")),
        ("ending", denied.message),
        ("request", "do wire 7"),
        ("step", None, ("wire", {"cents": 7}, "unknown")),
    ]
    assert (entries[1].calls[0].edited, entries[1].calls[0].result) == (True, "paid 4")
    with pytest.raises(Refused, match="no Session"):
        await office.conversation("nobody")


async def test_steps_give_each_request_of_a_task_with_its_cost_and_its_input(office):
    first = await office.approve(await office.run("clerk", "do delegate 5", session="s"))
    await office.run("clerk", "Hello", session="s")

    steps = await office.steps("s", first.task_id)
    assert [(step.agent, [(call.name, call.state) for call in step.calls]) for step in steps] == [
        ("clerk", [("junior", "returned")]),
        ("junior", [("pay", "returned")]),
        ("junior", []),
        ("clerk", []),
    ]
    assert sum((step.usage for step in steps), Usage()).cost == pytest.approx(first.usage.cost)
    (latest,) = await office.steps("s")
    assert (await office.model_input("s", latest.request)).messages[-1].content.startswith("Hello")
