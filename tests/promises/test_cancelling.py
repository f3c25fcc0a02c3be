"""No tool starts once a cancel has been accepted, and what did run is not forgotten."""

import asyncio

import pytest

from jingwei import tool
from jingwei.testing import call
from tests.promises.desk import Desk, ending
from tests.promises.waiting import PATIENCE, side_by_side, until


async def cancel_and_open_the_gate(desk):
    """`cancel` returns only once a running tool has ended, so the gate opens a second after it is called."""
    await desk.gate.reached()
    cancelling = asyncio.create_task(desk.client.cancel(desk.name))
    await asyncio.wait([cancelling], timeout=1)
    desk.gate.open()
    return await cancelling


async def test_a_write_that_the_model_picks_after_a_cancel_never_starts(new_durable):
    async def cancel_in_inference(earlier):
        async with new_durable() as desk:
            await desk.open(*earlier, desk.gate.before(call("pay", n=1)), "Done")
            handle = await desk.start()
            turn = await cancel_and_open_the_gate(desk)
            assert (ending(turn), ending(await handle.result())) == ("cancelled", "cancelled")
            assert "pay 1" not in desk.effects

    await side_by_side(
        {"first inference": cancel_in_inference([]), "later": cancel_in_inference([call("look", n=0)])}
    )


async def test_a_cancel_lets_a_running_write_finish_names_it_and_starts_no_other(new_durable):
    async def cancel_in_a_write(desk):
        async with desk:
            await desk.open(call("slow", n=1) + call("pay", n=2), "Nothing new.", max_calls=2)
            await desk.start()
            turn = await cancel_and_open_the_gate(desk)
            assert (ending(turn), desk.effects, len(desk.requests)) == ("cancelled", ["slow 1"], 1)
            assert "slow" in " ".join([turn.message, *turn.notices])

            await desk.run("Any news?")
            assert (desk.effects, desk.shown_calls()) == (["slow 1"], ["slow 1", "pay 2"])
            assert desk.prompt().count("at last") == 1

    await side_by_side({"local": cancel_in_a_write(Desk()), "Temporal": cancel_in_a_write(new_durable())})


async def test_a_cancel_interrupts_an_async_read(new_durable):
    async def cancel_in_a_read(desk):
        @tool(effect="read_only")
        async def browse() -> str:
            desk.effects.append("began")
            await asyncio.sleep(15)
            desk.effects.append("ran to its end")
            return "a page"

        async with desk, asyncio.timeout(PATIENCE):
            await desk.open(call(browse), "Done", tools=[browse])
            await desk.start()
            await until(lambda: desk.effects)
            assert (ending(await desk.client.cancel(desk.name)), desk.effects) == ("cancelled", ["began"])

    await side_by_side({"local": cancel_in_a_read(Desk()), "Temporal": cancel_in_a_read(new_durable())})


@pytest.mark.parametrize("waits_at", [call("refund", n=1), call("wire", n=1)], ids=["approval", "review"])
async def test_a_cancel_does_not_reach_into_the_next_task(desk, waits_at):
    await desk.open(waits_at, call("look", n=2), "Done")
    await desk.run()
    await desk.client.cancel(desk.name)
    assert (ending(await desk.run("Look.")), desk.effects[-1]) == ("completed", "look 2")
