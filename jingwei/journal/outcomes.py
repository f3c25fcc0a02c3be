"""Recording how a claimed attempt ended: by the word of its holder, or of a reviewer."""

from jingwei.core import keys
from jingwei.core import records as kinds
from jingwei.core.errors import Refused
from jingwei.core.records import Record, is_a
from jingwei.journal import indexes
from jingwei.journal.log import SessionLog
from jingwei.journal.results import Returned, put_result, text_of

AttemptEnding = Returned | kinds.ToolFailure | kinds.ToolExit
"""What the holder of a claim can have to report."""


def record(log: SessionLog, claim_key: str, turn: str, ending: AttemptEnding) -> None:
    """An outcome is always kept, even if it comes too late to be used."""
    claim, place = log.read(claim_key, kinds.ToolCall), keys.place_of(claim_key)
    call, attempt = place.operation, place.attempt or 1
    if isinstance(ending, kinds.ToolExit):
        log.put(keys.body_exit(call, attempt), turn, ending, scope=claim.scope)
        if not ending.started:
            _settle(log, claim_key)
        return

    review = log.find(keys.review(call, attempt), kinds.Review)
    if isinstance(ending, Returned):
        text, is_first = ending.text, _put_returned(log, claim, turn, ending)
    else:  # A failure after its review must not end a call that may have been allowed to run again.
        text = ending.message
        is_first = review is None and log.put(keys.outcome(call), turn, ending, scope=claim.scope)
    _settle(log, claim_key)
    if claim.data.effect != "write" or (is_first and review is None):
        return

    is_what_is_stored = not is_first and _is_stored(log, call, ending)
    if review is None and is_what_is_stored:  # This same transaction, run again.
        return
    had_no_effect = isinstance(ending, kinds.ToolFailure) and ending.cause == "tool_error"
    agrees = review is not None and (is_what_is_stored if review.data.executed else had_no_effect)
    late = kinds.ToolLate if agrees else kinds.ToolConflict
    body = late(tool=claim.data.tool, call_key=call, attempt=attempt, text=text)
    log.put(keys.late_result(call, attempt), turn, body)


def review(
    log: SessionLog,
    claim_key: str,
    turn: str,
    result: Returned | None,
    by: str | None,
    *,
    by_hook: bool = False,
) -> None:
    """State that a call took effect, with this result, or (None) that it did not."""
    claim, place = log.read(claim_key, kinds.ToolCall), keys.place_of(claim_key)
    tool = claim.data.tool
    if result is None and log.has(keys.outcome(place.operation)):
        raise Refused(
            "conflict", f"Tool {tool!r} has since reported its outcome, so it did run. Use `continue`."
        )
    body = kinds.Review(
        tool=tool, executed=result is not None, result=result.text if result else None, by=by, by_hook=by_hook
    )
    log.put(keys.review(place.operation, place.attempt or 1), turn, body)
    if result is not None:
        _put_returned(log, claim, turn, result)
    _settle(log, claim_key)


def _put_returned(log: SessionLog, claim: Record[kinds.ToolCall], turn: str, returned: Returned) -> bool:
    return put_result(
        log,
        keys.place_of(claim.key).operation,
        turn,
        returned,
        tool=claim.data.tool,
        arguments=claim.data.arguments,
        scope=claim.scope,
        active_seconds=claim.data.active_seconds,
    )


def _is_stored(log: SessionLog, call: str, ending: Returned | kinds.ToolFailure) -> bool:
    stored = log.get(keys.outcome(call))
    if isinstance(ending, Returned):
        return is_a(stored, kinds.ToolResult) and text_of(log, stored) == ending.text
    return stored is not None and stored.data == ending


def _settle(log: SessionLog, claim_key: str) -> None:
    if log.head.open_claim == claim_key:
        log.head.open_claim = None
        if log.head.state != "running":
            indexes.refresh_inbox(log)
