"""Every way that the reference agent's Turn ends, with exactly what it spent on the way."""

from dataclasses import replace
from itertools import count

import pytest
from temporalio.client import WorkflowFailureError

from jingwei import Budget, Rejected, Verified
from jingwei.testing import answer, ask, call, fail, raw

LOOK, PAY, BAD = call("look"), call("pay"), call("look", n="secret-value")


def looks(*numbers):
    return [call("look", n=n) for n in numbers]


def broken(*_):
    raise RuntimeError("boom")


def check(verdict):
    return {"completion_check": lambda claim: verdict}


def budget(**limits):
    return {"budget": Budget(**limits)}


# script, agent's options, ending, (model requests, tool executions, corrections)
ENDINGS = {
    "answer": ([LOOK, PAY, "Done"], {}, "completed", (3, 2, 0)),
    "question with no tools": ([ask("Which?")], {"tools": []}, "waiting", (1, 0, 0)),
    "default step limit": (looks(*range(9)), {}, "step_limit", (8, 8, 0)),
    "mistake on the last step": ([LOOK, BAD, "Done"], {"max_steps": 2}, "step_limit", (2, 1, 0)),
    "corrected": ([raw(" "), LOOK + PAY, PAY, "Done"], {}, "completed", (4, 1, 2)),
    "corrections add up": ([BAD, LOOK, BAD, PAY, BAD, "Done"], {}, "correction_limit", (5, 2, 2)),
    "no corrections": ([BAD, "Done"], {"max_corrections": 0}, "correction_limit", (1, 0, 0)),
    "hidden tool": ([PAY + call("other"), "Done"], {}, "denied", (1, 0, 0)),
    "rejected": (["Done", "Again"], check(Rejected("no")), "completion_rejected", (1, 0, 0)),
    "check raises": (["Done"], {"completion_check": broken}, "policy_error", (1, 0, 0)),
    "three alike": (looks(1, 1, 2, 2, 2, 3), {}, "no_progress", (5, 5, 0)),
    "budget": ([PAY, call("pay", n=1), "Done"], budget(tool_calls=1), "budget_exhausted", (2, 1, 0)),
    "overflow": (["Done"], {"instructions": "word " * 9000}, "context_overflow", (0, 0, 0)),
    "permanent failure": ([fail(401), "Done"], {}, "model_error", (1, 0, 0)),
    "cut by length": ([raw("Don", "length"), "Done"], {}, "model_error", (1, 0, 0)),
    "transient failure": ([fail(503), "Done"], {"max_steps": 1}, "completed", (2, 0, 0)),
}
# Rules that do not depend on the protocol.
RULES = {
    "retries run out": ([fail(503)] * 3, {"model": {"retries": 1}}, "model_error", (2, 0, 0)),
    "retry over budget": ([fail(503), "Done"], budget(model_requests=1), "budget_exhausted", (1, 0, 0)),
    "filtered": ([raw("x", "content_filter"), "Done"], {}, "model_error", (1, 0, 0)),
    "no evidence": (["Done"], check(Verified("")), "policy_error", (1, 0, 0)),
    "long evidence": (["Done"], check(Verified("中" * 1366)), "policy_error", (1, 0, 0)),
    "check says True": (["Done"], check(True), "policy_error", (1, 0, 0)),
    "empty state": (["Done"], {"state_version": lambda _: ""}, "policy_error", (0, 0, 0)),
    "long state": (["Done"], {"state_version": lambda _: "x" * 4097}, "policy_error", (0, 0, 0)),
    "counter raises": (["Done"], {"model": {"counter": broken}}, "policy_error", (0, 0, 0)),
    "cycle of 2": (looks(1, 2) * 4, {}, "no_progress", (6, 6, 0)),
    "cycle of 4": (looks(1, 2, 3, 4) * 4, {"max_steps": 20}, "no_progress", (12, 12, 0)),
    "cycle of 5": ([*looks(1, 2, 3, 4, 5) * 3, "Done"], {"max_steps": 20}, "completed", (16, 15, 0)),
    "correction between": ([LOOK, LOOK, BAD, LOOK, "Done"], {}, "no_progress", (4, 3, 1)),
    "exact budget": ([PAY, "Done"], budget(steps=2, tool_calls=1), "completed", (2, 1, 0)),
    "zero steps": (["Done"], budget(steps=0), "budget_exhausted", (0, 0, 0)),
    "zero time": (["Done"], budget(active_seconds=0), "budget_exhausted", (0, 0, 0)),
    "zero corrections": ([BAD, "Done"], budget(corrections=0), "budget_exhausted", (1, 0, 0)),
    "no step to correct": ([BAD, "Done"], budget(steps=1), "budget_exhausted", (1, 0, 0)),
    "zero tool output": ([PAY, "Done"], budget(tool_output_bytes=0), "budget_exhausted", (1, 0, 0)),
    "tool output": ([PAY, "Done"], budget(tool_output_bytes=2), "budget_exhausted", (1, 1, 0)),
    "input tokens": (["Done"], budget(input_tokens=5), "budget_exhausted", (0, 0, 0)),
    "output reservation": (["Done"], budget(output_tokens=511), "budget_exhausted", (0, 0, 0)),
    "host's cap": (looks(1, 2, 3), {"host": Budget(steps=2)}, "budget_exhausted", (2, 2, 0)),
    "Turn's cap": (looks(1, 2, 3), {"turn_budget": Budget(tool_calls=1)}, "budget_exhausted", (2, 1, 0)),
    "hard estimate": (["Done"], budget(mode="hard"), "policy_error", (0, 0, 0)),
}


