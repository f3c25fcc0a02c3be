"""Workers that are killed, frozen or told to stop. `scripts/crash-matrix` runs the whole matrix."""

import asyncio
import os
import random
from contextlib import suppress
from signal import SIGKILL, SIGSTOP, SIGTERM

import pytest

from jingwei import Budget, NoWorker, Refused
from jingwei.testing import ask, call
from tests.crash import matrix
from tests.crash.rig import follow
from tests.crash.worker import Fault


async def test_a_signal_at_any_point_repeats_no_write_and_loses_no_charge(temporal, postgres, tmp_path):
    async def sample(store, seed):
        place = temporal.address, tmp_path, store
        found = (matrix.discover(*place, effect, matrix.SIGNALS) for effect in matrix.EFFECTS)
        cases = [case for cases in await asyncio.gather(*found) for case in cases]
        chosen = [case for case in cases if case.signal == SIGKILL and case.point == "after effect 1"]
        chosen += random.Random(seed).sample([case for case in cases if case not in chosen], 5)
        outcomes = await matrix.run_cases(*place, chosen)
        assert matrix.failures(outcomes) == []
        # The same kill holds a write for review, and runs the other two effects again.
        assert [(o.reviews, o.repeats) for o in outcomes[:3]] == [(["executed"], 0), ([], 1), ([], 1)]

    await asyncio.gather(sample(None, 1), sample(postgres.new_database(), 2))


async def test_three_processes_continue_one_task_in_turn_on_one_ledger(new_rig):
    story = follow([call("pay", order=1), ask("And?"), "Done."])
    async with new_rig(model=story, options={"checkpoint_each_step": True}) as rig:
        first = await rig.worker()
        paused = await (await rig.start()).result()
        first.kill()
        second = await rig.worker()
        asked = await rig.answer(paused)
        second.kill()
        third = await rig.worker()
        done = await rig.answer(asked)

        turns = paused, asked, done
        assert (paused.pending.kind, asked.pending.kind, done.text) == ("checkpoint", "question", "Done.")
        assert [turn.turn_id for turn in turns] == [f"{paused.task_id}.{n}" for n in (1, 2, 3)]
        assert [(turn.usage.model_requests, turn.usage.tool_calls) for turn in turns] == [
            *((1, 1), (2, 1), (3, 1))
        ]
        closers = [write["pid"] for write in rig.setup.lines("writes") if "turn_closed" in write["kinds"]]
        assert closers == [first.pid, second.pid, third.pid]
        with pytest.raises(Refused) as refusal:
            await rig.client.reply(asked, "A second answer.")
        assert (refusal.value.reason, rig.requests[rig.name], rig.effects()) == ("stale", 3, [1])
        await rig.check()


async def test_sigterm_drains_a_running_tool_and_hands_a_running_inference_on(new_rig, together):
    async def drains(rig):
        leaving = await rig.worker(Fault("before effect 1", SIGTERM, hold=True))
        handle = await rig.start()
        await rig.fault_of(leaving)
        await rig.worker()
        await asyncio.sleep(3)  # past the two seconds after which inference would be handed on
        assert leaving.is_alive()
        rig.release()
        assert await rig.exit_of(leaving) == 0
        await rig.check_story(await rig.finish(handle))
        assert (rig.setup.lines("effects")[0]["pid"], rig.reviews[rig.name]) == (leaving.pid, [])

    async def hands_on(rig):
        leaving = await rig.worker(Fault("inference 1", SIGTERM, hold=True))  # The model never answers it.
        handle = await rig.start()
        assert await rig.exit_of(leaving) == 0
        await rig.worker()
        await rig.check_story(turn := await rig.finish(handle))
        assert (rig.requests[rig.name], turn.usage.model_requests, turn.usage.unknown_usage) == (5, 5, 1)

    async def on_its_own_rig(scenario):
        async with new_rig() as rig:
            await scenario(rig)

    await together(on_its_own_rig, drains, hands_on)


