"""What a client does on the journal alone. None of it needs a worker."""

from uuid import uuid4

from jingwei.core import names
from jingwei.core.answers import ENDS_WAIT, Answer
from jingwei.core.budget import NOTHING, Usage
from jingwei.core.errors import Refused
from jingwei.core.report import CANCELLED, Pending, TurnReport
from jingwei.core.work import Address, Open
from jingwei.journal import calls, closing, opening
from jingwei.journal.log import SessionLog
from jingwei.journal.upkeep import unknown_session


def latest(log: SessionLog) -> TurnReport:
    """The latest Turn as it stands now, with any grants and notices that have come since it closed."""
    if not log.head.turn:
        raise unknown_session(log.session)
    if log.head.state == "running":
        so_far = closing.report_so_far(log, CANCELLED)
        conflicts = so_far.notices[len(calls.unknown_calls(log)) :]  # a running call has no outcome yet
        return so_far.model_copy(update={"status": "running", "message": None, "notices": conflicts})
    report = TurnReport.model_validate(log.read(f"{log.head.turn}/close")["report"])
    past = (notice for notice in report.notices if closing.LATE in notice)
    notices = (*past, *closing.notices(log, report.pending))
    return report.model_copy(
        update={"notices": notices, "limits": report.limits + opening.granted_since(log)}
    )


def closed(log: SessionLog, turn: str) -> TurnReport | None:
    record = log.get(f"{turn}/close")
    return TurnReport.model_validate(record.body["report"]) if record else None


def grant(log: SessionLog, amounts: Usage, by: str, why: str, request_id: str) -> TurnReport:
    report, key = latest(log), f"grant/{request_id}"
    if before := log.get(key):
        if Usage(**before.body["amounts"]) != amounts:
            raise Refused("conflict", "That request ID was used for a different grant. Use a new ID.")
        return report
    if report.status == "running":
        raise Refused("busy", "A grant is made between Turns. Wait for the running one to end.")
    if report.status != "waiting" and report.stop_reason != "budget_exhausted":
        raise Refused("ended", "That Task has ended, and not for lack of budget. Start a new one.")
    log.put(key, "grant", report.turn_id, {"amounts": amounts, "by": by, "why": why})
    return latest(log)


def resolve(log: SessionLog, answer: Answer, call_key: str | None) -> None:
    """Settle an unknown outcome that no Turn is waiting on."""
    unknown = [held for held in calls.unknown_calls(log) if call_key in (None, held.call_key)]
    if not unknown:
        raise Refused("stale", f"Session {log.session!r} has no call whose outcome is unknown.")
    calls.review(log, unknown[0], log.head.turn, opening.stated_result(answer), answer.by)


def close_abandoned(log: SessionLog, turn: str) -> None:
    """End, as cancelled, a Task that has no run left to do it."""
    if log.head.turn != turn:
        return
    if log.head.state == "waiting":
        at = Address(session=log.session, turn=names.next_turn(turn), agent=log.head.agent)
        work = Open(at=at, cause=Answer(to=turn, kind="cancel"))
        opening.open_turn(log, work, opening.Terms(Usage(**log.read(f"{turn}/open")["limits"])))
    if log.head.state == "running":
        closing.close_turn(log, CANCELLED, NOTHING, {})


def new_id() -> str:
    return uuid4().hex[:12]


def is_idle(log: SessionLog) -> bool:
    return log.head.state not in ("running", "waiting")


def latest_if_any(log: SessionLog) -> TurnReport | None:
    return latest(log) if log.head.turn else None


def answered_by(request_id: str | None, log: SessionLog) -> str | None:
    """The Turn that the request with this ID answered, if it did."""
    record = log.get(opening.request_key(request_id)) if request_id else None
    answer = record and log.read(f"{record.turn}/open")["answer"]
    return str(answer["to"]) if answer else None


def latest_and_first(request_id: str | None, log: SessionLog) -> tuple[TurnReport, str | None]:
    if request_id is not None:
        names.check_name("A request ID", request_id)
    return latest(log), answered_by(request_id, log)


def was_answered(pending: Pending, log: SessionLog) -> bool:
    opened = log.get(f"{names.next_turn(pending.turn_id)}/open")
    return pending.kind != "review" or (opened is not None and opened.body["answer"]["kind"] not in ENDS_WAIT)


def after_termination(turn: str, log: SessionLog) -> TurnReport:
    return closing.report_so_far(log, closing.TERMINATED) if log.holds(turn) else latest(log)


def turn_at(cursor: int | None, log: SessionLog) -> tuple[str, str]:
    if not log.head.turn:
        raise unknown_session(log.session)
    closed = None if cursor is None else next(log.scan(cursor, ("turn_closed",)), None)
    return log.head.agent, closed.turn if closed else log.head.turn
