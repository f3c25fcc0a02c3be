"""The four waits, each answered by client and by plain signal, and the answers that must change nothing."""

import asyncio
from collections import Counter

import pytest

from jingwei import Budget, Refused, SessionWaiting
from jingwei.testing import ask, call

pytestmark = pytest.mark.temporal

# the step that waits, the answer that lets it go on, and the tool executions in the end
WAITS = {
    "question": (ask("Which?"), {"kind": "reply", "text": "This"}, 0),
    "checkpoint": (call("pay"), {"kind": "continue"}, 1),
    "approval": (call("refund", n=5), {"kind": "approve"}, 1),
    "review": (call("unsure"), {"kind": "not_executed"}, 2),
}
each_wait = pytest.mark.parametrize("kind", WAITS)
BAD = call("look", n="x")


async def park(rig, kind, **options):
    await rig.serve(WAITS[kind][0], "Done", checkpoint_each_step=kind == "checkpoint", **options)
    turn = await rig.run()
    assert (turn.status, turn.pending.kind, turn.pending.version) == ("waiting", kind, 1)
    return turn


async def give(rig, target, **answer):
    return await (await rig.client.answer(target, **answer)).result()


def assert_done(rig, turn, first):
    runs = WAITS[first.pending.kind][2]
    assert (turn.text, turn.turn_id, rig.counts(turn)) == ("Done", f"{first.task_id}.2", (2, runs, 0))
    assert turn.usage.tool_calls == runs


@each_wait
async def test_a_plain_signal_answers_a_wait_after_bad_ones_were_refused(rig, kind):
    first = await park(rig, kind)
    good = {"to": first.turn_id, **WAITS[kind][1]}
    wrong_kind = {"kind": "approve"} if kind == "question" else {"kind": "reply", "text": "yes"}
    bad = [
        *([], ["yes"], [None], [b"\xff"], [good, good], [good | {"extra": 1}], [good | {"to": "latest"}]),
        [good | {"to": "0" * 16 + ".1"}],
        [good | {"to": f"{first.task_id}.7"}],
        [good | {"text": "x" * 65537}],
        [good | {"kind": "expire"}],
        [good | wrong_kind],
    ]
    if kind == "review":
        bad.append([good | {"kind": "continue"}])
    for arguments in bad:
        await rig.workflow.signal("answer", args=arguments)
    await rig.workflow.signal("answer", good)
    assert_done(rig, await rig.ended(f"{first.task_id}.2"), first)
    await rig.workflow.result()  # The last refusals are recorded after the Turn has closed.
    assert len(await rig.records("answer_refused")) == len(bad)


async def test_a_signal_is_not_lost_behind_two_that_only_the_journal_can_refuse(rig):
    first = await park(rig, "review")
    await rig.workers.aclose()  # so that all three arrive together
    good = {"to": first.turn_id, "kind": "not_executed"}
    for answer in (good | {"to": f"{first.task_id}.7"}, good | {"kind": "continue"}, good):
        await rig.workflow.signal("answer", answer)
    await rig.deploy()
    assert_done(rig, await rig.ended(f"{first.task_id}.2"), first)


@each_wait
async def test_the_client_says_why_an_answer_is_refused_and_the_task_stays_answerable(rig, kind):
    first, good = await park(rig, kind), WAITS[kind][1]
    others = [answer for other, (_, answer, _) in WAITS.items() if other != kind]
    for answer, reason in [
        *((answer, "wrong_kind") for answer in [*others, {"kind": "cancel"}, {"kind": "expire"}]),
        (good | {"to": f"{first.task_id}.2"}, "stale"),
        (good | {"to": "latest"}, "invalid"),
        (good | {"text": "中" * 21846}, "invalid"),
        (good | {"result": object()}, "invalid"),
        (good | {"by": "x" * 2000}, "invalid"),
        ({"kind": "reply", "text": " "}, "invalid"),
        ({"kind": "maybe"}, "invalid"),
    ]:
        with pytest.raises(Refused) as refusal:
            await give(rig, rig.name, **answer)
        assert refusal.value.reason == reason, answer["kind"]
    assert await rig.client.report(rig.name) == first
    assert_done(rig, await give(rig, first.pending, **good), first)
    with pytest.raises(Refused, match="not waiting"):
        await give(rig, first.pending, **good)


@each_wait
async def test_one_of_twenty_concurrent_answers_is_accepted(rig, kind):
    first = await park(rig, kind)
    answers = [WAITS[kind][1] | {"text": f"<{n}>", "by": f"<{n}>"} for n in range(20)]
    outcomes = await asyncio.gather(*(give(rig, first, **a) for a in answers), return_exceptions=True)
    verdicts = [it.reason if isinstance(it, Refused) else it.stop_reason or it.status for it in outcomes]
    assert Counter(verdicts) == {"completed": 1, "stale": 19}
    winner = verdicts.index("completed")
    assert_done(rig, outcomes[winner], first)
    seen = "".join([line async for line in rig.client.export(rig.name)]) + rig.prompt()
    assert [n for n in range(20) if f"<{n}>" in seen] == [winner]


