"""Telling one Turn as AG-UI's events.

Text and reasoning are passed on as they stream. Everything else is told from the conversation, and a
Turn's events only say when to look at it. A snapshot opens and closes the run, so whatever a front end
believed before, it ends up with what the journal holds.
"""

from collections.abc import Awaitable, Callable, Iterator

from ag_ui import core as ag

from jingwei.client.events import Event
from jingwei.core.data import JsonObject, dumps
from jingwei.core.report import TurnReport
from jingwei.journal.reading.transcript import Entry
from jingwei.server.ag_ui import messages
from jingwei.server.ag_ui.interrupts import interrupt_for


class _StreamedMessage:
    """One message of the agent's: its reasoning, and then its text."""

    def __init__(self, message_id: str) -> None:
        self.id, self._reasoning_id = message_id, messages.reasoning_id(message_id)
        self.has_reasoning = self.has_text = False

    def reason(self, text: str) -> Iterator[ag.BaseEvent]:
        if self.has_text:  # Its reasoning is closed. The last snapshot has all of it.
            return
        if not self.has_reasoning:
            self.has_reasoning = True
            yield ag.ReasoningStartEvent(message_id=self._reasoning_id)
            yield ag.ReasoningMessageStartEvent(message_id=self._reasoning_id, role="reasoning")
        yield ag.ReasoningMessageContentEvent(message_id=self._reasoning_id, delta=text)

    def say(self, text: str) -> Iterator[ag.BaseEvent]:
        if not self.has_text:
            yield from self.close()
            self.has_text = True
            yield ag.TextMessageStartEvent(message_id=self.id, role="assistant")
        yield ag.TextMessageContentEvent(message_id=self.id, delta=text)

    def close(self) -> Iterator[ag.BaseEvent]:
        if self.has_text:
            yield ag.TextMessageEndEvent(message_id=self.id)
        elif self.has_reasoning:
            yield ag.ReasoningMessageEndEvent(message_id=self._reasoning_id)
            yield ag.ReasoningEndEvent(message_id=self._reasoning_id)


