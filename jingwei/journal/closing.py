"""Closing a Turn: its last records, its settled spending, and its one ending."""

from collections.abc import Iterable, Iterator

from jingwei.core import keys, names
from jingwei.core import records as kinds
from jingwei.core.budget import Usage
from jingwei.core.messages import Said
from jingwei.core.plans import Frame
from jingwei.core.records import Record, is_a
from jingwei.core.report import CANCELLED, Ending, Pending, TurnReport, report_of, stopped
from jingwei.journal import calls, indexes
from jingwei.journal.log import SessionLog

_WORKER_LOST = kinds.ModelOutcome(
    halt=stopped("model_error", "The worker was lost during inference."), retry_after=0
)


def abandon_request(log: SessionLog, request_key: str) -> None:
    """A request with no response may have been served in full, so it costs its whole reservation."""
    request = log.read(request_key, kinds.ModelRequest)
    log.put(
        keys.response_to(request_key),
        request.turn,
        kinds.ModelResponse(digest=request.data.digest, outcome=_WORKER_LOST),
        scope=request.scope,
        charge=Usage(**vars(request.data.reserved), unknown_usage=1),
        model=request.model,
    )


def close_turn(
    log: SessionLog,
    ending: Ending,
    *,
    active_seconds: float = 0,
    frames: dict[str, Frame] | None = None,
    asking: str = "",
    typed: bool = False,
) -> TurnReport:
    """Close the Session's running Turn. `active_seconds` is the Task's, as its workflow has counted them."""
    head, turn = log.head, log.head.turn
    if ending.status == "cancelled" or (head.cancelling and ending.status != "completed"):
        ending, frames = _cancelled(log), {}
    elapsed = _elapsed(log)  # before the records below, which may be written long after the Turn died
    for key in log.tally.unanswered:
        abandon_request(log, key)
    if ending.status == "completed":
        said = Said(role="answer", text=ending.text or "", typed=typed or ending.output is not None)
        log.put(keys.answer(turn), turn, kinds.Spoke(said=said))
    elif ending.pending and ending.pending.question:
        said = Said(role="question", text=ending.pending.question)
        log.put(keys.question(turn), turn, kinds.Spoke(said=said), scope=asking)

    tally, unknown = log.tally, unknown_notice(log, ending.pending)
    opened = log.read(keys.opened(turn), kinds.TurnOpened).data
    usage = tally.spent.at_time(max(active_seconds, elapsed))
    notices = (*filter(None, [unknown]), *notice_texts(tally.notices))
    report = report_of(
        log.session, turn, head.agent, ending, usage=usage, limits=opened.ceiling, notices=notices
    )
    closed = kinds.TurnClosed(report=report, frames=frames or {}, asking=asking, unknown_notice=unknown)
    log.put(keys.closed(turn), turn, closed)

    head.state = ending.status
    head.detail = ending.pending.kind if ending.pending else ending.stop_reason or ""
    if ending.stop_reason == "context_overflow":  # Left pinned, its message would overflow every later Turn.
        head.pins = tuple(seq for seq in head.pins if seq <= head.mark)
    head.mark = head.last
    if ending.status == "completed" and not head.open_claim:  # That write may yet turn out to have run.
        head.settled = head.last
    log.touch()
    own_seconds = usage.active_seconds - opened.spent.active_seconds
    indexes.add_spending(log, report, tally.by_model, own_seconds, head.updated)
    indexes.enter_inbox(log, report, head.updated)
    return report


def report_so_far(log: SessionLog, ending: Ending) -> TurnReport:
    """The report that the running Turn would get if it were closed now."""
    tally, turn = log.tally, log.head.turn
    limits = log.read(keys.opened(turn), kinds.TurnOpened).data.ceiling
    notices = (*filter(None, [unknown_notice(log, None)]), *notice_texts(tally.notices))
    usage = tally.spent.at_time(_elapsed(log))
    return report_of(log.session, turn, log.head.agent, ending, usage=usage, limits=limits, notices=notices)


def unknown_notice(log: SessionLog, pending: Pending | None) -> str | None:
    held = calls.unknown_call(log)
    if held is None or (pending and pending.call_key == held.call_key):
        return None
    return (
        f"The outcome of {held.tool!r} ({held.call_key}) is unknown. "
        "No write tool runs in this Session until you `resolve` it."
    )


def notice_texts(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        if is_a(record, kinds.Notice):
            yield record.data.text
        elif is_a(record, kinds.ToolConflict):
            yield (
                f"Tool {record.data.tool!r} ({record.data.call_key}) finished late, "
                "with a result that differs "
                "from its review. Check its effect."
            )


def _elapsed(log: SessionLog) -> float:
    """The Task's active time by its records. A run that was terminated or reset has lost its own count."""
    opened = log.read(keys.opened(log.head.turn), kinds.TurnOpened)
    return round(opened.data.spent.active_seconds + max(log.tally.last_at - opened.at, 0), 3)


def _cancelled(log: SessionLog) -> Ending:
    """A cancel undoes nothing, so its report names the Task's writes."""
    first_turn = names.first_turn(names.task_of(log.head.turn))
    claims = log.scan_for(kinds.ToolCall, log.read(keys.opened(first_turn), kinds.TurnOpened).seq)
    ran = {
        f"{claim.data.tool!r} (step {keys.step_of(keys.place_of(claim.key).operation)})": None
        for claim in list(claims)
        if claim.data.effect != "read_only" and calls.may_have_taken_effect(log, claim.key)
    }
    if not ran:
        return CANCELLED
    return CANCELLED.model_copy(
        update={"message": f"{CANCELLED.message} These had already run: {', '.join(ran)}."}
    )
