"""The ways in which a host lets a Task go on after something has gone wrong."""

from datetime import date
from decimal import Decimal

import httpx
import pytest

import jingwei
from jingwei import Agent, Budget, ConfigError, Refused, Rejected, ToolContext, Verified, tool
from jingwei.testing import ask, call
from tests.promises.desk import ending

REFUND = call("refund", n=9000)


def is_out(n):
    raise jingwei.ToolError("That book is out.")


async def test_the_model_sees_a_tool_error_and_tries_something_else(desk, protocol):
    await desk.open(
        call("lend", n=1), call("pay", n=2), "Done", tools=[desk.tool("lend", is_out), desk.tool("pay")]
    )
    turn = await desk.run()
    assert (turn.text, turn.notices, turn.usage.tool_calls, turn.usage.corrections) == ("Done", (), 2, 0)
    assert (desk.shown_calls(), desk.prompt().count("That book is out.")) == (["lend 1", "pay 2"], 1)


async def test_the_same_tool_error_again_and_again_is_no_progress(desk):
    await desk.open(lambda request: call("lend", n=1), tools=[desk.tool("lend", is_out)])
    assert (ending(await desk.run()), len(desk.effects)) == ("no_progress", 3)


async def test_a_tool_error_holds_even_if_a_timeout_caused_it(desk):
    def check_then_refuse(n):
        raise jingwei.ToolError("The catalogue is away.") from TimeoutError()

    await desk.open(call("lend", n=1), "Done", tools=[desk.tool("lend", check_then_refuse)])
    assert ending(await desk.run()) == "completed"


async def test_a_sub_agents_stop_can_be_handed_to_its_parent(desk, protocol):
    desk.script(call("clerk", message="Find out."), call("look", n=1), "The clerk gave up.")
    clerk = Agent("clerk", model=desk.model, tools=desk.usual_tools(), max_steps=1)
    await desk.open(tools=[clerk.as_tool(go_on=True)])
    turn = await desk.run()
    assert (turn.text, turn.usage.model_requests) == ("The clerk gave up.", 3)
    assert (desk.effects, desk.shown_calls()) == (["look 1"], ["clerk Find out."])


async def test_a_parent_that_goes_on_cannot_outspend_its_own_budget(desk):
    desk.script(call("clerk", message="Find out."), call("look", n=1), "unused")
    clerk = Agent("clerk", model=desk.model, tools=desk.usual_tools())
    await desk.open(tools=[clerk.as_tool(go_on=True)], budget=Budget(steps=2))
    assert (ending(await desk.run()), len(desk.requests)) == ("budget_exhausted", 2)


async def test_a_parent_that_asks_again_does_not_repeat_its_stopped_sub_agents_payment(desk):
    delegate = call("clerk", message="Pay.")
    desk.script(delegate, call("pay", n=1), delegate, call("pay", n=1), "Done")
    clerk = Agent("clerk", model=desk.model, tools=desk.usual_tools(), max_steps=1)
    await desk.open(tools=[clerk.as_tool(go_on=True)])
    assert (ending(await desk.run()), desk.effects) == ("completed", ["pay 1"])


@pytest.mark.parametrize(
    ("failures", "options", "expected", "attempts"),
    [
        ([httpx.ConnectError] * 2, {}, "completed", 3),
        ([httpx.ConnectError] * 3, {}, "tool_failed", 3),
        ([ValueError], {}, "tool_failed", 1),
        ([httpx.ReadTimeout] * 2, {"budget": Budget(tool_calls=2)}, "budget_exhausted", 2),
    ],
    ids=["recovers", "gives up", "another error", "out of budget"],
)
async def test_retry_on_makes_bounded_attempts_under_one_key_and_charges_each(
    desk, failures, options, expected, attempts
):
    @tool(effect="idempotent", retry_on=httpx.TransportError, retries=2)
    def fetch(context: ToolContext) -> str:
        desk.effects.append(context.call_key)
        if len(desk.effects) <= len(failures):
            raise failures[len(desk.effects) - 1]("a private detail")
        return "fetched"

    await desk.open(call(fetch), "Done", "Bye.", tools=[fetch], **options)
    turn = await desk.run()
    assert (ending(turn), len(desk.effects), turn.usage.tool_calls) == (expected, attempts, attempts)
    await desk.run("Any news?")
    assert (len(set(desk.effects)), desk.shown_calls()) == (1, ["fetch"])
    assert "private detail" not in desk.prompt()


