"""The conversation: a pure projection of the journal. Give it records in order, and read its Tasks.

A call appears once, where it was made, and later records only change what is said to have become of it.
So a review or a late result never shows a payment a second time.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from jingwei.core import keys, names
from jingwei.core import records as kinds
from jingwei.core.actions import CallTool, CallTools
from jingwei.core.messages import Call, CallEnd, Entry, Exchange, Speech, Step
from jingwei.core.protocol import accounts
from jingwei.core.records import Record, is_a
from jingwei.core.report import TurnReport

SHOWN_KINDS = (
    *(kinds.Spoke, kinds.ModelResponse, kinds.TurnClosed, kinds.Approval, kinds.Review),
    *(kinds.ToolCall, kinds.ToolExit, kinds.ToolResult, kinds.ToolFailure, kinds.ToolSkipped),
)
_TELL_OF_AN_EFFECT = (kinds.ToolCall, kinds.ToolExit, kinds.ToolResult, kinds.ToolFailure, kinds.Review)


@dataclass
class TaskPart:
    """A request, and all that followed from it."""

    task_id: str
    entries: list[Entry] = field(default_factory=list)
    last_closed: Record[kinds.TurnClosed] | None = None

    @property
    def start(self) -> int:
        return self.entries[0].seq

    @property
    def report(self) -> TurnReport | None:
        return self.last_closed.data.report if self.last_closed else None


class Conversation:
    """`scope` is the call that a sub-agent answers, or empty. `on_change` hears of a step that changes."""

    def __init__(self, scope: str = "", on_change: Callable[[Step], None] = lambda step: None) -> None:
        self.tasks: list[TaskPart] = []
        self._scope, self._on_change = scope, on_change
        self._calls: dict[str, tuple[Step, Call]] = {}
        self._effects: set[str] = set()
        self._last_response: Record[kinds.ModelResponse] | None = None

    def add(self, record: Record) -> None:
        if is_a(record, kinds.Approval):  # A person's word has no scope, so its call is found by key.
            self._add_decision(record)
        elif is_a(record, kinds.Review):
            if not record.data.executed:  # Otherwise the stated result follows.
                self._end(record, "not_run", accounts.FOUND_NOT_EXECUTED)
                self._add_effect_within(record)
        elif record.scope != self._scope:
            self._add_effect_within(record)
        elif is_a(record, kinds.Spoke):
            self._add_speech(record)
        elif not self.tasks:
            return
        elif is_a(record, kinds.ModelResponse):
            self._add_response(record)
        elif is_a(record, kinds.TurnClosed):
            self.tasks[-1].last_closed = record
        else:
            self._add_progress(record)

    def drop_before(self, start: int) -> list[TaskPart]:
        dropped = [task for task in self.tasks if task.start < start]
        del self.tasks[: len(dropped)]
        self._calls = {key: found for key, found in self._calls.items() if found[0].seq >= start}
        self._effects &= self._calls.keys()
        return dropped

    def _add_speech(self, record: Record[kinds.Spoke]) -> None:
        speech = Speech(seq=record.seq, at=record.at, turn=record.turn, said=record.data.said)
        if speech.said.role == "request":
            self.tasks.append(TaskPart(names.task_of(record.turn)))
        elif speech.said.role != "reply" and self._last_response:
            speech.response, speech.model = self._last_response.data.response, self._last_response.model
        self._last_response = None
        if self.tasks:
            self.tasks[-1].entries.append(speech)

    def _add_response(self, record: Record[kinds.ModelResponse]) -> None:
        decision = record.data.outcome.decision
        if not isinstance(decision, CallTool | CallTools):
            self._last_response = record
            return
        operation = keys.place_of(record.key).operation
        made = decision.calls if isinstance(decision, CallTools) else (decision,)
        calls = [
            Call(keys.call(operation, index), call.name, call.arguments, account=accounts.NOT_RUN)
            for index, call in enumerate(made)
        ]
        step = self._add_step(record, calls)
        step.response, step.model = record.data.response, record.model

    def _add_step(self, record: Record, calls: list[Call]) -> Step:
        step = Step(seq=record.seq, at=record.at, turn=record.turn, calls=calls)
        self.tasks[-1].entries.append(step)
        self._calls |= {call.key: (step, call) for call in calls}
        self._last_response = None
        return step

    def _add_decision(self, record: Record[kinds.Approval]) -> None:
        approval, key = record.data, keys.place_of(record.key).operation
        if approval.approved:
            return
        if key not in self._calls and keys.scope_of(key) == self._scope and self.tasks:  # a custom agent's
            self._add_step(record, [Call(key, approval.tool, approval.arguments or {})])
        asked = [call for call in self._calls if keys.is_within(key, call)]
        if asked and not approval.go_on:
            self._end_call(asked[0], "denied", accounts.denial_within(approval.tool, approval.remark))
        self._end(record, "denied", accounts.denial(approval.remark))

    def _add_effect_within(self, record: Record) -> None:
        if not isinstance(record.data, _TELL_OF_AN_EFFECT):
            return
        key = asked = keys.place_of(record.key).operation
        while (asked := keys.scope_of(asked)) and asked not in self._calls:
            pass
        if not asked:
            return
        step, call = self._calls[asked]
        match data := record.data:
            case kinds.ToolCall() if data.effect != "read_only":
                call.effects_within[key] = Call(key, data.tool, data.arguments, end="unknown")
            case kinds.ToolResult() | kinds.ToolFailure(cause="unusable_result") if (
                key in call.effects_within
            ):
                call.effects_within[key].end = "returned"
            case kinds.Review() | kinds.ToolExit(started=False) | kinds.ToolFailure(cause="tool_error"):
                call.effects_within.pop(key, None)
        self._on_change(step)

    def _add_progress(self, record: Record) -> None:
        key = keys.place_of(record.key).operation
        match data := record.data:
            case kinds.ToolCall():
                call = self._find_or_add(record, data)
                call.claimed, call.edited, call.arguments = True, data.edited, data.arguments
                if data.effect != "read_only":
                    self._effects.add(key)
                if data.effect == "write":
                    self._end(record, "unknown", accounts.UNKNOWN)
                else:
                    self._end(record, "unknown", accounts.INTERRUPTED)
            case kinds.ToolExit() if not data.started:
                self._end(record, "not_run", accounts.NOT_RUN)
            case kinds.ToolResult() if key in self._calls:
                if self._calls[key][1].claimed:
                    self._end_call(key, "returned", exchange=data.exchange)
                else:  # It was given the result of the call that it repeats.
                    self._end(record, "not_run", accounts.REPEAT)
            case kinds.ToolFailure():
                self._end(record, *_account_of(data, has_effects=key in self._effects))
            case kinds.ToolSkipped():
                self._find_or_add(record, data)
                if data.cause == "repeat":
                    self._end(record, "not_run", accounts.REPEAT)
                else:
                    self._end(record, "denied", accounts.FORBIDDEN)

    def _find_or_add(self, record: Record, data: kinds.ToolCall | kinds.ToolSkipped) -> Call:
        """A custom agent's own call has no decision before it."""
        key = keys.place_of(record.key).operation
        if key not in self._calls:
            self._add_step(record, [Call(key, data.tool, data.arguments)])
        return self._calls[key][1]

    def _end(self, record: Record, end: CallEnd, account: str) -> None:
        self._end_call(keys.place_of(record.key).operation, end, account)

    def _end_call(self, key: str, end: CallEnd, account: str = "", exchange: Exchange | None = None) -> None:
        if key in self._calls:
            step, call = self._calls[key]
            if call.exchange is None:  # A result outranks whatever is said of the call afterwards.
                call.end, call.account, call.exchange = end, account, exchange
                call.is_untouched = False
                self._on_change(step)


def _account_of(failure: kinds.ToolFailure, *, has_effects: bool) -> tuple[CallEnd, str]:
    match failure.cause:
        case "tool_error":
            return "failed", accounts.tool_error(failure.message)
        case "sub_agent_stopped":
            return "failed", failure.message
        case "unusable_result":
            return "returned", accounts.UNUSABLE_RESULT
        case "raised":
            return "failed", accounts.FAILED_MIDWAY if has_effects else accounts.FAILED
