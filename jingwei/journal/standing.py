"""Where a Session stands, and what a client can change of that with no worker."""

from jingwei.core import keys, names
from jingwei.core import records as kinds
from jingwei.core.answers import Answer
from jingwei.core.errors import Refused
from jingwei.core.report import CANCELLED, RESUMABLE, TERMINATED, Ending, Pending, TurnReport
from jingwei.core.turn_states import ENDS_ANY_WAIT
from jingwei.core.work import Address, Open
from jingwei.journal import calls, closing, opening, outcomes
from jingwei.journal.log import SessionLog


def unknown_session(session: str) -> Refused:
    return Refused("unknown_session", f"There is no Session {session!r}. Use `list` to see those there are.")


def latest(log: SessionLog) -> TurnReport:
    """The latest Turn as it stands now, with any grants and notices that have come since it closed."""
    if not log.head.turn:
        raise unknown_session(log.session)
    if log.head.state == "running":  # A running call has no outcome yet, so that is not pointed out.
        notices = tuple(closing.notice_texts(log.tally.notices))
        changes = {"status": "running", "message": None, "notices": notices}
        return closing.report_so_far(log, CANCELLED).model_copy(update=changes)
    closed = log.read(keys.closed(log.head.turn), kinds.TurnClosed).data
    report = closed.report
    unknown = closing.unknown_notice(log, report.pending)
    lasting = tuple(notice for notice in report.notices if notice != closed.unknown_notice)
    notices = (unknown, *lasting) if unknown else lasting
    limits = report.limits
    if log.head.last > log.head.mark:
        notices += tuple(closing.notice_texts(log.scan_for(kinds.ToolConflict, log.head.mark)))
        limits += opening.granted_since(log)
    return report.model_copy(update={"notices": notices, "limits": limits})


def latest_if_any(log: SessionLog) -> TurnReport | None:
    return latest(log) if log.head.turn else None


def closed_report(log: SessionLog, turn: str) -> TurnReport | None:
    record = log.find(keys.closed(turn), kinds.TurnClosed)
    return record.data.report if record else None


def after_termination(log: SessionLog, turn: str) -> TurnReport:
    """The latest report, given that no run is left to close `turn`."""
    return closing.report_so_far(log, TERMINATED) if log.holds(turn) else latest(log)


def is_idle(log: SessionLog) -> bool:
    return log.head.state not in ("running", "waiting")


def turn_at(log: SessionLog, cursor: int | None) -> str:
    """The Turn that a watcher's cursor points into; with none, the latest."""
    if not log.head.turn:
        raise unknown_session(log.session)
    closed = None if cursor is None else next(log.scan_for(kinds.TurnClosed, cursor), None)
    return closed.turn if closed else log.head.turn


def answer_with_id(log: SessionLog, request_id: str | None) -> Answer | None:
    """The answer that the request with this ID gave, if it was one."""
    record = log.get(keys.request_id(request_id)) if request_id else None
    return log.read(keys.opened(record.turn), kinds.TurnOpened).data.answer if record else None


def was_answered(log: SessionLog, pending: Pending) -> bool:
    """False for a review that a cancel or an expiry has left open."""
    if pending.kind != "review":
        return True
    opened = log.find(keys.opened(names.next_turn(pending.turn_id)), kinds.TurnOpened)
    return (
        opened is not None and opened.data.answer is not None and opened.data.answer.kind not in ENDS_ANY_WAIT
    )


def has_expired(log: SessionLog, turn: str) -> bool:
    """Whether the wait that this Turn ended in ran out of time."""
    opened = log.find(keys.opened(names.next_turn(turn)), kinds.TurnOpened)
    return opened is not None and opened.data.answer is not None and opened.data.answer.kind == "expire"


def grant(log: SessionLog, granted: kinds.Grant, request_id: str) -> TurnReport:
    report, key = latest(log), keys.grant(request_id)
    if before := log.find(key, kinds.Grant):
        if before.data.amounts != granted.amounts:
            raise Refused("conflict", "That request ID was used for a different grant. Use a new ID.")
        return report
    if report.status == "running":
        raise Refused("busy", "A grant is made between Turns. Wait for the running one to end.")
    if report.status != "waiting" and not report.resumable:
        raise Refused("ended", "That Task has ended, and cannot go on. Start a new one.")
    log.put(key, report.turn_id, granted)
    return latest(log)


def resolve(log: SessionLog, answer: Answer, call_key: str | None) -> None:
    """Settle an unknown outcome that no Turn is waiting on."""
    held = calls.unknown_call(log)
    if held is None or call_key not in (None, held.call_key):
        raise Refused("stale", f"Session {log.session!r} has no call whose outcome is unknown.")
    claim_key = keys.claim(held.call_key, held.attempt)
    outcomes.review(log, claim_key, log.head.turn, opening.stated_result(answer), answer.by)


def request_cancel(log: SessionLog, by: str | None, run_id: str | None = None) -> bool:
    """From this commit on, no tool of the Session's Task starts. False if the journal knows of no such Task.

    With `run_id`, that also holds for the Turn which this run of the workflow has yet to open.
    """
    head, requested = log.head, kinds.CancelRequested(by=by)
    if is_idle(log):
        if run_id:
            log.put(keys.cancel(run_id), head.turn, requested)
        return False
    log.put(keys.cancel(names.task_of(head.turn)), head.turn, requested)
    if run_id:
        log.put(keys.cancel(run_id), head.turn, requested)
    head.cancelling = True
    log.touch()
    return True


def close_abandoned(log: SessionLog, turn: str, ending: Ending) -> None:
    """End a Turn that has no run left to do it. A cancel also ends a Task that could go on."""
    if log.head.turn != turn:
        return
    if ending == CANCELLED and (log.head.state == "waiting" or log.head.detail in RESUMABLE):
        at = Address(session=log.session, turn=names.next_turn(turn), agent=log.head.agent)
        limits = log.read(keys.opened(turn), kinds.TurnOpened).data.limits
        opening.open_turn(log, Open(at=at, cause=Answer(to=turn, kind="cancel")), opening.Allowance(limits))
    if log.head.state == "running":
        closing.close_turn(log, ending)
