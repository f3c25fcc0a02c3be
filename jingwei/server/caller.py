"""One person's request, and what that person may see and do. Every rule of access is here."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from temporalio.client import Client as TemporalClient

from jingwei.client.client import Client
from jingwei.client.events import Event
from jingwei.client.handle import TurnHandle
from jingwei.client.temporal import TemporalTransport
from jingwei.core.answers import AnswerKind
from jingwei.core.errors import Refused
from jingwei.core.images import Image
from jingwei.core.report import TurnReport
from jingwei.journal.reading.inbox import InboxItem
from jingwei.journal.reading.sessions import SessionSummary
from jingwei.journal.reading.transcript import Entry
from jingwei.server.people import Person
from jingwei.server.problems import Problem

_FAULTS = ("tool_failed", "model_error", "agent_error", "policy_error", "record_failed", "internal_error")
"""Stops whose message may quote an exception or name an inner address."""
_FAULT_IN_BRIEF = "Something went wrong. The details have been recorded."


@dataclass(frozen=True)
class Caller:
    person: Person
    request: Request
    client: Client
    agents: Sequence[str]
    temporal_ui: str | None

    @property
    def temporal(self) -> TemporalClient | None:
        transport = self.client.transport
        return transport.temporal if isinstance(transport, TemporalTransport) else None

    def require_approver(self) -> None:
        if not self.person.may_approve:
            raise Problem("forbidden", "This is only for someone who may approve.")

    # Which Sessions they reach

    async def session(self, name: str) -> SessionSummary:
        """Someone else's Session is refused in the same words as one that does not exist."""
        summary = await self.session_if_made(name)
        if summary is None:
            raise _no_session(name)
        return summary

    async def session_if_made(self, name: str) -> SessionSummary | None:
        try:
            summary = await self.client.session(name)
        except Refused as refusal:
            if refusal.reason == "unknown_session":
                return None
            raise
        if summary.agent not in self.agents or not self.person.labels.items() <= summary.labels.items():
            raise _no_session(name)
        return summary

    async def sessions(self, *, agent: str | None = None, limit: int) -> list[SessionSummary]:
        found = []
        for name in [self.agent(agent)] if agent else self.agents:
            found += await self.client.sessions(agent=name, labels=self.person.labels, limit=limit)
        return sorted(found, key=lambda summary: summary.updated, reverse=True)[:limit]

    async def inbox(self, **filters: Any) -> AsyncIterator[InboxItem]:
        async for item in self.client.inbox(labels=self.person.labels, **filters):
            if item.agent in self.agents:
                yield item

    def agent(self, name: str) -> str:
        if name not in self.agents:
            served = ", ".join(self.agents)
            raise Problem("unknown_agent", f"There is no agent {name[:64]!r}. The agents here are: {served}.")
        return name

    # What they do, always in their own name

    async def start(
        self, agent: str, session: str, text: str, images: Sequence[Image], request_id: str | None
    ) -> TurnHandle[Any]:
        """Returns once the journal has the message."""
        await self.session_if_made(session)
        try:
            turn = await self.client.start(
                self.agent(agent),
                text,
                session=session,
                attachments=list(images),
                request_id=request_id,
                values=self.person.values,
                labels=self.person.labels,
            )
        except Refused as refusal:
            raise _no_session(session) if refusal.reason == "labels" else refusal from None
        async with aclosing(turn.watch()) as events:
            first = await anext(events)
        await self.session_if_made(session)  # Someone else may have made it at the same moment.
        if first.report:
            report = self.show_report(first.report)
            raise Refused(report.stop_reason or report.status, report.message or "The Turn did not open.")
        return turn

    async def answer(self, session: SessionSummary, kind: AnswerKind, **fields: Any) -> TurnHandle[Any]:
        if kind != "reply":
            self.require_approver()
        return await self.client.answer(session.session_id, kind, by=self.person.name, **fields)

    async def cancel(self, session: SessionSummary) -> TurnReport:
        return self.show_report(await self.client.cancel(session.session_id, by=self.person.name))

    # What they are shown

    def show_report(self, report: TurnReport) -> TurnReport:
        if self.person.may_approve or report.stop_reason not in _FAULTS:
            return report
        return report.model_copy(update={"message": _FAULT_IN_BRIEF})

    def show_entry(self, entry: Entry) -> Entry:
        if self.person.may_approve or entry.stop_reason not in _FAULTS:
            return entry
        return entry.model_copy(update={"text": _FAULT_IN_BRIEF})

    def show_event(self, event: Event) -> Event:
        if event.report:
            return event.model_copy(update={"report": self.show_report(event.report)})
        if self.person.may_approve or event.kind not in ("tool_failed", "abandoned") or not event.text:
            return event
        return event.model_copy(update={"text": _FAULT_IN_BRIEF})


def _no_session(name: str) -> Problem:
    return Problem("unknown_session", f"There is no Session {name!r} that you can reach.")