@each_wait
async def test_an_unanswered_wait_expires(rig, kind):
    first = await park(rig, kind, wait_timeout=0.5)
    turn = await rig.ended(f"{first.task_id}.2")
    assert (turn.stop_reason, rig.counts(turn)[0]) == ("expired", 1)
    assert len(turn.notices) == (kind == "review")
    with pytest.raises(Refused, match="in time"):
        await give(rig, first, **WAITS[kind][1])


async def test_waiting_for_a_person_is_not_active_time(rig):
    first = await park(rig, "question", budget=Budget(active_seconds=3))
    await asyncio.sleep(3)
    assert_done(rig, await rig.client.reply(first, "This"), first)


async def test_a_reply_reaches_the_model_with_its_question_and_is_no_approval(rig, protocol):
    await rig.serve(ask("May I?"), call("refund"), "Done")
    first = await rig.run()
    turn = await rig.client.reply(first, "Yes, approved")
    assert (turn.pending.kind, rig.counts(turn)) == ("approval", (2, 0, 0))
    _, _, question, reply = [message["content"] for message in rig.messages()]
    assert "May I?" in question
    assert all(part in reply for part in ("reference_reply_v1", first.turn_id, "Yes, approved"))


async def test_an_approval_covers_one_call_and_a_denial_ends_the_task(rig, protocol):
    await rig.serve(call("refund", n=5), call("refund", n=6), "Done")
    first = await rig.run()
    second = await rig.client.approve(first, by="desk")
    assert (second.pending.arguments, rig.ran) == ({"n": 6}, ["refund"])
    with pytest.raises(Refused, match="not waiting"):
        await rig.client.approve(first)
    turn = await rig.client.deny(second, "Twice?", by="audit")
    assert (turn.stop_reason, rig.counts(turn)) == ("denied", (2, 1, 0))
    decided = [(body["by"], body["approved"], body["remark"]) for body in await rig.bodies("approval")]
    assert decided == [("desk", True, None), ("audit", False, "Twice?")]


@pytest.mark.parametrize(
    ("terms", "ending", "runs"),
    [
        ({"approval": lambda arguments: arguments["n"] > 10}, "completed", 1),
        ({"approval": lambda arguments: arguments["n"] > 1}, "waiting", 0),
        ({"approval": lambda arguments: None}, "policy_error", 0),
        ({"approval": lambda arguments: 1 / 0}, "policy_error", 0),
        ({"approval": True, "guards": [lambda arguments: True]}, "waiting", 0),
        ({"approval": True, "guards": [lambda arguments: "closed"]}, "denied", 0),
        ({"guards": [lambda arguments: True, lambda arguments, context: False]}, "denied", 0),
        ({"guards": [lambda arguments: 1 / 0]}, "policy_error", 0),
        ({"guards": [lambda arguments: 0]}, "policy_error", 0),
    ],
)
async def test_guards_can_only_deny_and_a_faulty_check_allows_nothing(rig, terms, ending, runs):
    await rig.serve(call("pay", n=5), "Done", tools=[rig.tool("pay", **terms)])
    turn = await rig.run()
    assert (turn.stop_reason or turn.status, rig.counts(turn)) == (ending, (1 + runs, runs, 0))
    assert turn.usage.tool_calls == runs


@pytest.mark.parametrize("change", ["guarded", "poorer"])
async def test_todays_permissions_apply_after_a_wait(rig, change):
    first = await park(rig, "approval")
    options, ending = {
        "guarded": ({"tools": [rig.tool("refund", approval=True, guards=[lambda _: False])]}, "denied"),
        "poorer": ({"budget": Budget(tool_calls=0)}, "budget_exhausted"),
    }[change]
    await rig.deploy(**options)
    turn = await rig.client.approve(first)
    assert (turn.stop_reason, rig.counts(turn)) == (ending, (1, 0, 0))


@pytest.mark.parametrize(
    ("steps", "options", "ending", "counts"),
    [
        ([call("refund", n=n) for n in range(4)], {"max_steps": 3}, "step_limit", (3, 3, 0)),
        ([BAD, call("refund"), BAD, call("refund", n=1), BAD], {}, "correction_limit", (5, 2, 2)),
        ([call("view")] * 4, {}, "no_progress", (3, 3, 0)),
        ([call("refund", n=n) for n in range(3)], {"budget": Budget(steps=2)}, "budget_exhausted", (2, 2, 0)),
    ],
)
async def test_a_wait_buys_no_more_steps(rig, steps, options, ending, counts):
    view = rig.tool("view", effect="read_only", approval=True)
    await rig.serve(*steps, tools=[*rig.stock(), view], **options)
    turn = await rig.run()
    while turn.pending:
        turn = await rig.client.approve(turn)
    assert (turn.stop_reason, rig.counts(turn)) == (ending, counts)
    assert len(await rig.records("step_v1")) == counts[1]