async def test_a_write_cannot_have_retry_on(desk):
    with pytest.raises(ConfigError, match="retry_on"):
        desk.tool("pay", retry_on=(httpx.TransportError, OSError))


@pytest.mark.parametrize("way", ["deny", "a typed message"])
async def test_the_model_hears_the_reason_for_a_denial_and_goes_on(desk, protocol, way):
    await desk.open(REFUND, call("refund", n=10), "Done")
    first = await desk.run()
    if way == "deny":
        turn = await desk.client.deny(first, "Pay less", go_on=True)
    else:
        turn = await desk.run("Pay less", if_waiting="deny")
    assert (turn.task_id, turn.pending.arguments, desk.prompt().count("Pay less")) == (
        first.task_id,
        {"n": 10},
        1,
    )
    turn = await desk.client.approve(turn)
    assert (turn.text, desk.effects, turn.usage.tool_calls) == ("Done", ["refund 10"], 1)
    assert desk.shown_calls() == ["refund 9000", "refund 10"]


async def test_if_waiting_deny_replies_to_a_question_and_opens_a_task_when_nothing_waits(desk):
    await desk.open(ask("Which?"), "Done")
    first = await desk.run("Refund it.", if_waiting="deny")
    turn = await desk.run("The blue one.", if_waiting="deny")
    assert (turn.text, turn.task_id) == ("Done", first.task_id) and "The blue one." in desk.prompt()


async def test_a_typed_message_that_is_sent_twice_denies_one_call(desk):
    await desk.open(REFUND, call("refund", n=10), "Done")
    await desk.run()
    turns = [await desk.run("Pay less", if_waiting="deny", request_id="message-7") for _ in range(2)]
    assert (turns[0].turn_id, len(desk.requests)) == (turns[1].turn_id, 2)


async def test_denials_that_go_on_buy_no_more_steps(desk):
    await desk.open(lambda request: call("refund", n=len(desk.requests)), max_steps=2)
    turn = await desk.run()
    for _ in range(2):
        turn = await desk.client.deny(turn, "No.", go_on=True)
    assert (ending(turn), len(desk.requests), desk.effects) == ("step_limit", 2, [])


def guarded_refund(desk):
    @tool(approval=True, guards=[lambda arguments: "Too much." if arguments["n"] > 10_000 else None])
    def refund(n: int, context: ToolContext) -> str:
        desk.effects.append((n, context.approved_by))
        return "refunded"

    return refund


async def test_an_edited_approval_runs_records_and_shows_what_the_person_wrote(desk, protocol):
    await desk.open(REFUND, "Done", tools=[guarded_refund(desk)])
    turn = await desk.client.approve(await desk.run(), arguments={"n": 4200}, by="li")
    assert (turn.text, desk.effects, desk.shown_calls()) == ("Done", [(4200, "li")], ["refund 4200"])
    assert [claim.body["arguments"] for claim in await desk.records("tool_call")] == [{"n": 4200}]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"n": "lots"}, "invalid"),
        ({}, "invalid"),
        ({"n": 1, "to": "me"}, "invalid"),
        ({"n": 10_001}, "denied"),
    ],
    ids=str,
)
async def test_a_bad_edit_is_refused_and_the_task_goes_on_waiting(desk, edit, reason):
    await desk.open(REFUND, "Done", tools=[guarded_refund(desk)])
    waiting = await desk.run()
    with pytest.raises(Refused) as refusal:
        await desk.client.approve(waiting, arguments=edit, by="mallory")
    assert (refusal.value.reason, desk.effects) == (reason, [])
    assert ((await desk.client.approve(waiting, by="li")).text, desk.effects) == ("Done", [(9000, "li")])


async def test_an_edit_is_what_a_review_asks_about_and_what_runs_again(desk):
    def lose_the_first_reply(n):
        if len(desk.effects) == 1:
            raise jingwei.OutcomeUnknown("The line went dead.")
        return "refunded"

    await desk.open(REFUND, "Done", tools=[desk.tool("refund", lose_the_first_reply, approval=True)])
    turn = await desk.client.approve(await desk.run(), arguments={"n": 42})
    assert (ending(turn), turn.pending.arguments) == ("review", {"n": 42})
    turn = await desk.client.resolve(turn, not_executed=True)
    assert (turn.text, desk.effects, desk.shown_calls()) == ("Done", ["refund 42"] * 2, ["refund 42"])


