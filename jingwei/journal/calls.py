"""The life of a tool call. This is where a side effect is kept from running twice.

Each attempt has one key, for which the tool's *claim* and the workflow's *fence* compete. The body
starts only once its own claim is on disk. So, for any attempt:

    a result             the call is over
    no record            it has not begun; a fence makes sure that it never does
    a fence              it never began, and another attempt is safe
    a claim alone        it may have run. For a `write` tool that is an unknown outcome, and it
                         stays one until a result arrives or someone states what happened
"""

import json
from collections.abc import Sequence

from jingwei.core.actions import TEXT_LIMIT, Said
from jingwei.core.budget import NOTHING, TOOL_CALL, Usage
from jingwei.core.data import JsonObject, digest
from jingwei.core.errors import Refused
from jingwei.core.report import DIVERGED, Halt, exhausted, stopped
from jingwei.core.work import Held, ToolResult, Used, UseTool
from jingwei.journal.log import Record, SessionLog
from jingwei.journal.results import put_result, result_key, text_of


def claim_key(call: str, attempt: int) -> str:
    return f"{call}/call/{attempt}"


def charged(turn: str, *records: Record | None) -> Usage:
    """What this Turn owes for these records. Earlier Turns have paid for their own."""
    return sum((record.charge for record in records if record and record.turn == turn), NOTHING)


def standing(log: SessionLog, work: UseTool, *, claim_charged: bool = False) -> Used | None:
    """What is known of this attempt, or None if it has not begun."""
    turn = work.at.turn
    claim, result = log.get(claim_key(work.key, work.attempt)), log.get(result_key(work.key))
    if claim is None and result is None:
        return None
    if claim and claim.body["digest"] != digest(work.tool, work.arguments):
        raise Halt(DIVERGED)
    charge = charged(turn, None if claim_charged else claim)
    if claim and claim.body.get("delegated") and not claim_charged and (not result or result.turn == turn):
        return Used(state="delegated", charge=charge)  # Going through it again puts its costs on the ledger.
    if result and log.get(claim_key(work.key, work.attempt + 1)):
        return Used(state="again", charge=charge, earlier=True)  # The later attempts have charges too.
    if result:
        return _finished(log, work, result, charge + charged(turn, result))
    assert claim is not None
    if claim.kind == "tool_fence" or claim.body["effect"] != "write":
        return Used(state="again", charge=charge, earlier=claim.turn != turn)
    if review := log.get(f"{work.key}/review/{work.attempt}"):
        return Used(state="again", charge=charge, earlier=not review.body["by_hook"])
    return Used(state="unknown", charge=charge, held=_held(work.key, work.attempt, claim))


def fence(log: SessionLog, work: UseTool) -> Used:
    body = {"digest": digest(work.tool, work.arguments), "tool": work.tool}
    if log.holds(work.at.turn):
        log.put(claim_key(work.key, work.attempt), "tool_fence", work.at.turn, body)
    if known := standing(log, work):
        return known
    log.require(work.at.turn)
    raise AssertionError("the fence was just written")


def claim(log: SessionLog, work: UseTool, effect: str, needs_approval: bool, by: JsonObject) -> Used | None:
    """Take the attempt for the caller and return None, or say why its body must not start."""
    turn, call = work.at.turn, digest(work.tool, work.arguments)
    log.require(turn)
    body = {
        "digest": call,
        "tool": work.tool,
        "arguments": work.arguments,
        "effect": effect,
        "echo": work.echo,
        "active_seconds": work.active_seconds,
        **by,
    }
    if effect == "write" and (waiting := _behind_unknown(log, work, body)):
        return waiting
    if needs_approval:
        approval = log.get(f"{work.key}/approval")
        if approval is None:
            held = Held(tool=work.tool, arguments=work.arguments, call_key=work.key, attempt=work.attempt)
            return Used(state="approval", held=held)
        if approval.body["digest"] != call:
            raise Halt(DIVERGED)
    if work.lacks:
        raise Halt(exhausted(work.lacks))
    key = claim_key(work.key, work.attempt)
    log.put(key, "tool_call", turn, body, scope=work.at.scope, charge=TOOL_CALL)
    if effect == "write":
        log.sql("INSERT INTO jingwei_open_calls VALUES (?, ?, ?)", log.session, work.key, work.attempt)
    if by.get("delegated"):
        said = Said(role="request", text=work.arguments["message"])
        log.put(f"{work.key}/request", "said", turn, {"said": said}, scope=work.key)
        return Used(state="delegated", charge=TOOL_CALL)
    return None


