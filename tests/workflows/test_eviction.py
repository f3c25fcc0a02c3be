"""A workflow task that is lost takes no inference with it."""

import asyncio

import pytest

from jingwei.workers.local_work import LocalWork


@pytest.mark.temporal
async def test_an_inference_goes_on_when_its_activity_is_cancelled_but_its_run_is_not(rig, monkeypatch):
    activities, perform = [], LocalWork.perform

    async def noting_the_activity(self, work):
        activities.append(asyncio.current_task())
        return await perform(self, work)

    monkeypatch.setattr(LocalWork, "perform", noting_the_activity)
    await rig.serve(rig.gate.step("First"), "Second")
    handle = await rig.start()
    await rig.gate.reached()
    activities[-1].cancel()  # as the SDK does when it evicts a run
    await asyncio.sleep(0.3)
    rig.gate.open()
    turn = await handle.result()
    assert (turn.text, rig.counts(turn)) == ("First", (1, 0, 0))
