"""An operator resets or terminates a run, or a tool outlives its timeout."""

import asyncio
from itertools import product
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
    """A run that is still in its first chain of local activities has none yet, so this waits for one."""

    async def completed_tasks():
        events = (await workflow(rig, run_id).fetch_history()).events
        return [e.event_id for e in events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED]

    return await until(completed_tasks)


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

    await asyncio.sleep(2)  # The new run finds the claim, and waits for its holder.
    assert (len(rig.setup.lines("entries")), rig.requests[rig.name]) == (1, 1)
    rig.release()
    await rig.check_story(await rig.finish(await rig.settled()))
    assert (rig.reviews[rig.name], rig.requests[rig.name]) == ([], 4)


async def test_no_write_starts_half_a_second_after_a_cancel_a_terminate_or_a_reset_in_temporal(
    new_rig, together
):
    story = (call("price", order=1) + call("pay", order=1), "Done.")

    async def intervene(variant):
        action, point = variant
        async with new_rig(story=story, guarded=True) as rig:
            worker = await rig.worker(Fault(point, hold=True))
            handle = await rig.start()
            await rig.fault_of(worker)
            (run,) = await runs(rig)
            if action == "reset":
                await reset(rig, run, (await reset_points(rig, run))[0])
            else:
                await getattr(workflow(rig), action)()
            await asyncio.sleep(0.6)
            rig.release()

            if action == "reset":  # The new run pays, and the old one must not pay as well.
                turn = await rig.finish(await rig.settled())
            else:
                turn = await handle.result()
            worker.terminate()  # Whatever the old run still does must be in the count.
            await rig.exit_of(worker)
            expected = {"cancel": ("cancelled", 0), "terminate": ("terminated", 0), "reset": ("completed", 1)}
            assert (turn.stop_reason or turn.status, len(rig.setup.lines("entries"))) == expected[action]
            assert not rig.reviews[rig.name]

    await together(
        intervene, *product(["cancel", "terminate", "reset"], ["inference 1", "after read 1", "guard 1"])
    )


async def test_a_stray_signal_during_a_write_neither_runs_it_again_nor_holds_it_for_review(new_rig, together):
    async def signal_at(variant):
        point, seconds = variant
        async with new_rig() as rig:
            worker = await rig.worker(Fault(point, hold=True))
            finishing = asyncio.create_task(rig.finish(await rig.start()))
            await rig.fault_of(worker)
            await workflow(rig).signal("unheard_of", "Hello?")
            await workflow(rig).signal("answer", {"to": "0" * 16 + ".1", "kind": "not_executed"})
            await asyncio.sleep(seconds)
            rig.release()
            await rig.check_story(await finishing)
            assert (len(rig.setup.lines("entries")), rig.reviews[rig.name]) == (2, [])

    # After three seconds, the signal has reached the run while the write still goes on.
    await together(signal_at, ("after effect 1", 0), ("before effect 1", 3), ("after effect 2", 0))


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [7, 30])
async def test_a_write_that_blocks_its_workers_event_loop_is_not_run_again_by_another(
    new_rig, together, seconds
):
    """Temporal gives the Turn to the second worker, whose hook truthfully finds no payment yet."""

    async def block(reconciles):
        async with new_rig(blocks_loop=True, reconciles=reconciles) as rig:
            blocked = await rig.worker(Fault("before effect 1", hold=True))
            handle = await rig.start()
            await rig.fault_of(blocked)
            await rig.worker()
            await asyncio.sleep(seconds)
            assert len(rig.setup.lines("entries")) == 1
            rig.release()
            await rig.check_story(await rig.finish(handle))
            assert seconds == 30 or not rig.reviews[rig.name], "a live claim was taken for a dead one"

    await together(block, False, True)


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
    replies = iter([call("pay", order=1), call("pay", order=3), "Done."])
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
        assert (turn.status, rig.effects()) == ("completed", [1, 3])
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
