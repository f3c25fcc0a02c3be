"""An approval covers the call as it was shown, and only until its wait expires."""

import asyncio
import time

import pytest

from jingwei import Refused, tool
from jingwei.testing import ask, call
from tests.promises.desk import ending
from tests.promises.waiting import side_by_side

REFUND = call("refund", n=1)


async def test_an_approval_that_comes_after_the_wait_expired_pays_nothing_though_no_worker_was_up(
    new_durable,
):
    async def approve_late(by_signal):
        async with new_durable() as desk:
            await desk.open(REFUND, "Done", wait_timeout=3)
            waiting = await desk.run()
            await desk.stop_worker()
            await asyncio.sleep(waiting.pending.expires_at - time.time() + 0.3)
            if by_signal:
                await desk.signal(waiting, kind="approve")
                await desk.deploy(wait_timeout=3)
            else:
                approving = asyncio.create_task(desk.client.approve(waiting))
                await desk.deploy(wait_timeout=3)
                with pytest.raises(Refused) as refusal:
                    await approving
                assert refusal.value.reason == "expired"
            assert (ending(await desk.turn_after(waiting)), desk.effects) == ("expired", [])

    # Whether the timer or the answer reaches the new worker first is a race, so each is tried twice.
    await side_by_side({f"try {n}, by signal: {n % 2}": approve_late(n % 2) for n in range(4)})


@pytest.mark.parametrize("step", [REFUND, ask("Which?")], ids=["approval", "question"])
async def test_a_wait_expires_on_local_too(desk, step):
    await desk.open(step, "Hello", wait_timeout=0.2)
    waiting = await desk.run()
    async with asyncio.timeout(10):
        assert ending(await desk.turn_after(waiting)) == "expired"
    with pytest.raises(Refused) as refusal:
        await desk.client.answer(waiting, "reply" if waiting.pending.question else "approve", text="Late.")
    assert (refusal.value.reason, (await desk.run("Hello?")).text, desk.effects) == ("expired", "Hello", [])


def refund_with(effects, default):
    def refund(n: int, force: bool = default) -> str:
        effects.append((n, force))
        return "refunded"

    return tool(refund, approval=True)


async def test_an_approval_shows_the_defaults_that_the_tool_will_get(desk):
    await desk.open(REFUND, "Done", tools=[refund_with(desk.effects, False)])
    turn = await desk.run()
    assert turn.pending.arguments == {"n": 1, "force": False}
    assert ((await desk.client.approve(turn)).text, desk.effects) == ("Done", [(1, False)])


async def test_a_deploy_that_adds_an_argument_asks_the_person_again(durable):
    await durable.open(REFUND, "Done")
    turn = await durable.run()
    await durable.deploy(tools=[refund_with(durable.effects, True)])
    turn = await durable.client.approve(turn)
    assert (ending(turn), durable.effects) == ("approval", [])
    assert turn.pending.arguments == {"n": 1, "force": True}
    turn = await durable.client.approve(turn)
    assert (turn.text, durable.effects, len(durable.requests)) == ("Done", [(1, True)], 2)


async def test_a_deploy_that_changes_a_default_runs_nothing_but_what_was_shown(durable):
    await durable.open(REFUND, "Done", tools=[refund_with(durable.effects, False)])
    shown = await durable.run()
    await durable.deploy(tools=[refund_with(durable.effects, True)])
    turn = await durable.client.approve(shown)
    if turn.pending:
        shown, turn = turn, await durable.client.approve(turn)
    assert (turn.text, durable.effects) == ("Done", [(1, shown.pending.arguments.get("force"))])


async def test_an_approval_that_todays_code_cannot_run_is_refused_and_the_task_goes_on_waiting(new_durable):
    @tool(name="refund", approval=True)
    def needs_more(n: int, account: str) -> None:
        raise AssertionError("it cannot have been called")

    async def approve_after(deploy):
        async with new_durable() as desk:
            await desk.open(REFUND, "Done")
            waiting = await desk.run()
            await desk.deploy(tools=deploy(desk))
            with pytest.raises(Refused) as refusal:
                await desk.client.approve(waiting)
            assert refusal.value.reason == "cannot_run"
            assert (await desk.client.report(desk.name)).pending == waiting.pending

            await desk.deploy()  # rolled back
            assert ((await desk.client.approve(waiting)).text, desk.effects) == ("Done", ["refund 1"])

    await side_by_side(
        {
            "renamed": approve_after(lambda desk: [desk.tool("give_back", approval=True)]),
            "a new required argument": approve_after(lambda desk: [needs_more]),
        }
    )


async def test_a_call_whose_tool_is_gone_can_still_be_denied(durable):
    await durable.open(REFUND, "Done")
    waiting = await durable.run()
    await durable.deploy(tools=[])
    assert (ending(await durable.client.deny(waiting)), durable.effects) == ("denied", [])
