"""Closing a Turn: its last reports, its settled ledger, and its one ending."""

from collections.abc import Iterable

from jingwei.core.actions import Said
from jingwei.core.budget import NOTHING, Usage, settle
from jingwei.core.data import JsonObject
from jingwei.core.lifecycle import report_of
from jingwei.core.report import Ending, Pending, TurnReport, stopped
from jingwei.core.work import Address, Frame, Inferred, Note, Outcome, Work
from jingwei.journal.calls import unknown_calls
from jingwei.journal.log import SessionLog, parse_charge
from jingwei.journal.results import result_key

LATE = "finished late, with a result that differs from its review"
TERMINATED = stopped("terminated", "The Turn's workflow ended before the Turn could close.")


def write_notes(log: SessionLog, work: Work[Outcome]) -> None:
    for note in work.notes:
        if log.holds(work.at.turn) or note.kind == "answer_refused":
            body = _expand_step(log, note) if note.kind == "step_v1" else note.body
            log.put(note.key, note.kind, work.at.turn, body, scope=work.at.scope, charge=note.charge)


def _expand_step(log: SessionLog, note: Note) -> JsonObject:
    """History carries only the keys. What they point to is filled in here."""
    request = log.read(note.body["request_key"])
    body = note.body | {"context": request["context"], "visible_tools": request["tools"]}
    if (call := note.body["call_key"]) and (result := log.get(result_key(call))):
        view = {name: result.body["exchange"][name] for name in ("size", "whole", "reference")}
        body |= {"result_key": result.key, "view": view}
    return body


def abandon_request(log: SessionLog, request_key: str) -> None:
    """A request with no response may have been served in full, so it costs its whole reservation."""
    request = log.get(request_key)
    assert request is not None
    lost = Inferred(halt=stopped("model_error", "The worker was lost during inference."), retry_after=0)
    log.put(
        request_key.replace("/request/", "/response/"),
        "model_response",
        request.turn,
        {"digest": request.body["digest"], "outcome": lost, "response": None},
        scope=request.scope,
        charge=settle(Usage(**request.body["reserved"]), None, None),
    )


def close_turn(
    log: SessionLog,
    ending: Ending,
    counted: Usage,
    frames: dict[str, Frame],
    asking: str = "",
    *,
    typed: bool = False,
) -> TurnReport:
    """Close the Session's running Turn. Spending is the larger of the workflow's count and ours."""
    turn = log.head.turn
    for key in _unanswered(log):
        abandon_request(log, key)
    if ending.status == "completed":
        said = Said(role="answer", text=ending.text or "", typed=typed or ending.output is not None)
        log.put(f"{turn}/answer", "said", turn, {"said": said})
    elif ending.pending and ending.pending.question:
        said = Said(role="question", text=ending.pending.question)
        log.put(f"{turn}/question", "said", turn, {"said": said}, scope=asking)

    report = report_so_far(log, ending, counted)
    log.put(f"{turn}/close", "turn_closed", turn, {"report": report, "frames": frames, "asking": asking})
    log.head.state = ending.status
    log.head.detail = ending.pending.kind if ending.pending else ending.stop_reason or ""
    if ending.stop_reason == "context_overflow":  # Its pin would overflow every later Turn too.
        log.head.pins = [seq for seq in log.head.pins if seq <= log.head.mark]
    log.head.mark = log.last
    log.save_head()
    return report


def report_so_far(log: SessionLog, ending: Ending, counted: Usage = NOTHING) -> TurnReport:
    turn = log.head.turn
    opened = log.read(f"{turn}/open")
    rows = log.sql(
        "SELECT charge, at FROM jingwei_records WHERE session = ? AND seq > ? AND turn = ? ORDER BY seq",
        *(log.session, log.head.mark, turn),
    )
    totals = dict(opened["spent"])
    for charge in (charge for charge, _ in rows if charge):
        for name, amount in vars(parse_charge(charge)).items():
            totals[name] += amount
    # A run that was terminated kept no time, and one that was reset began counting again.
    totals["active_seconds"] += round(rows[-1][1] - rows[0][1], 3)
    at = Address(session=log.session, turn=turn, agent=log.head.agent)
    report = report_of(at, ending, Usage(**totals).at_least(counted), Usage(**opened["ceiling"]))
    found = tuple(notices(log, ending.pending))
    return report.model_copy(update={"notices": found}) if found else report


def notices(log: SessionLog, pending: Pending | None) -> Iterable[str]:
    for held in unknown_calls(log):
        if pending is None or held.call_key != pending.call_key:
            yield (
                f"The outcome of {held.tool!r} ({held.call_key}) is unknown. "
                "No write tool runs in this Session until you `resolve` it."
            )
    for late in log.scan(log.head.mark, ("tool_conflict",)):
        yield (f"Tool {late.body['tool']!r} ({late.body['call_key']}) {LATE}. Check its effect.")


def _unanswered(log: SessionLog) -> list[str]:
    rows = log.sql(
        "SELECT key FROM jingwei_records "
        "WHERE session = ? AND seq > ? AND kind IN ('model_request', 'model_response')",
        *(log.session, log.head.mark),
    )
    keys = {key for (key,) in rows}
    return [key for key in keys if key.replace("/request/", "/response/") not in keys]
