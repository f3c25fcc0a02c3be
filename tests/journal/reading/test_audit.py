import time
from datetime import UTC, datetime

from jingwei import Budget
from jingwei.journal.reading import audit


async def trail(client, *fields, **filters):
    return [tuple(getattr(entry, field) for field in fields) async for entry in client.audit(**filters)]


async def test_the_trail_says_who_decided_what(office, monkeypatch):
    monkeypatch.setattr(audit, "_PAGE", 3)
    await office.approve(await office.run("clerk", "do pay 1"), by="approver")
    await office.approve(await office.run("clerk", "do pay 2"), arguments={"cents": 20}, by="编辑")
    await office.approve(await office.run("clerk", "do delegate 3"), arguments={"cents": 3}, by="same")
    await office.deny(await office.run("clerk", "do refund 4"), "太多了", by="denier")
    await office.resolve(await office.run("clerk", "do wire 5"), executed="It arrived.", by="bank")
    await office.run("clerk", "do wire 6", session="lost")
    await office.cancel("lost", by="canceller")
    await office.resolve("lost", not_executed=True, by="bank")
    await office.run("clerk", "do look", session="broke", budget=Budget(steps=1))
    await office.grant("broke", Budget(steps=2), by="lead", why="nearly done")
    await office.reply(await office.run("clerk", "do ask"), "That one", by="user")

    assert await trail(office, "action", "by", "tool", "arguments", "proposed", "text", "amounts") == [
        ("approved", "approver", "pay", {"cents": 1}, None, None, None),
        ("edited", "编辑", "pay", {"cents": 20}, {"cents": 2}, None, None),
        ("approved", "same", "pay", {"cents": 3}, None, None, None),
        ("denied", "denier", "refund", {"cents": 4}, None, "太多了", None),
        ("executed", "bank", "wire", {"cents": 5}, None, "It arrived.", None),
        ("cancelled", "canceller", None, None, None, None, None),
        ("not_executed", "bank", "wire", {"cents": 6}, None, None, None),
        ("granted", "lead", None, None, None, "nearly done", {"steps": 2}),
    ]


async def test_each_filter_narrows_the_trail(office):
    await office.approve(await office.run("clerk", "do pay", session="a", labels={"tenant": "acme"}))
    between = time.time()
    await office.deny(await office.run("auditor", "do pay", session="b", labels={"tenant": "other"}))

    assert await trail(office, "session_id", "labels", labels={"tenant": "acme"}) == [
        ("a", {"tenant": "acme"})
    ]
    assert await trail(office, "session_id", "agent", agent="auditor") == [("b", "auditor")]
    assert await trail(office, "session_id", session="b") == [("b",)]
    assert await trail(office, "session_id", since=between) == [("b",)]
    assert await trail(office, "session_id", until=datetime.fromtimestamp(between, UTC)) == [("a",)]
    await office.delete("a")
    assert await trail(office, "session_id") == [("b",)]


async def test_a_late_review_is_listed_under_the_task_that_made_the_call(office):
    lost = await office.run("clerk", "do wire", session="s")
    await office.cancel("s")
    await office.run("auditor", "Hello", session="s")
    await office.resolve("s", not_executed=True)
    assert (await trail(office, "action", "task_id", "agent"))[-1] == ("not_executed", lost.task_id, "clerk")
