"""What a watcher sees of a Turn: the journal's records, in a form that is stable and small."""

from typing import Any, Literal

from pydantic import Field

from jingwei.core import keys
from jingwei.core import records as kinds
from jingwei.core.actions import AskUser, CallTool, CallTools, Final
from jingwei.core.data import Frozen, Json
from jingwei.core.protocol import accounts
from jingwei.core.records import Record
from jingwei.core.report import TurnReport

WATCHED = tuple(
    body.kind
    for body in (
        *(kinds.TurnOpened, kinds.ModelRequest, kinds.Streamed, kinds.ModelResponse, kinds.CorrectionReport),
        *(kinds.CompletionChecked, kinds.Approval, kinds.ToolCall, kinds.ToolResult, kinds.ToolFailure),
        *(kinds.ToolSkipped, kinds.AgentEvent, kinds.TurnClosed),
    )
)


class Event(Frozen):
    cursor: int
    """Pass it to `watch` as `after` to pick up from here."""
    kind: Literal[
        "opened",
        "step",
        "reasoning",
        "delta",
        "abandoned",
        "correction",
        "tool_call",
        "tool_result",
        "tool_failed",
        "tool_denied",
        "tool_skipped",
        "event",
        "ended",
    ]
    """`abandoned` withdraws the deltas of its `step` and `attempt`: they are no part of any answer."""
    turn_id: str
    step: str | None = None
    """A sub-agent's steps have a dot in them, and a step's further calls a plus."""
    attempt: int | None = None
    call_key: str | None = None
    name: str | None = None
    """The tool, the category of a correction, or the name of a custom agent's event."""
    text: str | None = Field(default=None, repr=False)
    data: Json = Field(default=None, repr=False)
    report: TurnReport | None = None


def event_of(record: Record) -> Event | None:
    data, key = record.data, record.key
    if isinstance(data, kinds.TurnOpened):
        return Event(cursor=record.seq, turn_id=record.turn, kind="opened", name=data.agent)
    if isinstance(data, kinds.TurnClosed):
        return Event(cursor=record.seq, turn_id=record.turn, kind="ended", report=data.report)
    details = _details(data)
    if details is None:
        return None
    if isinstance(data, kinds.CompletionChecked) and data.request_key:
        key = data.request_key  # It is that request's text which is withdrawn.
    place = keys.place_of(key)
    call_key = place.operation if details["kind"].startswith("tool_") else None
    step = keys.step_of(place.operation)
    return Event(
        cursor=record.seq, turn_id=record.turn, step=step, attempt=place.attempt, call_key=call_key, **details
    )


def _details(data: kinds.Body) -> dict[str, Any] | None:
    match data:
        case kinds.ModelRequest():
            return {"kind": "step", "name": data.agent}
        case kinds.Streamed():
            return {"kind": "reasoning" if data.reasoning else "delta", "text": data.text}
        case kinds.ModelResponse(outcome=outcome):
            is_call = isinstance(outcome.decision, CallTool | CallTools)
            if isinstance(outcome.decision, Final | AskUser) or (is_call and not data.shown):
                return None
            return {"kind": "abandoned", "text": outcome.halt.message if outcome.halt else None}
        case kinds.CompletionChecked() if data.outcome.try_again is not None:
            return {"kind": "abandoned"}
        case kinds.CorrectionReport():
            return {"kind": "correction", "name": data.category, "text": data.detail}
        case kinds.Approval(approved=False):
            return {"kind": "tool_denied", "name": data.tool, "text": data.remark, "data": data.arguments}
        case kinds.ToolCall():
            return {"kind": "tool_call", "name": data.tool, "data": data.arguments}
        case kinds.ToolResult():
            return {"kind": "tool_result", "name": data.exchange.name, "text": data.exchange.view}
        case kinds.ToolFailure():
            return {"kind": "tool_failed", "name": data.tool, "text": data.message}
        case kinds.ToolSkipped(cause="repeat"):
            return {
                "kind": "tool_skipped",
                "name": data.tool,
                "text": accounts.REPEAT,
                "data": data.arguments,
            }
        case kinds.ToolSkipped():
            return {"kind": "tool_denied", "name": data.tool, "text": data.message, "data": data.arguments}
        case kinds.AgentEvent():
            return {"kind": "event", "name": data.name, "data": data.data}
    return None
