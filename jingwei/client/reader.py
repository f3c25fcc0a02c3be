"""Looking at Sessions, and the upkeep of the journal."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from jingwei.client import sessions
from jingwei.client.events import Event
from jingwei.client.handle import TurnHandle
from jingwei.client.transport import Run, Transport
from jingwei.core.data import dumps, explain
from jingwei.core.errors import Refused, Unavailable
from jingwei.core.generation import Request
from jingwei.core.report import TurnReport
from jingwei.core.work import Address
from jingwei.journal import upkeep
from jingwei.journal.conversation import rebuild
from jingwei.journal.journal import Journal
from jingwei.journal.log import Record, SessionLog
from jingwei.journal.upkeep import SessionSummary

T = TypeVar("T")


class Reader:
    """The part of a client that needs no worker."""

    def __init__(self, transport: Transport, journal: Journal) -> None:
        self.transport, self.journal = transport, journal
        self.output_types: dict[str, TypeAdapter[Any] | None] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.journal.close()

    async def report(self, session: str) -> TurnReport:
        """The Session's latest Turn, from the journal."""
        report = await self._read(session, sessions.latest)
        with suppress(Unavailable):
            if report.status == "running" and not await self.transport.is_open(session):
                return await self._read(session, partial(sessions.after_termination, report.turn_id))
        return self._typed(report)

    async def watch(self, session: str, *, after: int | None = None) -> AsyncIterator[Event]:
        """Follow the latest Turn to its end, or pick up the one that `after` is a cursor into."""
        with suppress(Unavailable):  # A Turn that has just been started may not be in the journal yet.
            while (
                after is None
                and await self._read(session, sessions.is_idle)
                and await self.transport.is_open(session)
            ):
                await asyncio.sleep(0.05)
        agent, turn = await self._read(session, partial(sessions.turn_at, after))
        async for event in self._handle(agent, session, turn).watch(after):
            yield event

    async def sessions(
        self, *, waiting: bool = False, agent: str | None = None, limit: int = 100
    ) -> list[SessionSummary]:
        return await upkeep.list_sessions(self.journal, waiting=waiting, agent=agent, limit=max(limit, 0))

    def records(self, session: str, *, after: int = 0, kinds: Sequence[str] = ()) -> AsyncIterator[Record]:
        """The Session's journal, in order."""
        return upkeep.records(self.journal, session, after, kinds)

    async def export(self, session: str) -> AsyncIterator[str]:
        """The Session's journal as JSON Lines."""
        async for record in upkeep.export(self.journal, session):
            yield dumps(record) + "\n"

    async def model_input(self, session: str, request: Record) -> Request:
        """What the model was sent, rebuilt from a `model_request` record."""
        return await self._read(session, partial(rebuild, request=request))

    async def delete(self, session: str) -> None:
        await self.journal.transact(session, upkeep.delete, "durable")

    async def prune(self, older_than: float) -> int:
        """Delete Sessions that have been idle for this many seconds, and say how many."""
        return await upkeep.prune(self.journal, older_than)

    async def _read(self, session: str, work: Callable[[SessionLog], T]) -> T:
        return await self.journal.transact(session, work, "read")

    def _handle(self, agent: str, session: str, run: Run | str) -> TurnHandle[Any]:
        turn, live = (run, None) if isinstance(run, str) else (run.turn_id, run)
        at = Address(session=session, turn=turn, agent=agent)
        return TurnHandle(self.transport, self.journal, at, live, self._typed)

    def _typed(self, report: TurnReport) -> TurnReport[Any]:
        adapter = self.output_types.get(report.agent)
        if adapter is None or report.status != "completed":
            return report
        try:
            return report.model_copy(update={"output": adapter.validate_json(dumps(report.output))})
        except ValidationError as error:
            advice = (
                "Its type has changed since. Read it with `records`, or from a client that lacks the agent."
            )
            raise Refused(
                "invalid", f"The answer does not fit the output type: {explain(error)}. {advice}"
            ) from None