def finish(log: SessionLog, call: str, attempt: int, turn: str, text: str, is_json: bool) -> None:
    """Record what the body returned. A result is always kept, even if it comes too late to be used."""
    claimed = log.get(claim_key(call, attempt))
    assert claimed is not None or not log.exists
    if claimed is None:
        return
    first = put_result(log, call, claimed, turn, text, is_json)
    if claimed.body["effect"] != "write":
        return
    _settled(log, call, attempt)
    review, stored = log.get(f"{call}/review/{attempt}"), None if first else log.get(result_key(call))
    if review is None and (first or (stored and _same(log, stored, text))):
        return
    agrees = review and review.body["executed"] and stored and _same(log, stored, text)
    body = {"tool": claimed.body["tool"], "call_key": call, "attempt": attempt, "text": text}
    log.put(f"{call}/late/{attempt}", "tool_late" if agrees else "tool_conflict", turn, body)


def fail(log: SessionLog, work: UseTool, message: str, trace: str = "") -> None:
    body = {"tool": work.tool, "message": message, "traceback": trace}
    if log.get(f"{work.key}/review/{work.attempt}"):  # Too late to count, and not what the review said.
        late = body | {"call_key": work.key, "attempt": work.attempt, "text": message}
        log.put(f"{work.key}/late/{work.attempt}", "tool_conflict", work.at.turn, late)
        return
    log.put(result_key(work.key), "tool_failure", work.at.turn, body, scope=work.at.scope)
    _settled(log, work.key, work.attempt)


def review(
    log: SessionLog,
    held: Held,
    turn: str,
    result: tuple[str, bool] | None,
    by: str | None,
    *,
    by_hook: bool = False,
) -> None:
    """State that a call took effect, with this result, or (None) that it did not."""
    call, attempt = held.call_key, held.attempt
    claimed, arrived = log.get(claim_key(call, attempt)), log.get(result_key(call))
    assert claimed is not None
    if arrived and result is None:
        raise Refused(
            "conflict", f"Tool {held.tool!r} has since reported its outcome, so it did run. Use `continue`."
        )
    body = {"tool": held.tool, "executed": result is not None, "by": by, "by_hook": by_hook}
    log.put(f"{call}/review/{attempt}", "review", turn, body | {"result": result and result[0]})
    if result is not None:
        put_result(log, call, claimed, turn, *result)
    _settled(log, call, attempt)


def unknown_calls(log: SessionLog) -> Sequence[Held]:
    """`write` calls that were claimed and have no outcome. At most one of them is still running."""
    rows = log.sql("SELECT call, attempt FROM jingwei_open_calls WHERE session = ?", log.session)
    claims = ((call, attempt, log.get(claim_key(call, attempt))) for call, attempt in rows)
    return [_held(call, attempt, claimed) for call, attempt, claimed in claims if claimed]


def _behind_unknown(log: SessionLog, work: UseTool, body: JsonObject) -> Used | None:
    """No `write` runs while an earlier one's outcome is unknown."""
    turn, twin_key = work.at.turn, f"{work.key}/twin"
    for other in unknown_calls(log):
        if digest(other.tool, other.arguments) == body["digest"]:
            log.put(twin_key, "tool_held", turn, {"call_key": other.call_key})
        return Used(state="review", held=other)
    # This call repeats the one that held it up. If that one did run, its result serves for both.
    twin = log.get(twin_key)
    if twin and (result := log.get(result_key(twin.body["call_key"]))) and result.kind == "tool_result":
        stand_in = Record(0, "", "", turn, work.at.scope, 0, NOTHING, body)
        put_result(log, work.key, stand_in, turn, text_of(log, result), result.body["exchange"]["is_json"])
        return standing(log, work)
    return None


def _finished(log: SessionLog, work: UseTool, result: Record, charge: Usage) -> Used:
    if result.kind == "tool_failure":
        return Used(charge=charge, halt=stopped("tool_failed", result.body["message"]))
    exchange, given = result.body["exchange"], None
    if (exchange["name"], exchange["arguments"]) != (work.tool, work.arguments):
        raise Halt(DIVERGED)
    if work.wants_result:
        whole = exchange["size"] <= TEXT_LIMIT
        text = text_of(log, result) if whole else exchange["view"]
        value = json.loads(text) if whole and exchange["is_json"] else text
        given = ToolResult(value=value, whole=whole, reference=exchange["reference"])
    return Used(charge=charge, digest=result.body["digest"][:16], result=given)


def _held(call: str, attempt: int, claimed: Record) -> Held:
    return Held(
        tool=claimed.body["tool"], arguments=claimed.body["arguments"], call_key=call, attempt=attempt
    )


def _same(log: SessionLog, result: Record, text: str) -> bool:
    return result.kind == "tool_result" and text_of(log, result) == text


def _settled(log: SessionLog, call: str, attempt: int) -> None:
    statement = "DELETE FROM jingwei_open_calls WHERE session = ? AND call = ? AND attempt = ?"
    log.sql(statement, log.session, call, attempt)
