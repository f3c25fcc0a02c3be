"""Opening a Turn: a compare-and-set on the Session's head, with the Task's spending from the journal."""

from dataclasses import dataclass, field
from typing import Any

from jingwei.core import keys, names
from jingwei.core import records as kinds
from jingwei.core.answers import Answer, Start
from jingwei.core.budget import NOTHING, RESOURCES, Limits, Usage
from jingwei.core.data import JsonObject, digest, dumps
from jingwei.core.errors import Refused, SessionWaiting
from jingwei.core.messages import Said
from jingwei.core.plans import Frame
from jingwei.core.records import Record
from jingwei.core.report import (
    CANCELLED,
    DIVERGED,
    JOURNAL_BEHIND,
    SUPERSEDED,
    TERMINATED,
    Ending,
    Halt,
    Pending,
    stopped,
)
from jingwei.core.turn_states import ENDS_ANY_WAIT, admit, stale
from jingwei.core.work import Open, Opened
from jingwei.journal import calls, indexes, outcomes
from jingwei.journal.closing import close_turn
from jingwei.journal.log import SessionLog
from jingwei.journal.results import Returned


@dataclass(frozen=True)
class Allowance:
    """What the host allows today."""

    task: Usage
    turn: Limits = field(default_factory=dict)
    hard: bool = False


def fingerprint(agent: str, cause: Start | Answer) -> str:
    return digest(agent, cause.model_dump(exclude_defaults=True))


def turn_for_request(log: SessionLog, agent: str, cause: Start | Answer) -> str | None:
    """The Turn that this request opened before, if it has an ID and did."""
    record = log.find(keys.request_id(cause.request_id), kinds.RequestSeen) if cause.request_id else None
    if record and record.data.digest != fingerprint(agent, cause):
        raise Refused("conflict", "That request ID was used for a different request. Use a new ID.")
    return record.turn if record else None


def check_may_start(log: SessionLog, start: Start) -> None:
    head = log.head
    if head.turn and not start.labels.items() <= head.labels.items():
        raise Refused("labels", f"Session {log.session!r} was made with other labels, which cannot change.")
    if head.state == "waiting":  # Even with no run in Temporal, the Task still waits.
        pending = log.read(keys.closed(head.turn), kinds.TurnClosed).data.report.pending
        assert pending is not None
        raise SessionWaiting(pending)


def open_turn(log: SessionLog, work: Open, allowance: Allowance, edit: JsonObject | None = None) -> Opened:
    """`edit` is what an approval with `arguments` covers: those, with any defaults that it may rely on."""
    turn, cause, head = work.at.turn, work.cause, log.head
    turn_for_request(log, work.at.agent, cause)
    if recorded := log.find(keys.opened(turn), kinds.TurnOpened):
        return _open_again(log, work, recorded)
    if work.only_if_open:
        raise Refused("not_open", "The Turn was not opened.")
    if work.parked_after and not log.has(keys.closed(work.parked_after)):
        raise Refused("journal_behind", JOURNAL_BEHIND.message or "")

    was_waiting = head.state == "waiting"
    if isinstance(cause, Start):
        opened = _begin_task(log, work, cause, allowance)
    else:
        opened = _continue_task(log, work, cause, allowance, edit)
    if cause.request_id and not opened.too_late:
        log.put(keys.request_id(cause.request_id), turn, kinds.RequestSeen(digest=opened.digest))
    if not was_waiting and log.has(keys.cancel(work.run_id)):  # It came before the journal knew of this run.
        head.cancelling = True
    if head.last > len(log.written):
        indexes.leave_inbox(log)
    log.touch()
    return _outcome(opened)


def stated_result(answer: Answer) -> Returned | None:
    if answer.kind != "executed":
        return None
    if isinstance(answer.result, str):
        return Returned(answer.result, is_json=False)
    return Returned(dumps(answer.result), is_json=True)


def granted_since(log: SessionLog) -> Usage:
    """Grants made since the last Turn closed."""
    return sum((grant.data.amounts for grant in log.scan_for(kinds.Grant, log.head.mark)), NOTHING)


def has_expired(pending: Pending, now: float) -> bool:
    return pending.expires_at is not None and pending.expires_at <= now


def _outcome(opened: kinds.TurnOpened, **more: Any) -> Opened:
    if opened.too_late and opened.verdict:
        reason = opened.verdict.stop_reason or "cancelled"
        more["opened_otherwise"] = reason, f"The answer came too late. {opened.verdict.message}"
    return Opened(
        ceiling=opened.ceiling,
        granted=opened.granted,
        earlier_seconds=opened.spent.active_seconds,
        frames=opened.frames,
        after=opened.after,
        verdict=opened.verdict,
        **more,
    )


def _open_again(log: SessionLog, work: Open, recorded: Record[kinds.TurnOpened]) -> Opened:
    """This Turn was opened before: by a lost attempt, a run that was reset, or another answer."""
    turn, cause = work.at.turn, work.cause
    beaten = ("stale", str(stale(cause))) if isinstance(cause, Answer) else None
    is_same_cause = recorded.data.digest == fingerprint(work.at.agent, cause)
    if not is_same_cause and not log.holds(turn):
        raise stale(cause) if isinstance(cause, Answer) else Halt(DIVERGED)
    if closed := log.find(keys.closed(turn), kinds.TurnClosed):
        if log.head.turn != turn:
            raise Halt(SUPERSEDED)
        return Opened(closed=closed.data.report, opened_otherwise=beaten)
    return _outcome(recorded.data, since=recorded.at, opened_otherwise=None if is_same_cause else beaten)


