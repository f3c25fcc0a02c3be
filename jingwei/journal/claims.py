"""Deciding whether a tool's body may start. This is where a side effect is kept from running twice."""

import json
from dataclasses import dataclass

from jingwei.core import keys
from jingwei.core import records as kinds
from jingwei.core.budget import TOOL_CALL, Usage, shortfall
from jingwei.core.data import Json, JsonObject, digest
from jingwei.core.messages import Said
from jingwei.core.plans import Effect
from jingwei.core.report import Halt, exhausted
from jingwei.core.work import Held, Used, UseTool
from jingwei.journal import calls
from jingwei.journal.log import SessionLog
from jingwei.journal.results import Returned, put_result, text_of

_CALL_AND_SOME_OUTPUT = TOOL_CALL + Usage(tool_output_bytes=1)


@dataclass(frozen=True)
class Claimant:
    """Who runs the body, so that others can tell whether it is still at work."""

    nonce: str
    worker: str
    machine: str | None
    pid: int


@dataclass(frozen=True)
class Intent:
    """A call as today's code would run it."""

    arguments: JsonObject
    """The agent's, or a person's edit of them."""
    with_defaults: JsonObject
    meaning: Json
    """See `Tool.meaning`."""
    edited: bool
    effect: Effect
    needs_approval: bool
    may_repeat: bool
    delegated: bool
    schema_digest: str


def claim(log: SessionLog, work: UseTool, attempt: int, intent: Intent, claimant: Claimant) -> Used | None:
    """Take an attempt that has not begun and return None, or say why its body must not start."""
    turn = work.at.turn
    log.require(turn)
    approvals, is_repeat = calls.approvals_of(log, work.key), False
    fingerprint = meaning = None
    if intent.effect == "write":
        if held_up := _behind_unknown(log, work, intent):
            return held_up
        fingerprint = _fingerprint(work.tool, intent.with_defaults)
        meaning = None if intent.meaning is None else _fingerprint(work.tool, intent.meaning)
        spellings = {fingerprint, meaning or fingerprint, digest(work.tool, intent.arguments)}
        is_repeat = not intent.may_repeat and _was_made(log, work, spellings)
        if is_repeat and work.by_model and not approvals and spellings.isdisjoint(log.memory.repeats_refused):
            told = kinds.ToolSkipped(
                tool=work.tool, arguments=work.arguments, cause="repeat", fingerprint=fingerprint
            )
            return _skip(log, work, told)

    # An approval covers the call as it was shown. If that has changed, the person is asked again.
    is_as_shown = bool(approvals) and approvals[-1].digest == digest(work.tool, intent.with_defaults)
    is_approved = is_as_shown and (approvals[-1].repeat or not is_repeat)
    if (intent.needs_approval or is_repeat or approvals) and not is_approved:
        held = Held(
            tool=work.tool,
            arguments=intent.with_defaults,
            call_key=work.key,
            attempt=attempt,
            repeat=is_repeat,
            confidence=work.confidence,
            schema_digest=intent.schema_digest,
        )
        return Used(state="approval", attempt=attempt, held=held)

    spent = log.tally.spent
    if resource := shortfall(work.ceiling, spent, work.active_seconds, _CALL_AND_SOME_OUTPUT):
        raise Halt(exhausted(resource))
    baseline = None
    if intent.delegated:
        granted = log.read(keys.opened(turn), kinds.TurnOpened).data.granted
        baseline = spent.at_time(work.active_seconds) + TOOL_CALL - granted
    body = kinds.ToolCall(
        digest=digest(work.tool, work.arguments),
        tool=work.tool,
        arguments=intent.arguments,
        edited=intent.edited,
        fingerprint=fingerprint,
        meaning=meaning,
        effect=intent.effect,
        active_seconds=work.active_seconds,
        delegated=intent.delegated,
        baseline=baseline,
        **vars(claimant),
    )
    key = keys.claim(work.key, attempt)
    log.put(key, turn, body, scope=work.at.scope, charge=TOOL_CALL)
    if intent.effect == "write":
        log.head.open_claim = key
    if intent.delegated:
        request = kinds.Spoke(said=Said(role="request", text=intent.arguments["message"]))
        log.put(keys.sub_agent_request(work.key), turn, request, scope=work.key)
        return calls.outcome_of(log, work)
    return None


def forbid(log: SessionLog, work: UseTool, message: str) -> Used:
    """End a call that today's rules do not allow."""
    log.require(work.at.turn)
    skipped = kinds.ToolSkipped(tool=work.tool, arguments=work.arguments, cause="forbidden", message=message)
    return _skip(log, work, skipped)


def fence(log: SessionLog, work: UseTool) -> None:
    """Make sure that an attempt which has not begun never does."""
    attempt = calls.current_attempt(log, work)
    if calls.outcome_of(log, work) is None:
        log.require(work.at.turn)
        body = kinds.ToolFence(digest=digest(work.tool, work.arguments), tool=work.tool)
        log.put(keys.claim(work.key, attempt.number), work.at.turn, body)


def _skip(log: SessionLog, work: UseTool, skipped: kinds.ToolSkipped) -> Used:
    log.put(keys.outcome(work.key), work.at.turn, skipped, scope=work.at.scope)
    used = calls.outcome_of(log, work)
    assert used is not None
    return used


def _fingerprint(tool: str, arguments: Json) -> str:
    """5 and 5.0 are the same amount."""

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() else value

    return digest(tool, json.loads(json.dumps(arguments), parse_float=number))


def _was_made(log: SessionLog, work: UseTool, spellings: set[str]) -> bool:
    """Whether the same write did or may have taken effect since the Session last completed a Task."""
    if not (work.by_model or work.repeats_within):  # The host's own code asks for it.
        return False
    claims = {key for spelling in spellings for key in log.memory.writes.get(spelling, ())}
    others = (key for key in claims if keys.place_of(key).operation != work.key)
    if work.repeats_within:
        others = (key for key in others if not keys.is_within(key, work.repeats_within))
    return any(calls.may_have_taken_effect(log, key) for key in others)


def _behind_unknown(log: SessionLog, work: UseTool, intent: Intent) -> Used | None:
    """No write runs while an earlier one's outcome is unknown."""
    if other := calls.unknown_call(log):
        if (other.tool, other.arguments) == (work.tool, intent.arguments):
            log.put(keys.twin(work.key), work.at.turn, kinds.ToolHeld(call_key=other.call_key))
        return Used(state="review", held=other)

    # This call repeats the one that held it up. If that one did run, its result serves for both.
    twin = log.find(keys.twin(work.key), kinds.ToolHeld)
    result = log.find(keys.outcome(twin.data.call_key), kinds.ToolResult) if twin else None
    if result is None:
        return None
    returned = Returned(text_of(log, result), result.data.exchange.is_json)
    put_result(
        log,
        work.key,
        work.at.turn,
        returned,
        tool=work.tool,
        arguments=intent.arguments,
        scope=work.at.scope,
        active_seconds=work.active_seconds,
    )
    return calls.outcome_of(log, work)
