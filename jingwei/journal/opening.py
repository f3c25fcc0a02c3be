"""Opening a Turn: a compare-and-set on the Session's head, with the ledger taken from the journal."""

from dataclasses import dataclass, field

from jingwei.core import names
from jingwei.core.actions import Said
from jingwei.core.answers import ENDS_WAIT, Answer, Start, admit, stale
from jingwei.core.budget import NOTHING, Limits, Usage
from jingwei.core.data import JsonObject, digest, dumps
from jingwei.core.errors import Refused
from jingwei.core.report import CANCELLED, DIVERGED, SUPERSEDED, Ending, Halt, Pending, TurnReport, stopped
from jingwei.core.work import Frame, Held, Open, Opened
from jingwei.journal import calls
from jingwei.journal.closing import TERMINATED, close_turn
from jingwei.journal.log import Record, SessionLog

_RECORDED = ("spent", "ceiling", "granted", "frames", "verdict")


@dataclass(frozen=True)
class Terms:
    """What the host allows today."""

    task: Usage
    turn: Limits = field(default_factory=dict)
    hard: bool = False


def fingerprint(agent: str, cause: Start | Answer) -> str:
    return digest(agent, cause.model_dump(exclude_defaults=True))


def request_key(request_id: str) -> str:
    return f"request/{request_id}"


def turn_for_request(log: SessionLog, agent: str, cause: Start | Answer) -> str | None:
    """The Turn that this request opened before, if it has an ID and did."""
    record = log.get(request_key(cause.request_id)) if cause.request_id else None
    if record and record.body["digest"] != fingerprint(agent, cause):
        raise Refused("conflict", "That request ID was used for a different request. Use a new ID.")
    return record.turn if record else None


def open_turn(log: SessionLog, work: Open, terms: Terms) -> Opened:
    turn, cause = work.at.turn, work.cause
    turn_for_request(log, work.at.agent, cause)
    if recorded := log.get(f"{turn}/open"):
        return _again(log, work, recorded)

    body = _start(log, work, cause, terms) if isinstance(cause, Start) else _resume(log, work, cause, terms)
    ceiling = (body["limits"] + body["granted"]).capped(terms.turn, above=body["spent"])
    asked = fingerprint(work.at.agent, cause)
    body |= {"digest": asked, "agent": work.at.agent, "run_id": work.run_id, "started": work.started}
    body["ceiling"] = ceiling
    said = body.pop("said", None)
    log.put(f"{turn}/open", "turn_opened", turn, body)
    if said:
        log.put(f"{turn}/said", "said", turn, {"said": said[0]}, scope=said[1])
    if isinstance(cause, Start) and cause.pin:
        log.head.pins.append(log.last)
    if cause.request_id:
        log.put(request_key(cause.request_id), "request", turn, {"digest": asked})
    log.head.agent, log.head.turn, log.head.state, log.head.detail = work.at.agent, turn, "running", ""
    log.save_head()
    return Opened(**{name: body[name] for name in _RECORDED})


def _again(log: SessionLog, work: Open, recorded: Record) -> Opened:
    """This Turn was opened before: by a lost attempt, a run that was reset, or another answer."""
    turn, body = work.at.turn, recorded.body
    ours = body["digest"] == fingerprint(work.at.agent, work.cause)
    if not ours and not log.holds(turn):
        raise stale(work.cause) if isinstance(work.cause, Answer) else Halt(DIVERGED)
    if closed := log.get(f"{turn}/close"):
        if log.head.turn != turn:
            raise Halt(SUPERSEDED)
        return Opened(closed=closed.body["report"], adopted=isinstance(work.cause, Answer))
    return Opened(**{name: body[name] for name in _RECORDED}, since=recorded.at, adopted=not ours)


def _start(log: SessionLog, work: Open, start: Start, terms: Terms) -> JsonObject:
    if log.head.state == "running":
        # Temporal allows one open run for each Session, so one of these two is dead: the older.
        if log.read(f"{log.head.turn}/open")["started"] > work.started:
            raise Halt(SUPERSEDED)
        close_turn(log, TERMINATED, NOTHING, {})
    return {
        "answer": None,
        "values": start.values,
        "hard": terms.hard or start.hard,
        "limits": terms.task.capped(start.budget),
        "granted": NOTHING,
        "spent": NOTHING,
        "frames": {},
        "verdict": None,
        "said": (Said(role="request", text=start.message), ""),
    }


def _resume(log: SessionLog, work: Open, answer: Answer, terms: Terms) -> JsonObject:
    if log.head.turn != answer.to or log.head.state == "running" or log.head.agent != work.at.agent:
        raise stale(answer)
    opened, closed = log.read(f"{answer.to}/open"), log.read(f"{answer.to}/close")
    report = TurnReport.model_validate(closed["report"])
    ran_out = report.stop_reason == "budget_exhausted" and answer.kind == "continue"
    if not ran_out and not (report.pending and answer.kind in ENDS_WAIT):
        admit(report.pending, answer)

    frames = {scope: Frame(**frame) for scope, frame in closed["frames"].items()}
    body = {
        "answer": answer.model_dump(exclude={"result"}),
        "values": opened["values"],
        "hard": terms.hard or opened["hard"],
        "limits": Usage(**opened["limits"]).capped(vars(terms.task)),
        "granted": Usage(**opened["granted"]) + granted_since(log),
        "spent": report.usage,
        "frames": frames,
        "verdict": _apply(log, work.at.turn, report.pending, answer) if report.pending else None,
    }
    if answer.kind == "reply":
        scope, task = closed["asking"], names.task_of(answer.to)
        frames[scope] = frames[scope].model_copy(update={"reply": answer.text})
        body["said"] = Said(role="reply", text=answer.text or "", reply_to=answer.to, task_id=task), scope
    return body


def _apply(log: SessionLog, turn: str, pending: Pending, answer: Answer) -> Ending | None:
    """Record what the answer decides, and return the ending if it ends the Task."""
    if answer.kind == "cancel":
        return CANCELLED
    if answer.kind == "expire":
        return stopped("expired", f"Nobody answered the {pending.kind} in time. Start a new Task.")
    if pending.kind == "approval":
        approved = answer.kind == "approve"
        body = {"tool": pending.tool, "digest": digest(pending.tool, pending.arguments), "by": answer.by}
        key = f"{pending.call_key}/{'approval' if approved else 'denial'}"
        log.put(key, "approval", turn, body | {"approved": approved, "remark": answer.text})
        if not approved:
            return stopped("denied", f"The call to {pending.tool!r} was denied, and did not run.")
    if pending.kind == "review":
        held = Held(**pending.model_dump(include=set(Held.model_fields)))
        if answer.kind != "continue":
            calls.review(log, held, turn, stated_result(answer), answer.by)
        elif held in calls.unknown_calls(log):
            raise Refused("wrong_kind", f"The outcome of {held.tool!r} is still unknown. {pending.advice}")
    return None


def stated_result(answer: Answer) -> tuple[str, bool] | None:
    if answer.kind != "executed":
        return None
    return (answer.result, False) if isinstance(answer.result, str) else (dumps(answer.result), True)


def granted_since(log: SessionLog) -> Usage:
    """Grants made since the last Turn closed."""
    return sum((Usage(**grant.body["amounts"]) for grant in log.scan(log.head.mark, ("grant",))), NOTHING)
