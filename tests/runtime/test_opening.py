"""A new Task's first inference rides in the activity that opens it, and is accounted for as any other."""

import pytest

import jingwei
from jingwei import Budget
from jingwei.testing import call, fail
from tests.production.support import histories, summaries


async def activities(rig):
    return summaries(await histories(rig.temporal, rig.name))


async def test_one_answer_takes_two_activities_and_is_charged_once(rig):
    await rig.serve("Done")
    turn = await rig.run()
    assert (turn.text, turn.usage.model_requests, len(rig.model.requests)) == ("Done", 1, 1)
    assert await activities(rig) == ["open the Turn, and begin", "close the Turn"]
    assert [run["attempts"] for run in await rig.bodies("run_v1")] == [1]


async def test_a_first_inference_that_fails_is_retried_by_the_loop(rig):
    await rig.serve(fail(503), call("pay"), "Done")
    turn = await rig.run()
    assert (turn.text, turn.usage.model_requests, rig.ran) == ("Done", 3, ["pay"])
    assert (await activities(rig))[1] == "step 1: model"


async def test_a_budget_that_forbids_inference_holds_for_the_first_one(rig):
    await rig.serve("Done")
    turn = await rig.run(budget=Budget(model_requests=0))
    assert (turn.stop_reason, rig.model.requests) == ("budget_exhausted", [])


async def test_an_inference_that_may_outlast_the_opening_gets_its_own_activity(rig):
    await rig.serve("Done", model={"timeout": 3600}, budget=Budget(active_seconds=3600))
    assert (await rig.run()).text == "Done"
    assert "step 1: model" in await activities(rig)


@pytest.mark.parametrize("beside_the_worker", [True, False])
async def test_a_turn_can_be_found_and_cancelled_during_its_first_inference(rig, temporal, beside_the_worker):
    await rig.serve(rig.gate.step("Too late"))
    async with await jingwei.connect(temporal.address, store=rig.store) as other:
        client = rig.client if beside_the_worker else other
        handle = await client.start(rig.name, "Go", session=rig.name)
        await rig.gate.reached()
        query = f"JingweiAgent='{rig.name}' AND JingweiState='running'"

        async def found():
            return (await rig.temporal.count_workflows(query)).count

        await rig.until(found)
        await client.cancel(rig.name)
        turn = await handle.result()
    assert (turn.status, turn.usage.model_requests, turn.usage.unknown_usage) == ("cancelled", 1, 1)
    assert [run["attempts"] for run in await rig.bodies("run_v1")] == [1]