async def assert_ending(rig, steps, options, ending, counts):
    await rig.serve(*steps, **options)
    turn = await rig.run()
    assert (turn.stop_reason or turn.status, rig.counts(turn)) == (ending, counts), turn.message
    assert turn.usage.tool_calls == len(rig.ran)
    assert turn.text == ("Done" if ending == "completed" else None)
    assert await rig.client.report(rig.name) == turn
    records = await rig.records()
    assert [record.kind for record in records if record.kind in ("run_v1", "turn_closed")] == [
        *("run_v1", "turn_closed")
    ]
    assert records[-1].kind == "turn_closed"
    assert sum(record.kind == "correction_v1" for record in records) == counts[2]
    if turn.status == "stopped" and rig.temporal:
        with pytest.raises(WorkflowFailureError) as failure:
            await rig.workflow.result()
        assert (failure.value.cause.type, failure.value.cause.message) == (ending, turn.message)
        assert failure.value.cause.details[0]["turn_id"] == turn.turn_id


@pytest.mark.parametrize("case", ENDINGS)
async def test_each_ending_spends_the_same_on_both_protocols(rig, protocol, case):
    await assert_ending(rig, *ENDINGS[case])


@pytest.mark.temporal
@pytest.mark.parametrize("case", ENDINGS)
async def test_each_ending_is_the_same_on_temporal_where_a_stop_fails_the_run(rig, case):
    await assert_ending(rig, *ENDINGS[case])


@pytest.mark.parametrize("case", RULES)
async def test_each_limit_stops_the_turn_at_its_edge(rig, case):
    await assert_ending(rig, *RULES[case])


@pytest.mark.parametrize("effect", ["read_only", "write"])
async def test_a_tool_that_raises_stops_the_turn(rig, protocol, effect):
    tools = [rig.tool("pay", broken, effect=effect)]
    await assert_ending(rig, [PAY, "Done"], {"tools": tools}, "tool_failed", (1, 1, 0))


@pytest.mark.parametrize(("result", "cause"), [(object(), "not JSON"), ("x" * 101, "max_output")])
async def test_a_result_that_cannot_be_kept_stops_the_turn_and_says_the_tool_ran(rig, result, cause):
    await rig.serve(PAY, "Done", tools=[rig.tool("pay", lambda n: result, max_output=100)])
    turn = await rig.run()
    assert (turn.stop_reason, rig.counts(turn)) == ("tool_failed", (1, 1, 0))
    assert cause in turn.message and "ran" in turn.message


