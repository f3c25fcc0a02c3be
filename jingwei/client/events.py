"""What a watcher sees of a Turn: the journal's records, in a form that is stable and small."""

from typing import Literal

from pydantic import Field

from jingwei.core.data import Frozen, Json
from jingwei.core.report import TurnReport
from jingwei.journal.log import Record

WATCHED = (
    *("turn_opened", "model_request", "delta", "model_response", "correction_v1"),
    *("tool_call", "tool_result", "tool_failure", "event", "turn_closed"),
)


class Event(Frozen):
    cursor: int
    """Pass it to `watch` as `after` to pick up from here."""
    kind: Literal[
        "opened",
        "step",
        "delta",
        "abandoned",
        "correction",
        "tool_call",
        "tool_result",
        "tool_failed",
        "event",
        "ended",
    ]
    """`abandoned` withdraws the deltas of its `step` and `attempt`: they are no part of any answer."""
    turn_id: str
    step: str | None = None
    """A sub-agent's steps have a dot in them."""
    attempt: int | None = None
    name: str | None = None
    """The tool, the category of a correction, or the name of a custom agent's event."""
    text: str | None = Field(default=None, repr=False)
    data: Json = Field(default=None, repr=False)
    report: TurnReport | None = None


def event_of(record: Record) -> Event | None:
    body = record.body
    _, step, _, attempt, *_ = [*record.key.split("/"), "", "", ""]
    at = {"cursor": record.seq, "turn_id": record.turn}
    if record.kind not in ("turn_opened", "turn_closed"):
        at |= {"step": step, "attempt": int(attempt) if attempt else None}
    details: dict[str, Json]
    match record.kind:
        case "turn_opened":
            details = {"kind": "opened", "name": body["agent"]}
        case "model_request":
            details = {"kind": "step", "name": body["agent"]}
        case "delta":
            details = {"kind": "delta", "text": body["text"]}
        case "model_response":
            halt, decision = body["outcome"]["halt"], body["outcome"]["decision"]
            if decision and decision["action"] in ("final", "ask_user"):
                return None
            if decision and decision["action"] == "call_tool" and not body.get("shown"):
                return None
            details = {"kind": "abandoned", "text": halt and halt["message"]}
        case "correction_v1":
            details = {"kind": "correction", "name": body["category"], "text": body["detail"]}
        case "tool_call":
            details = {"kind": "tool_call", "name": body["tool"], "data": body["arguments"]}
        case "tool_result":
            details = {
                "kind": "tool_result",
                "name": body["exchange"]["name"],
                "text": body["exchange"]["view"],
            }
        case "tool_failure":
            details = {"kind": "tool_failed", "name": body["tool"], "text": body["message"]}
        case "event":
            details = {"kind": "event", "name": body["name"], "data": body["data"]}
        case _:
            details = {"kind": "ended", "report": body["report"]}
    return Event.model_validate(at | details)
