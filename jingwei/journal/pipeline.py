"""One connection to PostgreSQL, which sends any number of statements in one round trip.

It drives libpq's pipeline mode through psycopg's thin wrapper. psycopg's own pipeline has no time limit,
waits for the reply to every commit, and belongs to either one event loop or none.

Nothing is kept on the server between transactions, neither a setting nor a prepared statement, so a
pooler may hand each transaction to another server connection.
"""

import asyncio
import selectors
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult

from jingwei.journal.sql import Statement

_SILENT = "the server does not answer"
_LOOK_UP_EVERY = 0.5


@lru_cache(maxsize=512)
def _numbered(statement: str) -> bytes:
    """PostgreSQL marks parameters with $1, $2 and so on."""
    first, *others = statement.split("?")
    return (first + "".join(f"${number}{text}" for number, text in enumerate(others, 1))).encode()


class Pipeline:
    """One caller uses it at a time: `send`, then `wait` or `block`, then `rows`."""

    def __init__(self, settings: dict[str, Any], abandoned: Callable[[], bool]) -> None:
        self._connection = psycopg.connect(**settings, autocommit=True)
        self._abandoned = abandoned
        self._libpq = self._connection.pgconn
        self._libpq.enter_pipeline_mode()
        self._socket = self._libpq.socket
        self._values = Transformer(self._connection)
        self._unanswered = 0
        self._last: PGresult | None = None
        self._error: psycopg.Error | None = None

    def send(self, statements: Sequence[Statement]) -> None:
        libpq, values = self._libpq, self._values
        self._unanswered += 1  # first, so that a connection with half a batch in it is never used again
        for statement, parameters in statements:
            if parameters:
                dumped = values.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
                libpq.send_query_params(
                    _numbered(statement), dumped, values.types, values.formats, Format.BINARY
                )
            else:
                libpq.send_query_params(_numbered(statement), None, result_format=Format.BINARY)
        libpq.pipeline_sync()

    def block(self, deadline: float) -> None:
        """Hold this thread until all that was sent has been answered. Raises the first error."""
        for events in self._exchange():
            with selectors.DefaultSelector() as selector:
                selector.register(self._socket, events)
                while not selector.select(min(_LOOK_UP_EVERY, deadline - time.monotonic())):
                    if time.monotonic() >= deadline or self._abandoned():
                        raise psycopg.OperationalError(_SILENT)

    async def wait(self, deadline: float) -> None:
        """As `block`, on the event loop."""
        for events in self._exchange():
            if not await self._ready(events, deadline):
                raise psycopg.OperationalError(_SILENT)

    def rows(self) -> list[tuple[Any, ...]]:
        """What the last statement gave."""
        result, self._last = self._last, None
        if result is None or not result.ntuples:
            return []
        self._values.set_pgresult(result, format=Format.BINARY)
        return self._values.load_rows(0, result.ntuples, tuple)

    def release(self) -> bool:
        """End a transaction that is still open, without waiting. False if the connection is spent."""
        status = self._libpq.transaction_status
        if self._unanswered or status == TransactionStatus.UNKNOWN:
            return False
        if status == TransactionStatus.IDLE:
            return True
        try:
            self.send([("ROLLBACK", ())])
            self._libpq.flush()
        except psycopg.Error:
            return False
        return True

    def close(self) -> None:
        self._connection.close()

    def _exchange(self) -> Iterator[int]:
        """Write and read as far as the socket allows, and yield what it must be ready for to go further."""
        libpq = self._libpq
        while self._unanswered:
            unsent = libpq.flush()
            yield selectors.EVENT_READ | (selectors.EVENT_WRITE if unsent else 0)
            libpq.consume_input()
            while self._unanswered and not libpq.is_busy():
                if result := libpq.get_result():
                    self._take(result)
        error, self._error = self._error, None
        if error:
            raise error

    def _take(self, result: PGresult) -> None:
        status = result.status
        if status == ExecStatus.PIPELINE_SYNC:
            self._unanswered -= 1
        elif status != ExecStatus.FATAL_ERROR:
            self._last = result
        else:
            error = error_from_result(result)
            if error.diag.severity_nonlocalized != "ERROR":  # the connection is over, and no more will come
                raise psycopg.OperationalError(str(error))
            self._error = self._error or error

    async def _ready(self, events: int, deadline: float) -> bool:
        loop = asyncio.get_running_loop()
        ready: asyncio.Future[bool] = loop.create_future()

        def wake(in_time: bool) -> None:
            if not ready.done():
                ready.set_result(in_time)

        loop.add_reader(self._socket, wake, True)
        if events & selectors.EVENT_WRITE:
            loop.add_writer(self._socket, wake, True)
        timer = loop.call_later(deadline - time.monotonic(), wake, False)
        try:
            return await ready
        finally:
            timer.cancel()
            loop.remove_reader(self._socket)
            if events & selectors.EVENT_WRITE:
                loop.remove_writer(self._socket)
