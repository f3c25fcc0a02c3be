from datetime import UTC, date, datetime

import pytest

from jingwei import Budget, Refused, Usage

ACME, OTHER = {"tenant": "acme"}, {"tenant": "别家"}


def near(*turns):
    """The sum of these Tasks' usage. Each Turn's seconds are rounded on their own."""
    return pytest.approx(vars(sum((turn.usage for turn in turns), Usage())), abs=0.005)


async def totals(client, by, **filters):
    rows = await client.usage(by=by, **filters)
    return {"/".join(row.group.values()): vars(row.usage) for row in rows}


async def test_every_grouping_adds_up_to_what_the_reports_say(office):
    paid = await office.approve(await office.run("clerk", "do delegate 5", session="paid", labels=ACME))
    await office.run("clerk", "do look", session="broke", labels=ACME, budget=Budget(steps=1))
    granted = await office.grant("broke", Budget(steps=1), by="lead", why="nearly done")
    wired = await office.resolve(await office.run("auditor", "do wire", labels=OTHER), executed="It arrived.")
    failed = await office.run("clerk", "do fail", labels=OTHER)
    waiting = await office.run("auditor", "do ask")
    again = await office.run("clerk", "Hello", session="paid")

    assert again.usage.cost == pytest.approx((60 * 1000 + 40 * 100 + 10 * 10_000) / 1e6)
    assert await totals(office, ()) == {"": near(paid, granted, wired, failed, waiting, again)}
    assert await totals(office, "label:tenant") == {
        "": near(waiting),
        "acme": near(paid, granted, again),
        "别家": near(wired, failed),
    }
    assert await totals(office, "agent", labels=OTHER) == {"auditor": near(wired), "clerk": near(failed)}
    assert await totals(office, ["session", "model"], labels=ACME, agent="clerk") == {
        "broke/scripted": near(granted),
        "paid/scripted": near(paid, again),
    }
    assert await totals(office, ["label:ten", "label:tenant"], agent="auditor") == {
        "/": near(waiting),
        "/别家": near(wired),
    }
    (row,) = await office.usage()
    assert type(row.usage.input_tokens) is int and type(row.usage.cost) is float


async def test_a_fallback_is_charged_under_its_own_name(office):
    turn = await office.run("auditor", "do fail")
    by_model = await totals(office, "model")
    assert (by_model["scripted"]["model_requests"], by_model["spare"]["model_requests"]) == (1, 1)
    assert by_model["spare"]["cost"] == pytest.approx(220 / 1e6)
    assert by_model["spare"]["cost"] + by_model["scripted"]["cost"] == pytest.approx(turn.usage.cost)
    assert await totals(office, "model", model="spare") == {"spare": by_model["spare"]}


async def test_periods_are_in_utc_and_end_just_before_the_next_begins(office):
    moments = ["2030-01-31T23:00:00", "2030-01-31T23:59:59.9", "2030-02-01T00:00:00", "2030-02-01T01:00:00"]
    for moment in moments:
        await office.run("clerk", "Hello", session=moment)
        move = "UPDATE jingwei_spending SET at = ? WHERE session = ?"
        at = datetime.fromisoformat(f"{moment}Z").timestamp()
        await office.journal.database.apply([(move, (at, moment))], "write")

    async def steps(by, **filters):
        return {group: usage["steps"] for group, usage in (await totals(office, by, **filters)).items()}

    assert await steps("hour") == {"2030-01-31T23:00Z": 2, "2030-02-01T00:00Z": 1, "2030-02-01T01:00Z": 1}
    assert await steps("day") == {"2030-01-31": 2, "2030-02-01": 2}
    assert await steps("month", since=datetime(2030, 2, 1, tzinfo=UTC)) == {"2030-02": 2}
    assert await steps("month", until=datetime(2030, 2, 1, tzinfo=UTC)) == {"2030-01": 2}
    assert await steps("day", since=date(2030, 2, 1), until=date(2030, 2, 2)) == {"2030-02-01": 2}
    assert await steps((), since=date(2031, 1, 1)) == {"": 0}
    for bad in ({"by": "week"}, {"by": "label:"}, {"since": "May"}, {"since": float("nan")}, {"agent": 7}):
        with pytest.raises(Refused):
            await office.usage(**bad)


async def test_delete_and_prune_take_a_session_out_of_every_view(office):
    await office.run("clerk", "Hello", session="deleted", labels=ACME)
    await office.run("clerk", "do look", session="pruned", labels=ACME, budget=Budget(steps=1))
    waiting = await office.run("clerk", "do pay", session="waiting", labels=ACME)
    await office.delete("deleted")
    assert await office.prune(0) == 1

    assert await totals(office, "session") == {"waiting": near(waiting)}
    assert [item async for item in office.inbox(kind="budget")] == []
    await office.run("clerk", "Hello", session="deleted", labels=OTHER)
    assert [session.session_id for session in await office.sessions(labels=ACME)] == ["waiting"]


async def test_what_a_task_is_charged_between_its_turns_is_counted(office):
    await office.run("clerk", "do wire", session="s")
    lost = await office.cancel("s")
    await office.run("clerk", "do look", session="s", budget=Budget(steps=1))
    await office.resolve("s", executed="It arrived.")
    granted = await office.grant("s", Budget(steps=1), by="lead", why="nearly done")
    assert await totals(office, ()) == {"": near(lost, granted)}