async def test_a_read_only_tool_that_times_out_is_not_retried(rig):
    tools = [rig.tool("look", rig.gate.hold, effect="read_only", timeout=0.1)]
    await assert_ending(rig, [LOOK, "Done"], {"tools": tools}, "tool_failed", (1, 1, 0))


@pytest.mark.parametrize("change", ["result", "state", "polling"])
async def test_repeated_calls_go_on_while_something_changes(rig, change):
    ticks = count()
    body = (lambda n: "x" * 5000 + str(next(ticks))) if change == "result" else None
    look = rig.tool("look", body, effect="read_only", repeat_limit=5 if change == "polling" else None)
    state = (lambda _: str(next(ticks))) if change == "state" else None
    options = {"tools": [look], "state_version": state}
    await assert_ending(rig, [LOOK] * 4 + ["Done"], options, "completed", (5, 4, 0))


async def test_a_hint_comes_last_echoes_nothing_and_is_gone_after_a_good_action(rig, protocol):
    await rig.serve(BAD, LOOK, "Done")
    await rig.run()
    assert "bad_arguments" in rig.messages(1)[-1]["content"]
    assert [message["role"] for message in rig.messages(1)] == ["system", "user"]
    assert rig.messages(1)[0] == rig.messages(0)[0]
    assert "secret-value" not in str(rig.model.requests)
    assert "bad_arguments" not in rig.prompt(2)


async def test_the_check_sees_the_state_from_before_inference_and_its_evidence_is_reported(rig):
    claims = []

    def verify(claim):
        claims.append(claim)
        return Verified("e" * 4096)

    await rig.serve(
        LOOK, "Done", completion_check=verify, state_version=lambda _: f"v{len(rig.model.requests)}"
    )
    turn = await rig.run()
    assert (turn.business_verified, turn.evidence) == (True, "e" * 4096)
    assert [(c.text, c.state_version, c.turn_id) for c in claims] == [("Done", "v1", turn.turn_id)]


async def test_reports_are_in_order_and_point_to_their_records(rig, protocol):
    await rig.serve(BAD, PAY, "Done")
    assert not (await rig.run()).business_verified
    records = [record for record in await rig.records() if record.kind != "prefix"]
    asked = ["model_request", "model_response"]
    assert [record.kind for record in records] == [
        *("turn_opened", "said", *asked, "correction_v1", *asked, "tool_call", "tool_result", "step_v1"),
        *(*asked, "step_v1", "run_v1", "said", "turn_closed"),
    ]
    kinds = {record.key: record.kind for record in records}
    correction, paid, done, run = await rig.bodies("correction_v1", "step_v1", "run_v1")
    assert (correction["sequence"], correction["charged"], correction["category"]) == (1, 1, "bad_arguments")
    for report in (correction, paid, done):
        assert [kinds[report["request_key"]], kinds[report["response_key"]]] == asked
    assert (paid["order"], done["order"], kinds[paid["result_key"]]) == (1, 2, "tool_result")
    assert paid["visible_tools"] == [tool.name for tool in rig.agent.tools]
    assert (paid["view"]["whole"], paid["context"]["count"]["verified"]) == (True, False)
    assert run == {
        **{"status": "completed", "stop_reason": None, "completion": "unverified"},
        **{"attempts": 3, "confirmed_steps": 2, "corrections": 1, "repeated_observations": 0},
    }


async def test_unknown_usage_costs_the_reservation_and_usage_above_it_is_kept(rig):
    await rig.serve(replace(LOOK, usage=None), replace(answer("Done"), usage=(2000, 600)))
    turn = await rig.run()
    reserved = (await rig.bodies("model_request"))[0]["reserved"]
    assert (turn.status, turn.usage.unknown_usage) == ("completed", 1)
    assert (turn.usage.input_tokens, turn.usage.output_tokens) == (reserved["input_tokens"] + 2000, 1112)


