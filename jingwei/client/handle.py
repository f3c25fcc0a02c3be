"""A Turn that has been opened: wait for its report, or watch it happen."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from itertools import islice
from typing import Any, Generic

from jingwei.client.events import WATCHED, Event, event_of
from jingwei.client.transport import Run, Transport
from jingwei.core import keys
from jingwei.core.records import Record, TurnClosed
from jingwei.core.report import TERMINATED, OutputT, TurnReport, report_of
from jingwei.journal import closing, standing
from jingwei.journal.journal import Journal
from jingwei.journal.log import SessionLog

_BATCH = 256
_SECONDS_BEFORE_ASKING_TEMPORAL = 1
"""Most Turns close their own books. Only a watcher that has waited a while looks for a run that died."""


class TurnHandle(Generic[OutputT]):
    """Letting go of a handle, or of its watcher, cancels nothing."""

    def __init__(
        self,
        transport: Transport,
        journal: Journal,
        agent: str,
        session: str,
        run: Run | str,
        typed: Callable[[TurnReport], TurnReport[Any]],
    ) -> None:
        """`run` is the Turn's ID where its run is not at hand."""
        self.session_id = session
        self.turn_id = run if isinstance(run, str) else run.turn_id
        self._run = None if isinstance(run, str) else run
        self._transport, self._journal, self._agent, self._typed = transport, journal, agent, typed

    async def result(self) -> TurnReport[OutputT]:
        if self._run is None:
            async with aclosing(self._follow(None, (TurnClosed.kind,))) as events:
                report = (await anext(events)).report
            assert report is not None
            return self._typed(report)
        report = await self._run.ended()
        if report is None or report.stop_reason in ("superseded", "terminated"):
            report = await self._journal.transact(self.session_id, partial(self._left, report), "read")
        return self._typed(report)

    def watch(self, after: int | None = None) -> AsyncGenerator[Event, None]:
        """The Turn's events, from its start or from a cursor. The last is `ended`."""
        return self._follow(after, WATCHED)

    async def _follow(self, after: int | None, wanted: tuple[str, ...]) -> AsyncGenerator[Event, None]:
        cursor, is_located = after or 0, False
        run_closed = asyncio.ensure_future(self._until_run_closes())
        try:
            with self._journal.feed.watch(self.session_id) as changed:
                run_closed.add_done_callback(lambda _: changed.set())
                while True:
                    changed.clear()
                    run_was_closed = run_closed.done()
                    read = partial(self._read, cursor, is_located, wanted)
                    records, is_located, is_past_the_end = await self._journal.transact(
                        self.session_id, read, "read"
                    )
                    if is_past_the_end:
                        return
                    for record in records:
                        cursor = record.seq
                        if record.turn == self.turn_id and (event := event_of(record)):
                            yield event
                            if event.kind == "ended":
                                return
                    if len(records) == _BATCH:
                        await asyncio.sleep(0)
                    elif run_was_closed:
                        run_closed.result()
                        yield await self._ending_without_a_record(cursor)
                        return
                    else:
                        await changed.wait()
        finally:
            if not run_closed.cancel() and not run_closed.cancelled():
                run_closed.exception()  # It has been reported, or no longer matters.

    def _read(
        self, cursor: int, is_located: bool, wanted: tuple[str, ...], log: SessionLog
    ) -> tuple[list[Record], bool, bool]:
        """New records, whether the cursor is now inside the Turn, and whether it was past the Turn's end."""
        if not is_located:
            opened, closed = log.get(keys.opened(self.turn_id)), log.get(keys.closed(self.turn_id))
            if opened is None or (closed and cursor >= closed.seq):
                return [], False, opened is not None
            cursor = max(cursor, opened.seq - 1)
        records = list(islice(log.scan(cursor, wanted), _BATCH))
        return records, is_located or bool(records), False

    async def _until_run_closes(self) -> None:
        await asyncio.sleep(_SECONDS_BEFORE_ASKING_TEMPORAL)
        await self._transport.until_closed(self.session_id)

    async def _ending_without_a_record(self, cursor: int) -> Event:
        given = await self._run.ended() if self._run else None
        report = await self._journal.transact(self.session_id, partial(self._left, given), "read")
        return Event(cursor=cursor, kind="ended", turn_id=self.turn_id, report=report)

    def _left(self, report: TurnReport | None, log: SessionLog) -> TurnReport:
        """The journal's account of a run that gave none, or that lost the Session."""
        if recorded := standing.closed_report(log, self.turn_id):
            return recorded
        if log.holds(self.turn_id):
            return closing.report_so_far(log, TERMINATED)
        return report or report_of(self.session_id, self.turn_id, self._agent, TERMINATED)
