"""Unknown outcomes, the tool's context, and cancelling: a write never runs twice unless the host says so."""

import asyncio

import pytest

from jingwei import Executed, NotExecuted, OutcomeUnknown, Refused, ToolContext, tool
from jingwei.testing import ask, call

UNSURE, SLOW = call("unsure"), call("slow")


def never_sure(n):
    raise OutcomeUnknown("The line went dead.")


async def test_a_stated_result_stands_for_the_call(rig, protocol):
    await rig.serve(UNSURE, "Done")
    turn = await rig.client.resolve(await rig.run(), executed={"receipt": 7}, by="desk")
    assert (turn.text, rig.counts(turn), turn.usage.tool_calls) == ("Done", (2, 1, 0), 1)
    assert '{"receipt":7}' in rig.prompt()
    assert [(body["by"], body["executed"]) for body in await rig.bodies("review")] == [("desk", True)]


@pytest.mark.parametrize(
    ("hook", "status", "counts"),
    [
        (lambda arguments: Executed("found"), "completed", (2, 1, 0)),
        (lambda arguments: NotExecuted(), "waiting", (1, 1, 0)),  # The request may still arrive.
        (lambda arguments: None, "waiting", (1, 1, 0)),
        (lambda arguments: 1 / 0, "waiting", (1, 1, 0)),
        (lambda arguments: Executed(object()), "waiting", (1, 1, 0)),
    ],
)
async def test_the_reconcile_hook_is_asked_before_a_person(rig, hook, status, counts):
    unsure = rig.tool("unsure", lambda n: never_sure(n) if len(rig.ran) == 1 else "ok", reconcile=hook)
    await rig.serve(UNSURE, "Done", tools=[unsure])
    turn = await rig.run()
    assert (turn.status, rig.counts(turn), turn.usage.tool_calls) == (status, counts, counts[1])


async def test_safe_retries_are_bounded_and_each_is_charged(rig):
    await rig.serve(UNSURE, "Done", tools=[rig.tool("unsure", never_sure, effect="idempotent")])
    turn = await rig.run()
    assert (turn.stop_reason, rig.counts(turn), turn.usage.tool_calls) == ("tool_failed", (1, 3, 0), 3)


async def timed_out(rig, **terms):
    await rig.serve(
        SLOW, "Done", tools=[rig.tool("slow", lambda n: rig.gate.hold("late"), timeout=0.1, **terms)]
    )
    turn = await rig.run()
    assert (turn.pending.kind, turn.pending.tool) == ("review", "slow")
    return turn


async def test_a_late_result_ends_the_review(rig):
    first = await timed_out(rig, reconcile=lambda _: NotExecuted())  # not believed while the body runs
    rig.gate.open()
    turn = await rig.ended(f"{first.task_id}.2")
    with pytest.raises(Refused, match="not waiting"):
        await rig.client.resolve(first, not_executed=True)
    assert (turn.text, rig.counts(turn), "late" in rig.prompt()) == ("Done", (2, 1, 0), True)


async def test_a_late_result_that_contradicts_a_review_is_reported(rig):
    waiting = await timed_out(rig)
    assert (await rig.client.resolve(waiting, executed="stated")).text == "Done"
    rig.gate.open()
    await rig.until(lambda: rig.records("tool_conflict"))
    (notice,) = (await rig.client.report(rig.name)).notices
    assert "'slow'" in notice


@pytest.mark.parametrize(("verdict", "runs"), [({"executed": "paid"}, 1), ({"not_executed": True}, 2)])
async def test_cancelling_a_review_and_asking_again_does_not_run_the_tool_again(rig, verdict, runs):
    await rig.serve(UNSURE, call("look"), UNSURE, "Done")
    first = await rig.run()
    assert len((await rig.client.cancel(rig.name)).notices) == 1
    second = await rig.run()
    assert (second.pending.call_key, rig.ran) == (first.pending.call_key, ["unsure", "look"])
    turn = await rig.client.resolve(second, **verdict)
    assert (turn.text, turn.notices, rig.ran.count("unsure")) == ("Done", (), runs)
    assert len(rig.model.requests) == 4


@pytest.mark.temporal
async def test_an_unknown_outcome_outlasts_a_prune_and_is_resolved_with_no_turn_or_worker(rig):
    await rig.serve(UNSURE, call("pay"), "Done")
    first = await rig.run()
    await rig.client.cancel(rig.name)
    await rig.workers.aclose()
    assert await rig.client.prune(0) == 0
    assert [found.unknown_outcome for found in await rig.client.sessions(waiting=True)] == [True]
    assert (await rig.client.resolve(first.pending, executed="paid")).notices == ()
    with pytest.raises(Refused):
        await rig.client.resolve(rig.name, not_executed=True)
    await rig.deploy()
    assert ((await rig.run()).text, rig.ran) == ("Done", ["unsure", "pay"])