async def test_usage_that_crosses_a_limit_stops_the_action_that_came_with_it(rig):
    steps = [replace(PAY, usage=(10, 700))]
    await assert_ending(rig, steps, budget(output_tokens=600), "budget_exhausted", (1, 0, 0))
    assert (await rig.client.report(rig.name)).usage.output_tokens == 700


async def test_a_caller_can_tighten_a_budget_but_not_raise_it(rig):
    await rig.serve(*looks(1, 2, 3), budget=Budget(steps=2))
    turn = await rig.run(budget=Budget(steps=100, tool_calls=7))
    assert (turn.limits.steps, turn.limits.tool_calls, rig.counts(turn)) == (2, 7, (2, 2, 0))


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        (budget(active_seconds=1.5), "budget_exhausted"),
        ({"model": {"timeout": 1, "retries": 0}}, "model_error"),
    ],
)
async def test_a_silent_model_meets_a_deadline(rig, options, ending):
    await assert_ending(rig, [rig.gate.step("Done")], options, ending, (1, 0, 0))


async def test_a_call_is_recorded_before_its_body_and_a_sync_body_blocks_nothing(rig):
    await rig.serve(call("slow"), "Other", "Done")
    handle = await rig.start()
    await rig.gate.reached()
    assert [record.kind for record in await rig.records("tool_call", "tool_result")] == ["tool_call"]
    assert (await rig.run(session=None)).text == "Other"
    rig.gate.open()
    assert (await handle.result()).text == "Done"


@pytest.mark.parametrize(
    ("kind", "counts"),
    [
        ("model_request", (0, 0)),
        ("model_response", (1, 0)),
        ("tool_call", (1, 0)),
        ("step_v1", (1, 1)),
        ("run_v1", (2, 1)),
        ("turn_closed", (2, 1)),
    ],
)
async def test_a_record_that_cannot_be_written_stops_the_turn_and_nothing_runs_again(rig, kind, counts):
    await rig.serve(PAY, "Done")
    refuse(rig, kind)
    turn = await rig.run()
    assert (turn.stop_reason, turn.text) == ("record_failed", None)
    assert (len(rig.model.requests), len(rig.ran)) == counts
    assert bool(turn.unrecorded) == (kind not in ("model_request", "tool_call"))


async def test_a_reporting_error_does_not_hide_the_first_error(rig):
    await rig.serve(PAY, tools=[rig.tool("pay", broken)])
    refuse(rig, "run_v1")
    turn = await rig.run()
    assert (turn.stop_reason, "boom" in turn.message) == ("tool_failed", True)
    assert turn.unrecorded == (f"{turn.turn_id}/run", f"{turn.turn_id}/close")


def refuse(rig, kind):
    when = f"BEFORE INSERT ON jingwei_records WHEN NEW.kind = '{kind}'"
    rig.sql(f"CREATE TRIGGER full {when} BEGIN SELECT RAISE(ABORT, 'disk full'); END")


@pytest.mark.temporal
async def test_a_stray_signal_during_the_last_activity_repeats_nothing(rig, protocol):
    await rig.serve(PAY, rig.gate.step("Done"))
    handle = await rig.start()
    await rig.gate.reached()
    await rig.workflow.signal("answer", {"to": handle.turn_id, "text": "stray"})
    await rig.workflow.signal("other")
    rig.gate.open()
    turn = await handle.result()
    assert (turn.text, rig.counts(turn)) == ("Done", (2, 1, 0))
    await rig.workflow.result()
    kinds = [
        record.kind for record in await rig.records("step_v1", "run_v1", "turn_closed", "answer_refused")
    ]
    assert sorted(kinds) == ["answer_refused"] * 2 + ["run_v1", "step_v1", "step_v1", "turn_closed"]
