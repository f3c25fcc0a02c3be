"""An operator resets or terminates a run, or a tool outlives its timeout."""

import asyncio
from uuid import uuid4

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from jingwei.testing import call
from tests.crash.rig import until
from tests.crash.worker import Fault


def workflow(rig, run_id=None):
    return rig.client.transport.temporal.get_workflow_handle(rig.name, run_id=run_id)


async def reset_points(rig, run_id):
    history = await workflow(rig, run_id).fetch_history()
    return [
        e.event_id for e in history.events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    ]


async def reset(rig, run_id, event_id):
    request = ResetWorkflowExecutionRequest(
        namespace="default",
        workflow_execution=WorkflowExecution(workflow_id=rig.name, run_id=run_id),
        workflow_task_finish_event_id=event_id,
        request_id=str(uuid4()),
    )
    return (await rig.client.transport.temporal.workflow_service.reset_workflow_execution(request)).run_id


async def run_over(rig, run_id):
    async def closed():
        return (await workflow(rig, run_id).describe()).close_time

    await until(closed)


async def runs(rig):
    return [record.body["run_id"] for record in await rig.records("turn_opened")]


async def test_resetting_the_current_run_inside_a_write_does_not_run_it_again(rig):
    worker = await rig.worker(Fault("after effect 1", hold=True))
    await rig.start()
    await rig.fault_of(worker)
    (run,) = await runs(rig)
    await reset(rig, run, (await reset_points(rig, run))[0])

    turn = await rig.settled()
    assert (turn.pending.kind, rig.requests[rig.name]) == ("review", 1)
    rig.release()
    await rig.check_story(await rig.finish(turn))
    assert (rig.reviews[rig.name], rig.requests[rig.name]) == (["continue"], 4)


async def test_resetting_a_run_keeps_the_time_that_it_had_spent(rig):
    worker = await rig.worker(Fault("inference 3", hold=True))
    asked = await (await rig.start()).result()
    await rig.client.answer(asked, "reply", text="Go on.")
    await rig.fault_of(worker)
    await asyncio.sleep(3)
    run = (await runs(rig))[1]
    await reset(rig, run, (await reset_points(rig, run))[0])
    turn = await rig.settled()
    assert turn.usage.active_seconds >= asked.usage.active_seconds + 3
    await rig.check_story(await rig.finish(turn))


async def test_resetting_an_older_run_to_any_point_changes_nothing_and_the_task_goes_on(rig):
    await rig.worker()
    turn = await rig.answer(await (await rig.start()).result())
    oldest, _ = await runs(rig)
    for point in await reset_points(rig, oldest):
        await run_over(rig, await reset(rig, oldest, point))
        assert (await rig.look(), rig.effects(), rig.requests[rig.name]) == (turn, [1], 3)
    await rig.check_story(await rig.finish(turn))


async def test_resetting_the_last_run_of_a_finished_task_pays_nothing_again(rig):
    await rig.worker()
    turn = await rig.finish(await rig.start())
    last = (await runs(rig))[-1]
    for point in (await reset_points(rig, last))[-2:]:
        await run_over(rig, await reset(rig, last, point))
        assert (await rig.look(), rig.requests[rig.name]) == (turn, 4)
    await rig.check_story(turn)


async def test_a_terminated_turn_is_closed_by_the_next_and_its_unknown_write_still_needs_review(new_rig):
    replies = iter([call("pay", order=1), call("pay", order=1), "Done."])
    async with new_rig(model=lambda request: next(replies)) as rig:
        worker = await rig.worker(Fault("after effect 1", hold=True))
        handle = await rig.start()
        await rig.fault_of(worker)
        worker.kill()
        await workflow(rig).terminate()
        assert (await handle.result()).stop_reason == "terminated"

        await rig.worker()
        turn = await (await rig.start()).result()
        assert (turn.pending.kind, rig.effects()) == ("review", [1])
        turn = await rig.finish(turn)
        assert (turn.status, rig.effects()) == ("completed", [1])
        first = (await rig.records("turn_closed"))[0].body["report"]
        assert (first["stop_reason"], first["usage"]["tool_calls"]) == ("terminated", 1)
        await rig.check()


async def test_a_task_whose_parked_run_was_terminated_goes_on_from_the_journal(rig):
    await rig.worker()
    asked = await (await rig.start()).result()
    await workflow(rig).terminate()
    await rig.check_story(turn := await rig.finish(asked))
    assert (turn.task_id, turn.usage.model_requests) == (asked.task_id, 4)


@pytest.mark.parametrize(
    ("statement", "verdict", "effects"),
    [
        ({"executed": "paid 1"}, "tool_late", [1]),
        ({"executed": "paid 99"}, "tool_conflict", [1]),
        ({"not_executed": True}, "tool_conflict", [1, 1]),  # The host was wrong, and is told.
    ],
)
async def test_a_sync_tool_that_finishes_after_its_review_is_kept_and_a_conflict_is_shown(
    new_rig, statement, verdict, effects
):
    async with new_rig(tool_timeout=1) as rig:
        await rig.worker(Fault("before effect 1", hold=True))
        turn = await (await rig.start()).result()
        assert (turn.pending.kind, rig.effects()) == ("review", [])
        await rig.client.resolve(turn, **statement)
        rig.release()

        (late,) = await until(lambda: rig.records("tool_late", "tool_conflict"))
        assert (late.kind, late.body["text"], rig.effects()) == (verdict, "paid 1", effects)
        assert len((await rig.look()).notices) == (verdict == "tool_conflict")
        await rig.check()


async def test_a_reconcile_hook_cannot_clear_a_write_whose_thread_still_runs(new_rig):
    async with new_rig(tool_timeout=2, reconciles=True) as rig:
        await rig.worker(Fault("before effect 1", hold=True))
        turn = await (await rig.start()).result()
        assert (turn.pending.kind, rig.effects()) == ("review", [])
        rig.release()
        await rig.check_story(await rig.finish(turn))


async def test_resetting_an_older_parked_run_leaves_the_session_usable(rig):
    await rig.worker()
    turn = await rig.finish(await rig.start())
    middle = (await runs(rig))[1]
    await run_over(rig, await reset(rig, middle, (await reset_points(rig, middle))[0]))
    assert (await rig.look(), rig.effects()) == (turn, [1, 2])


async def test_a_late_result_that_cannot_be_kept_still_contradicts_its_review(new_rig):
    async with new_rig(tool_timeout=1, first_result=object) as rig:
        await rig.worker(Fault("before effect 1", hold=True))
        await rig.client.resolve(await (await rig.start()).result(), not_executed=True)
        rig.release()
        await until(lambda: rig.records("tool_conflict"))
        assert (rig.effects(), len((await rig.look()).notices)) == ([1, 1], 1)