class Telling:
    def __init__(
        self,
        run: ag.RunAgentInput,
        conversation: Callable[[], Awaitable[list[Entry]]],
        image_url: Callable[[str], str],
    ) -> None:
        self._run, self._read_conversation, self._image_url = run, conversation, image_url
        self._entries: list[Entry] = []
        self._draft: _StreamedMessage | None = None
        self._messages_told = 0
        self._calls_told: set[str] = set()
        self._results_owed: set[str] = set()

    async def tell(self, event: Event) -> list[ag.BaseEvent]:
        if "." in (event.step or "") and event.kind != "event":
            return []  # A sub-agent's work shows only as the result of the call that asked it.
        if self._is_behind(event):
            self._entries = await self._read_conversation()
        return list(self._events_for(event))

    def _is_behind(self, event: Event) -> bool:
        """Whether the event is about something that the conversation did not yet hold when last read."""
        if event.kind in ("tool_call", "tool_result"):
            return event.call_key not in {call.key for entry in self._entries for call in entry.calls}
        if event.kind in ("step", "abandoned"):
            return self._draft is not None
        return event.kind in ("opened", "ended", "tool_failed", "tool_denied", "tool_skipped")

    def _events_for(self, event: Event) -> Iterator[ag.BaseEvent]:
        match event.kind:
            case "opened":
                yield self._history(event)
            case "reasoning" | "delta" if event.text:
                self._draft = self._draft or self._next_message(event)
                yield from (
                    self._draft.say(event.text) if event.kind == "delta" else self._draft.reason(event.text)
                )
            case "step" | "abandoned" | "tool_call":
                yield from self._catch_up(event)
            case "tool_result":
                yield from self._catch_up(event)
                yield from self._result(event.call_key or "", event.text or "")
            case "tool_failed" | "tool_denied" | "tool_skipped":
                yield from self._catch_up(event)
                yield from self._recorded_results(only=event.call_key)
            case "event":
                yield ag.CustomEvent(name=event.name or "", value=event.data)
            case "ended" if event.report:
                yield from self._catch_up(event)
                yield from self._recorded_results()
                yield messages.snapshot(self._entries, self._image_url)
                yield from self._ending(event.report)

    def _history(self, opened: Event) -> ag.BaseEvent:
        """What came before the Turn, and the message that opened it."""
        entries = [
            entry
            for entry in self._entries
            if entry.cursor < opened.cursor
            or (entry.turn_id == opened.turn_id and entry.kind in ("request", "reply"))
        ]
        self._calls_told = {call.key for entry in entries for call in entry.calls}
        return messages.snapshot(entries, self._image_url)

    def _next_message(self, event: Event) -> _StreamedMessage:
        return _StreamedMessage(messages.agent_message_id(event.turn_id, self._messages_told))

    def _catch_up(self, event: Event) -> Iterator[ag.BaseEvent]:
        """Tell the agent's messages from before this event. A draft that became none is taken back."""
        so_far = [entry for entry in self._entries if entry.cursor <= event.cursor]
        own = [
            entry for entry in so_far if entry.turn_id == event.turn_id and entry.kind in messages.AGENT_KINDS
        ]
        for entry in own[self._messages_told :]:
            message, self._draft = self._draft or self._next_message(event), None
            if entry.reasoning and not message.has_reasoning:
                yield from message.reason(entry.reasoning)
            if entry.text and not message.has_text:
                yield from message.say(entry.text)
            yield from message.close()
            for call in entry.calls:
                yield from self._call(call.key, call.name, call.arguments, message.id)
            self._messages_told += 1
        if self._draft:
            yield from self._draft.close()
            self._draft = None
            yield messages.snapshot(so_far, self._image_url)

    def _call(self, key: str, name: str, arguments: JsonObject, parent: str | None) -> Iterator[ag.BaseEvent]:
        self._calls_told.add(key)
        self._results_owed.add(key)
        yield ag.ToolCallStartEvent(tool_call_id=key, tool_call_name=name, parent_message_id=parent)
        yield ag.ToolCallArgsEvent(tool_call_id=key, delta=dumps(arguments))
        yield ag.ToolCallEndEvent(tool_call_id=key)

    def _result(self, key: str, text: str) -> Iterator[ag.BaseEvent]:
        if key in self._calls_told:
            self._results_owed.discard(key)
            yield ag.ToolCallResultEvent(message_id=messages.result_id(key), tool_call_id=key, content=text)

    def _recorded_results(self, only: str | None = None) -> Iterator[ag.BaseEvent]:
        """What became of a call that did not return, in the runtime's words and not an exception's."""
        wanted = {only} if only else set(self._results_owed)
        for entry in self._entries:
            for call in entry.calls:
                if call.key in wanted and call.result is not None:
                    yield from self._result(call.key, call.result)

    def _ending(self, report: TurnReport) -> Iterator[ag.BaseEvent]:
        if report.status == "stopped":
            yield ag.RunErrorEvent(message=report.message or "The Turn stopped.", code=report.stop_reason)
            return
        outcome: ag.RunFinishedOutcome = ag.RunFinishedSuccessOutcome()
        if pending := report.pending:
            if (
                pending.tool and pending.call_key and pending.call_key not in self._calls_told
            ):  # A sub-agent's.
                yield from self._call(pending.call_key, pending.tool, pending.arguments or {}, None)
            outcome = ag.RunFinishedInterruptOutcome(interrupts=[interrupt_for(pending)])
        elif report.status == "cancelled":
            outcome = ag.RunFinishedCancelledOutcome()
        yield ag.RunFinishedEvent(
            thread_id=self._run.thread_id, run_id=self._run.run_id, outcome=outcome, result=report.output
        )
