"""The journal in PostgreSQL, for several machines."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from jingwei.core.errors import ConfigError, JournalError
from jingwei.journal.sql import PATIENCE, Mode, Sql, T

_CONNECTIONS = 8
_SCHEMA_LOCK = int.from_bytes(b"jingwei")
_BEGIN = {
    "read": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    # Every commit is synchronous: a database that restarts must not forget what Temporal remembers.
    "write": "BEGIN ISOLATION LEVEL READ COMMITTED",
    "durable": "BEGIN ISOLATION LEVEL READ COMMITTED",
}


class _Transaction:
    row_lock = " FOR UPDATE"
    blob = "BYTEA"

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._cursor = connection.cursor(binary=True)

    def __call__(self, statement: str, *parameters: Any) -> Sequence[tuple[Any, ...]]:
        self._cursor.execute(statement.replace("?", "%s"), parameters)
        return [] if self._cursor.rownumber is None else self._cursor.fetchall()

    def lock_schema(self) -> None:
        self("SELECT pg_advisory_xact_lock(?)", _SCHEMA_LOCK)

    def has_table(self, name: str) -> bool:
        query = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = current_schema()"
        return bool(self(query, name))


class Postgres:
    def __init__(self, url: str) -> None:
        try:
            parts = conninfo_to_dict(url)
        except psycopg.Error:  # its message may quote the password
            raise ConfigError("The store is not a valid URL. Use postgresql://user@host/database.") from None
        self.place = (
            f"postgresql://{parts.get('host', '')}:{parts.get('port', 5432)}/{parts.get('dbname', '')}"
        )
        # A frozen worker must not hold a Session's row for ever, nor a silent network hold a thread.
        options = f"-c idle_in_transaction_session_timeout=8s -c lock_timeout=10s {parts.get('options', '')}"
        settings: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "keepalives_idle": 10}
        settings |= {**parts, "options": options, "autocommit": True}
        try:  # A pool would hide the cause behind its own timeout.
            psycopg.connect(**settings).close()
        except psycopg.Error as error:
            raise self._failure(error) from None
        self._pool = ConnectionPool(
            kwargs=settings, min_size=1, max_size=_CONNECTIONS, timeout=2, reconnect_timeout=2, open=True
        )
        self._threads = ThreadPoolExecutor(_CONNECTIONS, thread_name_prefix="jingwei-journal")

    async def transact(self, work: Callable[[Sql], T], mode: Mode) -> T:
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return await asyncio.wrap_future(self._threads.submit(self._attempt, work, mode))
            except (psycopg.OperationalError, psycopg.errors.IdleInTransactionSessionTimeout) as error:
                if isinstance(error, psycopg.errors.DiskFull) or time.monotonic() > deadline:
                    raise self._failure(error) from None
            except psycopg.Error as error:
                raise self._failure(error) from None
            await asyncio.sleep(0.1)

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)
        await asyncio.to_thread(self._pool.close)

    def _attempt(self, work: Callable[[Sql], T], mode: Mode) -> T:
        with self._pool.connection() as connection:  # commits, or rolls back, on the way out
            connection.execute(_BEGIN[mode])
            return work(_Transaction(connection))

    def _failure(self, error: psycopg.Error) -> JournalError:
        cause = str(error).partition("\n")[0]
        return JournalError(f"The journal at {self.place} cannot be used: {cause}. Check the database.")
