"""The journal in PostgreSQL, for several machines.

Round trips are what a transaction costs, so a statement travels with the next one unless its rows are
needed. `apply` is one trip, made from the event loop. `transact` runs its work in a thread, and takes one
trip for each statement that gives rows, and one more if it has something to commit.
"""

import asyncio
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any

import psycopg

from jingwei.core.errors import JournalError
from jingwei.journal.pipeline import Pipeline
from jingwei.journal.postgres_url import SPELLING, read_url
from jingwei.journal.sql import BATCH_ROWS, PATIENCE, Mode, Sql, Statement, T

_THREADS = 8
_ON_LOOP = 0 if sys.platform == "win32" else 8  # Windows' event loop cannot watch libpq's socket
"""How many connections event loops may hold at once. The threads have theirs besides."""

_SHORTEST_CONNECT = 2
"""libpq gives a connection at least this many seconds."""
_SCHEMA_LOCK = int.from_bytes(b"jingwei")
_SCHEMA_PATIENCE = 3600
_NOW = "extract(epoch FROM clock_timestamp())::float8"

# Each transaction makes its own settings, since behind a pooler a connection's would not hold.
# A frozen worker must not hold a Session's row for ever.
_TIMEOUTS = (
    "SELECT set_config('idle_in_transaction_session_timeout', '8s', true), "
    "set_config('lock_timeout', '10s', true)"
)
# Every commit is synchronous: a database that restarts must not forget what Temporal remembers.
_SYNCHRONOUS = (
    "CASE current_setting('synchronous_commit') "
    "WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)
_BEGIN_READ: list[Statement] = [("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ()), (_TIMEOUTS, ())]
_BEGIN_WRITE: list[Statement] = [
    ("BEGIN ISOLATION LEVEL READ COMMITTED", ()),
    (f"{_TIMEOUTS}, {_SYNCHRONOUS}", ()),
]
_COMMIT: Statement = ("COMMIT", ())
_PASSING = (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction)
"""What a restart, a failover or a lock causes."""


@lru_cache(maxsize=512)
def _gives_no_rows(statement: str) -> bool:
    return bool(re.match(r"\s*(INSERT|UPDATE|DELETE)\b", statement)) and "RETURNING" not in statement.upper()


class _Transaction:
    row_lock = " FOR UPDATE"
    blob = "BYTEA"
    now = _NOW

    def __init__(self, pipeline: Pipeline, mode: Mode, deadline: float) -> None:
        self._pipeline = pipeline
        self._unsent = list(_BEGIN_READ if mode == "read" else _BEGIN_WRITE)
        self._deadline = deadline
        self._patience = PATIENCE - _SHORTEST_CONNECT

    def __call__(self, statement: str, *parameters: Any) -> Sequence[tuple[Any, ...]]:
        self._unsent.append((statement, parameters))
        if _gives_no_rows(statement):
            return []
        statements, self._unsent = self._unsent, []
        self._pipeline.send(statements)
        self._pipeline.block(self._deadline)
        self._deadline = time.monotonic() + self._patience  # it is silence that is limited, not work
        return self._pipeline.rows()

    def batches(self, query: str) -> Iterator[Sequence[tuple[Any, ...]]]:
        self(f"DECLARE batches NO SCROLL CURSOR FOR {query}")
        while rows := self(f"FETCH {BATCH_ROWS} FROM batches"):
            yield rows
        self("CLOSE batches")

    def lock_schema(self) -> None:
        self._patience = _SCHEMA_PATIENCE  # one change to a large table may take minutes
        self("SELECT pg_advisory_xact_lock(?)", _SCHEMA_LOCK)

    def has_table(self, name: str) -> bool:
        query = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = current_schema()"
        return bool(self(query, name))


class Postgres:
    now = _NOW

    def __init__(self, url: str) -> None:
        self._url = read_url(url)
        self.place = self._url.place
        self._settings: dict[str, Any] = {
            "connect_timeout": 5,
            "tcp_user_timeout": 15_000,
            "keepalives_idle": 10,
        }
        if "," in self._url.parts.get("host", ""):  # of several servers, the one that takes writes
            self._settings["target_session_attrs"] = "primary"
        self._settings |= {**self._url.parts, "client_encoding": "utf8"}
        self._closed = False
        try:  # A wrong address or password is named at once, not tried again.
            self._idle = deque([Pipeline(self._settings, lambda: self._closed)])
        except psycopg.Error as error:
            raise self._failure(error) from None
        self._on_loop = threading.Semaphore(_ON_LOOP)
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="jingwei-journal")

    async def transact(self, work: Callable[[Sql], T], mode: Mode) -> T:
        def run(pipeline: Pipeline, deadline: float) -> T:
            sql = _Transaction(pipeline, mode, deadline)
            result = work(sql)
            if mode != "read":  # A read ends as its connection is put back, and nobody waits for that.
                sql("COMMIT")
            return result

        return await self._patiently(lambda deadline: self._in_thread(run, deadline))

    async def apply(self, statements: Sequence[Statement], mode: Mode) -> bool:
        transaction = [*_BEGIN_WRITE, *statements, _COMMIT]

        def run(pipeline: Pipeline, deadline: float) -> None:
            pipeline.send(transaction)
            pipeline.block(deadline)

        async def attempt(deadline: float) -> bool:
            try:
                if not await self._send_from_loop(transaction, deadline):
                    await self._in_thread(run, deadline)
            except psycopg.IntegrityError:
                return False
            return True

        return await self._patiently(attempt)

    async def snapshot(self, work: Callable[[Sql], T]) -> T:
        return await self.transact(work, "read")

    async def scrub(self) -> bool:
        """Only VACUUM FULL drops the bytes of a deleted row, and it would lock every worker out."""
        return False

    async def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False)
        self._close_idle()

    async def _patiently(self, attempt: Callable[[float], Awaitable[T]]) -> T:
        deadline = time.monotonic() + PATIENCE - _SHORTEST_CONNECT - 0.5
        while True:
            try:
                return await attempt(deadline)
            except _PASSING as error:
                if isinstance(error, psycopg.errors.DiskFull) or self._closed:
                    raise self._failure(error) from None
                if error.sqlstate is None or isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                    self._close_idle()  # They lead to the same server, which is gone or has stepped down.
                await asyncio.sleep(0.1)
                if time.monotonic() > deadline:
                    raise self._failure(error) from None
            except psycopg.Error as error:
                raise self._failure(error) from None

    async def _send_from_loop(self, statements: Sequence[Statement], deadline: float) -> bool:
        """False, with nothing sent, if no connection is at hand."""
        if not self._on_loop.acquire(blocking=False):
            return False
        pipeline = self._take_idle()
        try:
            if pipeline:
                pipeline.send(statements)
                await pipeline.wait(deadline)
            return pipeline is not None
        finally:
            if pipeline:
                self._put_back(pipeline)
            self._on_loop.release()

    async def _in_thread(self, run: Callable[[Pipeline, float], T], deadline: float) -> T:
        def with_connection() -> T:
            pipeline = self._take_idle() or self._connect(deadline)
            try:
                return run(pipeline, deadline)
            finally:
                self._put_back(pipeline)

        try:
            running = self._threads.submit(with_connection)
        except RuntimeError:
            raise psycopg.OperationalError("it was closed") from None
        return await asyncio.wrap_future(running)

    def _connect(self, deadline: float) -> Pipeline:
        left = deadline - time.monotonic()
        if left <= 0 or self._closed:
            raise psycopg.OperationalError("the server does not answer")
        timeout = min(int(self._settings["connect_timeout"]) or PATIENCE, max(int(left), _SHORTEST_CONNECT))
        return Pipeline({**self._settings, "connect_timeout": timeout}, lambda: self._closed)

    def _take_idle(self) -> Pipeline | None:
        with suppress(IndexError):
            return self._idle.pop()
        return None

    def _put_back(self, pipeline: Pipeline) -> None:
        if pipeline.release():
            self._idle.append(pipeline)
        else:
            pipeline.close()
        if self._closed:
            self._close_idle()

    def _close_idle(self) -> None:
        while pipeline := self._take_idle():
            pipeline.close()

    def _failure(self, error: psycopg.Error) -> JournalError:
        cause = str(error).partition("\n")[0] if self._url.quotable else type(error).__name__
        advice = SPELLING if "password" in cause or not self._url.quotable else "Check the database."
        return JournalError(f"The journal at {self.place} cannot be used: {cause}. {advice}")
