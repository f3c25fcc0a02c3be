"""A Turn that has been opened: wait for its report, or watch it happen."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic

from jingwei.client import sessions
from jingwei.client.events import WATCHED, Event, event_of
from jingwei.client.transport import Patience, Run, Transport
from jingwei.core.budget import NOTHING
from jingwei.core.errors import Refused
from jingwei.core.lifecycle import report_of
from jingwei.core.report import OutputT, TurnReport
from jingwei.core.work import Address
from jingwei.journal import closing
from jingwei.journal.journal import Journal
from jingwei.journal.log import SessionLog
from jingwei.journal.upkeep import records

_POLL_SECONDS = 0.04
_LIVENESS_SECONDS = 2


class TurnHandle(Generic[OutputT]):
    """Letting go of a handle, or of its watcher, cancels nothing."""

    def __init__(
        self,
        transport: Transport,
        journal: Journal,
        at: Address,
        run: Run | None,
        typed: Callable[[TurnReport], TurnReport[Any]],
    ) -> None:
        self.session_id, self.turn_id = at.session, at.turn
        self._transport, self._journal, self._at, self._run, self._typed = transport, journal, at, run, typed

    async def result(self) -> TurnReport[OutputT]:
        if self._run is None:
            async for event in self._follow(None, ("turn_closed",)):
                assert event.report is not None
                return self._typed(event.report)
        assert self._run is not None
        report = await self._run.ended()
        if report is None or report.stop_reason == "superseded":
            report = await self._journal.transact(self.session_id, partial(self._left, report), "read")
        return self._typed(report)

    def watch(self, after: int | None = None) -> AsyncIterator[Event]:
        """The Turn's events, from its start or from a cursor. The last is `ended`."""
        return self._follow(after, WATCHED)

    async def _follow(self, cursor: int | None, kinds: tuple[str, ...]) -> AsyncIterator[Event]:
        checked, over, patience = time.monotonic(), False, Patience(self.session_id)
        while True:
            start, end = await self._journal.transact(self.session_id, self._span, "read")
            if start is not None:
                cursor = max(cursor or 0, start)
                if end is not None and cursor >= end:
                    return
                with suppress(Refused):  # deleted meanwhile
                    async for record in records(self._journal, self.session_id, cursor, kinds):
                        cursor = record.seq
                        if record.turn == self.turn_id and (event := event_of(record)):
                            yield event
                            if event.kind == "ended":
                                return
            if over:  # The run is gone, and the journal has no ending for it.
                report = (await self._run.ended()) if self._run else None
                report = await self._journal.transact(self.session_id, partial(self._left, report), "read")
                yield Event(cursor=cursor or 0, kind="ended", turn_id=self.turn_id, report=report)
                return
            if time.monotonic() - checked > _LIVENESS_SECONDS:
                async with patience:
                    if not (over := not await self._transport.is_open(self.session_id)):
                        await self._transport.check_served(self._at.agent)
                checked = time.monotonic()
            await asyncio.sleep(_POLL_SECONDS)

    def _span(self, log: SessionLog) -> tuple[int | None, int | None]:
        query = "SELECT kind, seq FROM jingwei_records WHERE session = ? AND key IN (?, ?)"
        found = dict(log.sql(query, log.session, f"{self.turn_id}/open", f"{self.turn_id}/close"))
        return found["turn_opened"] - 1 if found else None, found.get("turn_closed")

    def _left(self, report: TurnReport | None, log: SessionLog) -> TurnReport:
        """The journal's account of a run that gave none, or that lost the Session."""
        if recorded := sessions.closed(log, self.turn_id):
            return recorded
        if report is None and log.holds(self.turn_id):
            return closing.report_so_far(log, closing.TERMINATED)
        return report or report_of(self._at, closing.TERMINATED, NOTHING)