def _begin_task(log: SessionLog, work: Open, start: Start, allowance: Allowance) -> kinds.TurnOpened:
    head, turn = log.head, work.at.turn
    check_may_start(log, start)
    for image in start.images:
        if not log.has(keys.image(image.digest)):
            raise Refused("invalid", "An attachment is not in the journal. Send it with Jingwei's client.")
    if head.state == "running":
        # Temporal allows one open run for each Session, so one of these two is dead: the older.
        if log.read(keys.opened(head.turn), kinds.TurnOpened).data.started > work.started:
            raise Halt(SUPERSEDED)
        close_turn(log, TERMINATED)
    if not head.turn:
        indexes.add_labels(log, start.labels)

    limits = allowance.task.capped(start.budget)
    opened = _put_opened(
        log, work, allowance, limits=limits, values=start.values, hard=allowance.hard or start.hard
    )
    head.cancelling = False
    said = Said(role="request", text=start.message, images=start.images)
    log.put(keys.user_message(turn), turn, kinds.Spoke(said=said))
    if start.pin:
        head.pins += (head.last,)
    return opened


def _continue_task(
    log: SessionLog, work: Open, answer: Answer, allowance: Allowance, edit: JsonObject | None
) -> kinds.TurnOpened:
    head, turn, task = log.head, work.at.turn, names.task_of(answer.to)
    if head.turn != answer.to or head.state == "running" or head.agent != work.at.agent:
        raise stale(answer)
    before = log.read(keys.opened(answer.to), kinds.TurnOpened).data
    closed = log.read(keys.closed(answer.to), kinds.TurnClosed).data
    pending, too_late = closed.report.pending, False
    if not ((pending or closed.report.resumable) and answer.kind in ENDS_ANY_WAIT):
        admit(closed.report, answer)
        if head.cancelling or (pending and has_expired(pending, work.now)):
            answer, too_late = Answer(to=answer.to, kind="cancel" if head.cancelling else "expire"), True

    frames = dict(closed.frames or before.frames)
    if "" not in frames:  # The Task's first Turn died, and is retraced from its message.
        request = log.read(keys.user_message(names.first_turn(task)), kinds.Spoke).data.said
        frames[""] = Frame(message=request.text)
    if answer.kind == "reply":
        frames[closed.asking] = frames[closed.asking].model_copy(update={"reply": answer.text})
    granted = before.granted + granted_since(log)
    opened = _put_opened(
        log,
        work,
        allowance,
        limits=before.limits.capped({name: getattr(allowance.task, name) for name in RESOURCES}),
        granted=granted,
        spent=closed.report.usage,
        answer=answer.model_copy(update={"result": None}),
        values=before.values,
        hard=allowance.hard or before.hard,
        frames=frames,
        after=closed.report.stop_reason,
        verdict=_verdict(pending, answer),
        too_late=too_late,
    )
    if pending:
        _record_decision(log, turn, pending, answer, edit)
    if answer.kind == "reply":
        said = Said(role="reply", text=answer.text or "", reply_to=answer.to, task_id=task)
        log.put(keys.user_message(turn), turn, kinds.Spoke(said=said), scope=closed.asking)
    return opened


def _put_opened(
    log: SessionLog,
    work: Open,
    allowance: Allowance,
    *,
    limits: Usage,
    granted: Usage = NOTHING,
    spent: Usage = NOTHING,
    **details: Any,
) -> kinds.TurnOpened:
    opened = kinds.TurnOpened(
        agent=work.at.agent,
        digest=fingerprint(work.at.agent, work.cause),
        run_id=work.run_id,
        started=work.started,
        limits=limits,
        granted=granted,
        spent=spent,
        ceiling=(limits + granted).capped(allowance.turn, above=spent),
        **details,
    )
    log.put(keys.opened(work.at.turn), work.at.turn, opened)
    log.head.agent, log.head.turn, log.head.state, log.head.detail = (
        work.at.agent,
        work.at.turn,
        "running",
        "",
    )
    return opened


def _verdict(pending: Pending | None, answer: Answer) -> Ending | None:
    """The ending, if the answer itself ends the Task."""
    if answer.kind == "cancel":
        return CANCELLED
    if pending and answer.kind == "expire":
        return stopped("expired", f"Nobody answered the {pending.kind} in time. Start a new Task.")
    if pending and answer.kind == "deny" and not answer.go_on:
        return calls.denied(pending.tool)
    return None


def _record_decision(
    log: SessionLog, turn: str, pending: Pending, answer: Answer, edit: JsonObject | None
) -> None:
    claim_key = keys.claim(pending.call_key or "", pending.attempt or 1)
    match answer.kind:
        case "approve" | "deny":
            _record_approval(log, turn, pending, answer, edit)
        case "executed" | "not_executed":
            outcomes.review(log, claim_key, turn, stated_result(answer), answer.by)
        case "continue" if pending.kind == "review" and log.head.open_claim == claim_key:
            raise Refused("wrong_kind", f"The outcome of {pending.tool!r} is still unknown. {pending.advice}")


def _record_approval(
    log: SessionLog, turn: str, pending: Pending, answer: Answer, edit: JsonObject | None
) -> None:
    call, approved = pending.call_key or "", answer.kind == "approve"
    earlier = calls.approvals_of(log, call)
    covered = pending.arguments if edit is None else edit
    is_edited = digest(covered) != digest(pending.arguments)
    approval = kinds.Approval(
        tool=pending.tool or "",
        approved=approved,
        digest=digest(pending.tool, covered),
        arguments=covered,
        edited=is_edited or any(before.edited for before in earlier),
        repeat=pending.repeat,
        go_on=answer.go_on,
        by=answer.by,
        remark=answer.text,
    )
    log.put(keys.approval(call, len(earlier) + 1) if approved else keys.denial(call), turn, approval)