async def test_a_tool_gets_a_stable_key_and_values_that_the_model_can_neither_see_nor_set(rig):
    @tool(repeatable=True)
    def pay(context: ToolContext) -> str:
        rig.ran.append(context)
        return never_sure(0) if len(rig.ran) == 1 else "paid"

    await rig.serve(call(pay, context={"values": {"user": "eve"}}), call(pay), call(pay), "Done", tools=[pay])
    first = await rig.run(values={"user": "alice"})
    turn = await rig.client.resolve(first, not_executed=True)
    assert rig.counts(turn) == (4, 3, 1)
    seen = [(c.call_key == first.pending.call_key, c.attempt, c.values["user"]) for c in rig.ran]
    assert seen == [(True, 1, "alice"), (True, 2, "alice"), (False, 1, "alice")]
    assert {(c.session_id, c.task_id, c.tool) for c in rig.ran} == {(rig.name, turn.task_id, "pay")}
    assert "alice" not in str(rig.model.requests) and "context" not in str(rig.model.requests[0])


async def test_a_guard_cannot_change_the_call_nor_a_tool_the_values(rig):
    @tool(guards=[lambda arguments: arguments["to"].append("eve")])
    def pay(to: list[str], context: ToolContext) -> str:
        rig.ran.append((to, list(context.values["roles"])))
        context.values["roles"].append("admin")
        return "paid"

    await rig.serve(call(pay, to=["a"]), call(pay, to=["b"]), "Done", tools=[pay])
    await rig.run(values={"roles": []})
    assert rig.ran == [(["a"], []), (["b"], [])]


@pytest.mark.temporal
async def test_a_cancel_aborts_inference_and_records_it(rig):
    await rig.serve(rig.gate.step(call("pay")), "Next")
    handle = await rig.start()
    await rig.gate.reached()
    turn = await rig.client.cancel(rig.name)
    assert (turn.status, rig.counts(turn), turn.usage.unknown_usage) == ("cancelled", (1, 0, 0), 1)
    assert await handle.result() == turn
    assert (await rig.workflow.describe()).status.name == "CANCELED"
    assert [record.kind for record in await rig.records()][-3:] == ["model_response", "run_v1", "turn_closed"]
    assert (await rig.run()).text == "Next"


@pytest.mark.parametrize("effect", ["idempotent", "write"])
async def test_a_cancel_lets_a_running_tool_finish_and_keeps_its_result(rig, effect):
    async def slow() -> str:
        return rig.note("slow", await asyncio.to_thread(rig.gate.hold, "at last"))

    await rig.serve(SLOW, "Next", tools=[tool(slow, effect=effect)])
    await rig.start()
    await rig.gate.reached()
    cancelling = asyncio.create_task(rig.client.cancel(rig.name))
    await rig.until(lambda: rig.records("cancel_requested"))
    assert (await rig.client.report(rig.name)).status == "running"
    rig.gate.open()
    turn = await cancelling
    assert (turn.status, turn.notices, rig.counts(turn)) == ("cancelled", (), (1, 1, 0))
    await rig.run()
    assert "at last" in rig.prompt()


@pytest.mark.temporal
@pytest.mark.parametrize("force", [False, True])
async def test_a_cancel_ends_a_parked_task(rig, force):
    await rig.serve(call("refund"), "Next")
    first = await rig.run()
    if force:
        await rig.workers.aclose()
    turn = await rig.client.cancel(rig.name, force=force)
    assert (turn.status, turn.task_id, rig.counts(turn)) == ("cancelled", first.task_id, (1, 0, 0))
    assert await rig.client.cancel(rig.name) == turn
    with pytest.raises(Refused, match="not waiting"):
        await rig.client.approve(first)
    await rig.deploy()
    assert ((await rig.run()).text, rig.ran) == ("Next", [])


@pytest.mark.temporal
async def test_a_cancel_that_races_the_parking_is_never_lost(rig):
    await rig.serve(lambda _: ask("Which?"))
    for delay in range(0, 60, 4):
        session = f"{rig.name}-{delay}"
        await rig.start(session=session)
        await asyncio.sleep(delay / 1000)
        assert (await rig.client.cancel(session)).status == "cancelled"
        assert not await rig.client.transport.is_open(session)
        kinds = [r.kind async for r in rig.client.records(session, kinds=("turn_opened", "turn_closed"))]
        assert kinds == ["turn_opened", "turn_closed"] * (len(kinds) // 2)


@pytest.mark.temporal
async def test_a_forced_cancel_leaves_a_running_write_unknown_until_its_result_comes(rig):
    await rig.serve(SLOW, call("pay"), "Done")
    handle = await rig.start()
    await rig.gate.reached()
    turn = await rig.client.cancel(rig.name, force=True)
    assert (turn.status, len(turn.notices), await handle.result()) == ("cancelled", 1, turn)
    held = await rig.run()
    assert (held.pending.kind, held.pending.tool, rig.ran) == ("review", "slow", ["slow"])
    rig.gate.open()
    assert ((await rig.ended(f"{held.task_id}.2")).text, rig.ran) == ("Done", ["slow", "pay"])


@pytest.mark.temporal
async def test_a_turn_that_an_operator_terminated_is_closed_by_the_next(rig):
    await rig.serve(rig.gate.step("Late"), "Next")
    handle = await rig.start()
    await rig.gate.reached()
    await rig.workflow.terminate()
    assert (await handle.result()).stop_reason == "terminated"
    assert (await rig.run()).text == "Next"
    reports = [body["report"] for body in await rig.bodies("turn_closed")]
    endings = [(report["stop_reason"], report["usage"]["unknown_usage"]) for report in reports]
    assert endings == [("terminated", 1), (None, 0)]
