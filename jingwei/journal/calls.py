"""Reading what has become of a tool call. `core.call_states` has the theory."""

import json

from jingwei.core import keys
from jingwei.core import records as kinds
from jingwei.core.actions import TEXT_LIMIT
from jingwei.core.call_states import Attempt
from jingwei.core.data import clip, digest
from jingwei.core.plans import Frame
from jingwei.core.protocol import accounts
from jingwei.core.records import Record, is_a
from jingwei.core.report import DIVERGED, Ending, Halt, stopped
from jingwei.core.work import Held, ToolResult, Used, UseTool
from jingwei.journal.log import SessionLog
from jingwei.journal.results import text_of

_PREVIEW_IN_HISTORY = 80


def read_attempt(log: SessionLog, call: str, number: int) -> Attempt:
    has_outcome, claim = log.has(keys.outcome(call)), log.get(keys.claim(call, number))
    if not (is_a(claim, kinds.ToolCall) or is_a(claim, kinds.ToolFence)):
        return Attempt(number, has_outcome)
    body_exit = log.find(keys.body_exit(call, number), kinds.ToolExit)
    review = log.find(keys.review(call, number), kinds.Review)
    return Attempt(
        number,
        has_outcome,
        claim.data,
        body_exit.data if body_exit else None,
        review.data if review else None,
    )


def current_attempt(log: SessionLog, work: UseTool) -> Attempt:
    """The attempt that `work` asks for, or a later one if an earlier Turn has left that void."""
    number = work.attempt
    while True:
        attempt = read_attempt(log, work.key, number)
        claim = log.get(keys.claim(work.key, number))
        if attempt.claim and attempt.claim.digest != digest(work.tool, work.arguments):
            raise Halt(DIVERGED)
        is_earlier = claim is not None and claim.turn != work.at.turn
        is_delegated = isinstance(attempt.claim, kinds.ToolCall) and attempt.claim.delegated
        if is_delegated or not (is_earlier and attempt.state(holder_is_at_work=False) == "void"):
            return attempt
        number += 1


def outcome_of(log: SessionLog, work: UseTool) -> Used | None:
    """What the loop is to make of the attempt, taking its holder to be gone. None if it has not begun."""
    attempt = current_attempt(log, work)
    if denial := log.find(keys.denial(work.key), kinds.Approval):
        if not denial.data.go_on:
            return Used(halt=denied(work.tool))
        return _without_result(work, accounts.denial(denial.data.remark))
    claim = attempt.claim
    match attempt.state(holder_is_at_work=False):
        case "not_begun":
            return None
        case "ended":
            outcome = log.get(keys.outcome(work.key))
            assert outcome is not None
            return _ended(log, work, outcome)
        case _ if isinstance(claim, kinds.ToolCall) and claim.delegated:
            frame = Frame(message=claim.arguments["message"], baseline=claim.baseline or log.tally.spent)
            return Used(state="delegated", attempt=attempt.number, sub_agent=frame)
        case "void":
            back_off = attempt.exit is not None and attempt.exit.back_off
            return Used(state="again", attempt=attempt.number, back_off=back_off)
        case _:
            return Used(
                state="unknown",
                attempt=attempt.number,
                held=held_by(log, keys.claim(work.key, attempt.number)),
            )


def unknown_call(log: SessionLog) -> Held | None:
    """The write that was claimed and has no outcome. It may still be running."""
    return held_by(log, log.head.open_claim) if log.head.open_claim else None


def held_by(log: SessionLog, claim_key: str) -> Held:
    claim, place = log.read(claim_key, kinds.ToolCall).data, keys.place_of(claim_key)
    return Held(
        tool=claim.tool, arguments=claim.arguments, call_key=place.operation, attempt=place.attempt or 1
    )


def approvals_of(log: SessionLog, call: str) -> list[kinds.Approval]:
    found: list[kinds.Approval] = []
    while approval := log.find(keys.approval(call, len(found) + 1), kinds.Approval):
        found.append(approval.data)
    return found


def may_have_taken_effect(log: SessionLog, claim_key: str) -> bool:
    place = keys.place_of(claim_key)
    outcome = log.get(keys.outcome(place.operation))
    if is_a(outcome, kinds.ToolFailure):
        return outcome.data.cause != "tool_error"
    if outcome is not None:
        return is_a(outcome, kinds.ToolResult)
    return read_attempt(log, place.operation, place.attempt or 1).state(holder_is_at_work=False) != "void"


def denied(tool: str | None) -> Ending:
    return stopped("denied", f"The call to {tool!r} was denied, and did not run.")


def _ended(log: SessionLog, work: UseTool, outcome: Record) -> Used:
    if is_a(outcome, kinds.ToolFailure):
        failure = outcome.data
        if failure.goes_on:
            return _without_result(work, failure.message)
        return Used(halt=stopped("tool_failed", failure.message))
    if is_a(outcome, kinds.ToolSkipped):
        if outcome.data.cause == "repeat":
            return _without_result(work, accounts.REPEAT)
        return Used(halt=stopped("denied", outcome.data.message))
    assert is_a(outcome, kinds.ToolResult)
    exchange, given = outcome.data.exchange, None
    if exchange.name != work.tool:
        raise Halt(DIVERGED)
    if not work.by_model:
        whole = exchange.size <= TEXT_LIMIT
        text = text_of(log, outcome) if whole else clip(exchange.view, TEXT_LIMIT)
        value = json.loads(text) if whole and exchange.is_json else text
        given = ToolResult(value=value, whole=whole, reference=exchange.reference)
    return Used(
        digest=outcome.data.digest[:16], preview=clip(exchange.view, _PREVIEW_IN_HISTORY), result=given
    )


def _without_result(work: UseTool, why: str) -> Used:
    return Used(digest=digest(work.tool, work.arguments, why)[:16], error=why)