async def test_a_signal_sent_before_the_turn_parks_is_not_lost(rig):
    await rig.serve(rig.gate.step(ask("Which?")), "Done")
    handle = await rig.start()
    await rig.gate.reached()
    await rig.workflow.signal("answer", {"to": handle.turn_id, "text": "Early"})
    rig.gate.open()
    first = await handle.result()
    assert_done(rig, await rig.ended(f"{first.task_id}.2"), first)


async def test_a_signal_cannot_approve_a_call_that_nobody_has_seen(rig):
    await rig.serve(rig.gate.step(call("refund", n=10**6)), "Done")
    handle = await rig.start()
    await rig.gate.reached()
    await rig.workflow.signal("answer", {"to": handle.turn_id, "kind": "approve"})
    rig.gate.open()
    turn = await rig.client.deny(await handle.result())
    assert (turn.stop_reason, rig.ran) == ("denied", [])


async def test_a_chat_chooses_what_a_new_message_does_to_a_wait(rig):
    await rig.serve(ask("Which?"), call("refund"), "Done")
    first = await rig.run()
    second = await rig.run("This", if_waiting="reply", request_id="r")
    assert (second.task_id, second.pending.kind) == (first.task_id, "approval")
    assert await rig.run("This", if_waiting="reply", request_id="r") == second
    with pytest.raises(SessionWaiting):
        await rig.run("yes", if_waiting="reply")
    third = await rig.run("Never mind", if_waiting="abandon")
    assert (third.text, third.usage.steps, rig.ran) == ("Done", 1, [])
    assert third.task_id != first.task_id


async def test_a_request_id_gives_the_first_outcome_again(rig):
    await rig.serve(call("pay"), call("refund"), "Done", "Later")
    firsts = await asyncio.gather(*(rig.run(request_id="start") for _ in range(5)))
    dones = await asyncio.gather(*(rig.client.approve(rig.name, request_id="ok") for _ in range(5)))
    await rig.run("Something else")
    firsts.append(await rig.run(request_id="start"))
    dones.append(await rig.client.approve(rig.name, request_id="ok"))
    assert (firsts, dones) == (firsts[:1] * 6, dones[:1] * 6)
    assert (dones[0].text, len(rig.model.requests), rig.ran) == ("Done", 4, ["pay", "refund"])
    for other in (rig.run("Other", request_id="start"), rig.client.deny(rig.name, request_id="ok")):
        with pytest.raises(Refused, match="different request"):
            await other


async def test_a_request_id_needs_no_session(rig):
    await rig.serve(call("pay"), "Done")
    turns = [await rig.run(session=None, request_id=rig.name) for _ in range(2)]
    assert (turns[1], rig.counts(turns[1])) == (turns[0], (2, 1, 0))


@pytest.mark.parametrize(
    "limit",
    [{"steps": 2}, {"tool_calls": 0}, {"corrections": 0}, {"tool_output_bytes": 2}, {"input_tokens": 1}],
    ids=str,
)
async def test_a_grant_lets_a_task_go_on_with_nothing_run_or_charged_twice(rig, limit):
    await rig.serve(BAD, call("pay"), "Done", budget=Budget(**limit))
    first = await rig.run()
    still = await rig.client.resume(first)
    assert (first.stop_reason, still.stop_reason) == ("budget_exhausted",) * 2
    more = Budget(**dict.fromkeys(limit, 10_000))
    turn, again = [await rig.client.grant(rig.name, more, by="ops", why="busy", request_id="g") for _ in "12"]
    assert (turn.text, turn.task_id, rig.counts(turn), again) == ("Done", first.task_id, (3, 1, 1), turn)
    assert turn.usage.tool_calls == 1
    assert [(body["by"], body["why"]) for body in await rig.bodies("grant")] == [("ops", "busy")]


async def test_a_grant_of_time_lets_an_interrupted_inference_go_on(rig):
    await rig.serve(rig.gate.step("Late"), "Done", budget=Budget(active_seconds=4))
    assert (await rig.run()).stop_reason == "budget_exhausted"
    rig.gate.open()
    turn = await rig.client.grant(rig.name, Budget(active_seconds=60), by="ops", why="slow")
    assert (turn.text, rig.counts(turn), turn.usage.unknown_usage) == ("Done", (2, 0, 0), 1)


async def test_a_grant_is_made_only_between_turns_and_to_one_task(rig):
    await rig.serve(rig.gate.step(ask("Which?")), "Done", "Next", budget=Budget(steps=1))
    handle = await rig.start()

    def grant():
        return rig.client.grant(rig.name, Budget(steps=1), by="ops", why="more")

    await rig.gate.reached()
    with pytest.raises(Refused, match="between Turns"):
        await grant()
    rig.gate.open()
    first = await handle.result()
    assert (await grant()).limits.steps == 2
    assert_done(rig, await rig.client.reply(first, "This"), first)
    with pytest.raises(Refused, match="has ended"):
        await grant()
    assert (await rig.run()).limits.steps == 1