@pytest.mark.slow
async def test_a_frozen_worker_that_wakes_after_the_task_is_over_changes_nothing(new_rig, together, claim):
    async def freeze_at(point):
        async with new_rig() as rig:
            frozen = await rig.worker(Fault(point, SIGSTOP))
            handle = await rig.start()
            await rig.fault_of(frozen)
            await rig.worker()
            turn = await rig.finish(handle)
            requests = rig.requests[rig.name]
            rig.thaw()
            frozen.terminate()  # It finishes what it has begun before it exits.
            assert await rig.exit_of(frozen) == 0
            await rig.check_story(turn)
            assert ((await rig.look()).usage, rig.requests[rig.name]) == (turn.usage, requests)

    await together(freeze_at, "inference 1", f"before {claim}")


@pytest.mark.slow
async def test_a_reconcile_hook_settles_a_killed_write_with_no_review(new_rig, together):
    async def kill_at(point):
        async with new_rig(reconciles=True) as rig:
            killed = await rig.worker(Fault(point, SIGKILL))
            handle = await rig.start()
            await rig.exit_of(killed)
            await rig.worker()
            await rig.check_story(await rig.finish(handle))
            assert (len(await rig.records("review")), rig.reviews[rig.name]) == (1, [])

    await together(kill_at, "before effect 1", "after effect 1")


async def test_a_parent_and_its_sub_agent_stay_within_one_budget_across_kills(new_rig, together):
    def spendthrift(request):
        if any(tool["function"]["name"] == "clerk" for tool in request["tools"]):
            return call("clerk", message=request["messages"][1]["content"])
        return call("pay", order=10 + len(request["messages"]))

    async def kill_at(variant):
        budget, effect, points = variant
        async with new_rig(
            model=spendthrift, delegates=True, effect=effect, options={"budget": budget}
        ) as rig:
            handle = None
            for point in points:
                killed = await rig.worker(Fault(point, SIGKILL))
                handle = handle or await rig.start()
                await rig.exit_of(killed)
            await rig.worker()
            turn = await rig.finish(handle)
            assert turn.stop_reason == "budget_exhausted"
            # The budget is spent to the last unit, and `check` holds the ledger to what really ran.
            assert {name: getattr(turn.usage, name) for name in budget.stated()} == budget.stated()
            await rig.check()

    await together(
        kill_at,
        (Budget(model_requests=4), "read_only", ["inference 3"]),
        (Budget(tool_calls=4), "write", ["after effect 12"]),
        (Budget(tool_calls=5), "read_only", ["after effect 12", "before effect 14"]),
    )


@pytest.mark.slow
async def test_a_cancel_sent_while_no_worker_lives_ends_the_turn_and_keeps_the_unknown_call(rig):
    killed = await rig.worker(Fault("after effect 1", SIGKILL))
    handle = await rig.start()
    await rig.exit_of(killed)
    await rig.client.transport.temporal.get_workflow_handle(rig.name).cancel()
    await rig.worker()
    turn = await handle.result()
    assert (turn.status, len(turn.notices), rig.effects()) == ("cancelled", 1, [1])
    await rig.check()


@pytest.mark.slow
async def test_a_cancel_accepted_while_no_worker_lives_keeps_the_next_worker_from_paying(rig):
    killed = await rig.worker(Fault("inference 1", SIGKILL))
    handle = await rig.start()
    await rig.exit_of(killed)
    cancelling = asyncio.create_task(rig.client.cancel(rig.name))
    await asyncio.wait([cancelling], timeout=2)
    await rig.worker()
    with suppress(NoWorker):  # The cancel stands all the same.
        await cancelling
    assert ((await handle.result()).status, rig.setup.lines("entries")) == ("cancelled", [])
    await rig.check()


@pytest.mark.slow
async def test_a_frozen_worker_that_still_polls_does_not_stop_new_tasks(rig):
    frozen = await rig.worker()
    await rig.check_story(await rig.finish(await rig.start("warm")))
    os.kill(frozen.pid, SIGSTOP)
    await rig.worker()
    await rig.check_story(await rig.finish(await rig.start()))


@pytest.mark.slow
async def test_a_worker_frozen_inside_a_transaction_loses_its_lock_on_postgres(new_rig, postgres, claim):
    async with new_rig(postgres.new_database()) as rig:
        frozen = await rig.worker(Fault(f"inside {claim}", SIGSTOP))
        handle = await rig.start()
        await rig.fault_of(frozen)
        await rig.worker()
        turn = await rig.finish(handle)
        rig.thaw()
        frozen.terminate()
        await rig.exit_of(frozen)
        await rig.check_story(turn)
