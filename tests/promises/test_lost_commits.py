"""A commit lands, and its writer never hears so."""

import pytest

from jingwei import Refused
from jingwei.core.errors import JournalError
from jingwei.testing import call
from tests.promises.desk import Desk, ending


async def story(lost):
    """The PostgreSQL driver sends a commit again if its reply was lost. So does this, for commit `lost`."""
    async with Desk() as desk:
        await desk.open(call("look", n=1) + call("pay", n=1) + call("refund", n=2), "Done", max_calls=3)
        database, commits = desk.client.journal.database, []
        apply = database.apply

        async def apply_twice(statements, mode):
            commits.append(await apply(statements, mode))
            return await apply(statements, mode) if len(commits) == lost else commits[-1]

        database.apply = apply_twice
        turn = await desk.client.approve(await desk.run())
        return len(commits), (ending(turn), desk.effects, len(desk.requests), turn.usage.at_time(0))


async def test_no_commit_that_is_sent_twice_changes_an_effect_or_a_charge():
    commits, expected = await story(None)
    assert commits > 10
    for lost in range(1, commits + 1):
        assert (await story(lost))[1] == expected, lost


@pytest.mark.parametrize("lands", [True, False])
async def test_an_answer_that_meets_an_outage_is_either_taken_or_still_awaited(durable, lands):
    await durable.open(call("refund", n=1), "Done")
    waiting = await durable.run()
    database = durable.client.journal.database
    apply = database.apply

    async def fail_once(statements, mode):
        database.apply = apply
        if lands:
            await apply(statements, mode)
        raise JournalError("The server went away.")

    database.apply = fail_once
    with pytest.raises(Refused, match="whether the answer was taken"):
        await durable.client.approve(waiting)
    turn = await (durable.turn_after(waiting) if lands else durable.client.approve(waiting))
    assert (turn.text, durable.effects) == ("Done", ["refund 1"])
