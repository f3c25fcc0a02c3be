import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jingwei import Agent, Budget, Refused
from jingwei.journal.reading import inbox
from tests.support.in_process import local_on

RELEASED_JOURNAL = Path(__file__).parents[2] / "production/golden/0.1.0/journal.sql"


async def listed(client, **filters):
    return [item.session_id async for item in client.inbox(**filters)]


async def test_all_of_150_waits_are_listed_and_the_most_overdue_is_first(office):
    sessions = [f"s{number * 37 % 150}" for number in range(150)]
    for session in sessions:
        await office.run("clerk", "do pay", session=session)
    assert await listed(office) == sessions
    assert [session.session_id for session in await office.sessions(waiting=True)] == sessions[::-1]


async def test_each_filter_narrows_the_inbox(office):
    acme, other = {"tenant": "acme", "user": "7"}, {"tenant": "other", "user": "7"}
    await office.run("clerk", "do pay", session="pay", labels=acme)
    await office.run("auditor", "do refund", session="refund", labels=other)
    await office.run("clerk", "do ask", session="ask", labels=other)
    await office.run("auditor", "do wire", session="wire", labels=acme)
    await office.run("clerk", "do look", session="broke", labels=acme, budget=Budget(steps=1))
    await office.run("clerk", "Hello", session="done", labels=acme)

    assert await listed(office) == ["pay", "refund", "ask", "wire"]
    assert await listed(office, labels={"tenant": "acme"}) == ["pay", "wire"]
    assert await listed(office, labels={"user": "7", "tenant": "other"}) == ["refund", "ask"]
    assert await listed(office, agent="auditor") == ["refund", "wire"]
    assert await listed(office, kind="approval") == ["pay", "refund"]
    assert await listed(office, kind=["question", "review", "budget"]) == ["ask", "wire", "broke"]
    assert await listed(office, kind=[]) == []
    assert await listed(office, tool="refund") == ["refund"]
    assert await listed(office, labels=acme, agent="clerk", kind="approval", tool="pay") == ["pay"]
    with pytest.raises(Refused, match="question, approval"):
        await listed(office, kind="approvals")

    (broke,) = [item async for item in office.inbox(kind="budget")]
    assert "steps" in broke.message and "grant" in broke.advice
    await office.grant(broke.session_id, Budget(steps=1), by="lead", why="nearly done")
    assert await listed(office, kind="budget") == []


async def test_an_item_holds_what_a_person_needs_and_takes_the_answer(office):
    turn = await office.run("clerk", "请 do delegate 250", labels={"tenant": "acme"})
    (item,) = [item async for item in office.inbox(agent="clerk")]
    assert (item.kind, item.tool, item.arguments) == ("approval", "pay", {"cents": 250})
    assert (item.request, item.labels) == ("请 do delegate 250", {"tenant": "acme"})
    assert (item.turn_id, item.since) == (turn.turn_id, (await office.session(turn.session_id)).updated)

    assert (await office.approve(item)).status == "completed"
    assert await listed(office) == []
    with pytest.raises(Refused):
        await office.approve(item)


async def test_answering_while_paging_skips_nothing_and_repeats_nothing(office, monkeypatch):
    monkeypatch.setattr(inbox, "_PAGE", 2)
    sessions = [f"s{number}" for number in range(6)]
    for session in sessions:
        await office.run("clerk", "do pay", session=session)
    await office.journal.database.transact(lambda sql: sql("UPDATE jingwei_inbox SET since = 1"), "write")

    assert [(await office.deny(item)).session_id async for item in office.inbox()] == sessions
    assert await listed(office) == []


async def test_an_unknown_outcome_stays_in_the_inbox_after_its_task_has_gone(office):
    lost = await office.run("clerk", "do wire 900", session="s", labels={"tenant": "acme"})
    await office.cancel("s")
    await office.run("clerk", "Hello", session="s")
    await office.run("clerk", "do ask", session="s")
    await office.prune(0)

    review, question = [item async for item in office.inbox(labels={"tenant": "acme"})]
    assert (review.kind, review.tool, review.arguments) == ("review", "wire", {"cents": 900})
    assert (review.task_id, review.request) == (lost.task_id, "do wire 900")
    assert (question.kind, question.question) == ("question", "Which one?")

    await office.resolve(review, executed="It arrived.", by="treasurer")
    assert [item async for item in office.inbox()] == [question]
    assert (await office.reply(question, "That one")).status == "completed"
    assert await listed(office) == []


async def test_a_journal_of_the_released_version_gets_its_inbox_usage_and_audit(store, script):
    with closing(sqlite3.connect(store.removeprefix("sqlite://"))) as database:
        database.executescript(RELEASED_JOURNAL.read_text(encoding="utf-8"))
    async with local_on(store, Agent("golden", model=script().model())) as client:
        (item,) = [item async for item in client.inbox()]
        assert (item.session_id, item.kind, item.request) == ("golden-parked", "question", "Help me, 请")

        rows = await client.usage(by="session")
        assert len(rows) == len(await client.sessions()) > 10
        for row in rows:
            reported = (await client.report(row.group["session"])).usage
            assert vars(row.usage) == pytest.approx(vars(reported), abs=0.01)
            assert (await client.conversation(row.group["session"]))[0].text == "Help me, 请"

        trail = {(entry.session_id, entry.action) async for entry in client.audit()}
        assert trail >= {("golden-approval", "approved"), ("golden-denial", "denied")}
        assert ("golden-grant", "granted") in trail