async def test_the_edited_call_is_the_one_that_the_model_may_not_repeat(desk):
    await desk.open(REFUND, call("refund", n=42), "Done")
    turn = await desk.client.approve(await desk.run(), arguments={"n": 42})
    assert (ending(turn), desk.effects) == ("completed", ["refund 42"])


async def test_one_request_id_cannot_stand_for_two_edits(desk):
    await desk.open(REFUND, "Done")
    waiting = await desk.run()
    for _ in range(2):
        assert (await desk.client.approve(waiting, arguments={"n": 1}, request_id="click")).text == "Done"
    with pytest.raises(Refused):
        await desk.client.approve(waiting, arguments={"n": 2}, request_id="click")
    assert desk.effects == ["refund 1"]


async def test_a_custom_agents_call_can_be_edited_and_is_not_run_again_when_it_is_entered_again(desk):
    async def refund_twice(turn):
        return f"{(await turn.call('refund', n=1)).value}; {(await turn.call('refund', n=2)).value}"

    await desk.open("unused", function=refund_twice)
    turn = await desk.client.approve(await desk.client.approve(await desk.run(), arguments={"n": 7}))
    assert (ending(turn), desk.effects) == ("completed", ["refund 7", "refund 2"])


async def test_a_plain_signal_can_deny_and_go_on_and_can_edit(durable):
    await durable.open(REFUND, call("refund", n=8000), "Done", tools=[guarded_refund(durable)])
    turn = await durable.run()
    await durable.signal(turn, kind="deny", text="Pay less", go_on=True)
    turn = await durable.turn_after(turn)
    assert ending(turn) == "approval" and "Pay less" in durable.prompt()

    for edit in ({"n": "lots"}, {"n": 10_001}, {"n": 42}):
        await durable.signal(turn, kind="approve", arguments=edit, by="li")
    assert ((await durable.turn_after(turn)).text, durable.effects) == ("Done", [(42, "li")])
    assert durable.shown_calls() == ["refund 9000", "refund 42"]


async def test_a_rejected_answer_can_be_tried_again_as_a_correction(desk, protocol):
    def check(claim):
        return Verified("paid") if desk.effects else Rejected("Nothing has been paid.", retry=True)

    await desk.open("Paid!", call("pay", n=1), "Done", completion_check=check)
    turn = await desk.run()
    assert (turn.text, turn.business_verified, turn.usage.corrections) == ("Done", True, 1)
    assert "Nothing has been paid." in desk.prompt(1)


@pytest.mark.parametrize(
    ("options", "endings"),
    [
        ({"max_corrections": 1}, {"correction_limit", "completion_rejected"}),
        ({"budget": Budget(corrections=1)}, {"budget_exhausted"}),
    ],
)
async def test_rejections_are_bounded_like_any_correction(desk, options, endings):
    await desk.open(
        lambda request: "Paid!", completion_check=lambda claim: Rejected("No.", retry=True), **options
    )
    turn = await desk.run()
    assert ending(turn) in endings and (turn.text, len(desk.requests)) == (None, 2)


async def test_hooks_get_the_tools_own_types_beside_the_json_that_they_always_got(desk):
    seen = {}

    def hook(name, verdict):
        def note(arguments):
            seen[name] = (arguments["amount"], dict(arguments.typed))
            return verdict(arguments)

        return note

    @tool(
        guards=[hook("guard", lambda arguments: None)],
        approval=hook("approval", lambda arguments: arguments.typed["amount"] > 1000),
        reconcile=hook("reconcile", lambda arguments: jingwei.Executed("sent")),
    )
    def send(amount: Decimal, due: date, note: str = "none") -> str:
        raise jingwei.OutcomeUnknown("The line went dead.")

    await desk.open(call(send, amount="1000.50", due="2030-01-02"), "Done", tools=[send])
    assert (await desk.client.approve(await desk.run())).text == "Done"
    typed = {"amount": Decimal("1000.50"), "due": date(2030, 1, 2), "note": "none"}
    assert seen == dict.fromkeys(["guard", "approval", "reconcile"], ("1000.50", typed))
