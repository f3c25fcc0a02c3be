"""One feed of changes for all the watchers in a process.

A commit in this process wakes them at once. For those of other processes, one poll reads where every watched
Session stands. So idle watchers, however many, add nothing to the database's load. PostgreSQL's LISTEN would
not do: it does not work behind a pooler.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jingwei.core.errors import JournalError
from jingwei.journal.sql import Database, Sql

ANY_SESSION = ""
"""Watch this to hear whenever a Turn opens or closes, or a Session's inbox entry changes."""

_POLL_SECONDS = 0.07
_AT_ONCE = 500


class Feed:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_loop: dict[asyncio.AbstractEventLoop, _Watchers] = {}

    @contextmanager
    def watch(self, session: str) -> Iterator[asyncio.Event]:
        """The event is set when the Session may have changed. Clear it, and then read."""
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            self._by_loop[loop] = _Watchers(self._database)
        watchers, changed = self._by_loop[loop], asyncio.Event()
        watchers.events[session].add(changed)
        try:
            yield changed
        finally:
            watchers.events[session].discard(changed)
            if not watchers.events[session]:
                del watchers.events[session]
            if not watchers.events:
                self._by_loop.pop(loop).polling.cancel()

    def announce(self, session: str) -> None:
        if self._by_loop and (watchers := self._by_loop.get(asyncio.get_running_loop())):
            watchers.wake(session)


class _Watchers:
    """Those of one event loop."""

    def __init__(self, database: Database) -> None:
        self.events: dict[str, set[asyncio.Event]] = defaultdict(set)
        self.polling = asyncio.create_task(self._poll(database))

    def wake(self, session: str) -> None:
        for changed in self.events.get(session, ()):
            changed.set()

    async def _poll(self, database: Database) -> None:
        before: dict[str, object] = {}
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            sessions, now = list(self.events), {}
            with suppress(JournalError):  # Each watcher then wakes, and meets the fault for itself.
                now = await database.transact(lambda sql: _positions(sql, sessions), "read")  # noqa: B023
            for session in sessions:
                if session not in now or session not in before or now[session] != before[session]:
                    self.wake(session)
            before = now


def _positions(sql: Sql, sessions: list[str]) -> dict[str, object]:
    positions: dict[str, object] = dict.fromkeys(sessions)
    named = [session for session in sessions if session != ANY_SESSION]
    for start in range(0, len(named), _AT_ONCE):
        some = named[start : start + _AT_ONCE]
        marks = ", ".join("?" * len(some))
        positions.update(sql(f"SELECT id, last_seq FROM jingwei_sessions WHERE id IN ({marks})", *some))
    if ANY_SESSION in positions:
        # Several, because a worker whose clock is a little behind does not write the latest time.
        positions[ANY_SESSION] = sql("SELECT updated FROM jingwei_sessions ORDER BY updated DESC LIMIT 64")
    return positions
