"""Hearing of a cancel through the journal. Temporal cannot reach a local activity for seconds at a time."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from jingwei.core.errors import JournalError
from jingwei.journal.sql import Database, Sql

_POLL_SECONDS = 0.2


class CancelWatch:
    """One query covers all the work that could be interrupted in this worker."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._watched: dict[Callable[[], object], str] = {}
        self._polling: asyncio.Task[None] | None = None

    @contextmanager
    def calling(self, session: str, interrupt: Callable[[], object]) -> Iterator[None]:
        """Inside the block, `interrupt` is called once if the Session's Task is cancelled."""
        self._watched[interrupt] = session
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            yield
        finally:
            self._watched.pop(interrupt, None)

    def close(self) -> None:
        if self._polling:
            self._polling.cancel()

    async def _poll(self) -> None:
        while self._watched:
            await asyncio.sleep(_POLL_SECONDS)
            asked = dict(self._watched)
            with suppress(JournalError):  # The work meets that fault for itself.
                cancelled = await self._cancelled_among(set(asked.values()))
                for interrupt, session in asked.items():
                    if session in cancelled and interrupt in self._watched:
                        del self._watched[interrupt]
                        interrupt()

    async def _cancelled_among(self, sessions: set[str]) -> set[str]:
        def read(sql: Sql) -> set[str]:
            marks = ", ".join("?" * len(sessions))
            query = f"SELECT id FROM jingwei_sessions WHERE id IN ({marks}) AND cancelling = 1"
            return {session for (session,) in sql(query, *sessions)}

        return await self._database.transact(read, "read") if sessions else set()
