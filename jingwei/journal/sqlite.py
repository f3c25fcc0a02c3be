"""The journal in one SQLite file, for one machine.

Transactions run on the event loop: each takes less time than a hop to a thread would. The two slow
parts do not. Waiting for another process's lock is done by sleeping, and waiting for the disk is done
in a thread, after the commit, once for all the commits that are waiting.
"""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from jingwei.core.errors import JournalError
from jingwei.journal import files
from jingwei.journal.sql import BATCH_ROWS, PATIENCE, Mode, Sql, Statement, T

_SETTINGS = (
    "PRAGMA journal_mode = WAL",
    # SQLite syncs around checkpoints, which keeps the file whole. `_LogSync` syncs the commits that need it.
    "PRAGMA synchronous = NORMAL",
    # Without these, a sync on macOS stops at the drive's cache.
    "PRAGMA fullfsync = ON",
    "PRAGMA checkpoint_fullfsync = ON",
    "PRAGMA secure_delete = ON",
)
_LARGEST_REWRITE = 64 * 2**20
"""Bytes of rows up to which `scrub` rewrites the file. Every writer waits while it does."""
_SCRUB_PATIENCE = 3


class _LogSync:
    """Puts the write-ahead log on the disk, and with it every commit made so far.

    SQLite locks the database and its -shm file, never the log, so our own descriptor disturbs no lock.
    The log is not removed while a connection is open. If a checkpoint has emptied it since a commit,
    that checkpoint has synced the commit itself.
    """

    def __init__(self, database: Path) -> None:
        self._log = Path(f"{database}-wal")
        self._descriptor: int | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="jingwei-journal")
        self._begun = 0
        self._finished = 0

    async def wait(self) -> None:
        # A sync that is under way may have missed the caller's commit. The next one cannot.
        await asyncio.get_running_loop().run_in_executor(self._thread, self._reach, self._begun + 1)

    def close(self) -> None:
        self._thread.shutdown()
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _reach(self, number: int) -> None:
        if self._finished >= number:
            return
        if self._descriptor is None:
            files.sync_folder(self._log.parent)
            self._descriptor = os.open(self._log, os.O_RDWR)
        self._begun += 1
        files.sync_file(self._descriptor)
        self._finished = self._begun


class Sqlite:
    row_lock = ""  # a write transaction holds the whole file
    blob = "BLOB"
    now = "((julianday('now') - 2440587.5) * 86400.0)"

    def __init__(self, path: Path) -> None:
        self.place = str(path)
        self._ready_to_write = False
        self._one_thread = threading.Lock()
        try:
            files.make_private_folder(path.parent)
            self.path = path.resolve()
            files.make_private_file(self.path)
            self._connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from None
        self._log_sync = _LogSync(self.path)

    def __call__(self, statement: str, *parameters: Any) -> Sequence[tuple[Any, ...]]:
        return self._connection.execute(statement, parameters).fetchall()

    def batches(self, query: str) -> Iterator[Sequence[tuple[Any, ...]]]:
        cursor = self._connection.execute(query)
        while rows := cursor.fetchmany(BATCH_ROWS):
            yield rows

    def lock_schema(self) -> None:
        """The write transaction already excludes every other."""

    def has_table(self, name: str) -> bool:
        return bool(self("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    async def transact(self, work: Callable[[Sql], T], mode: Mode) -> T:
        def attempt() -> T:
            self._begin(mode)
            with self._connection:  # commits, or rolls back, on the way out
                return work(self)

        return await self._patiently(attempt, mode)

    async def apply(self, statements: Sequence[Statement], mode: Mode) -> bool:
        def attempt() -> bool:
            self._begin(mode)
            try:
                with self._connection as connection:
                    for statement, parameters in statements:
                        connection.execute(statement, parameters)
            except sqlite3.IntegrityError:
                return False
            return True

        return await self._patiently(attempt, mode)

    async def snapshot(self, work: Callable[[Sql], T]) -> T:
        return await self._apart(lambda own: own.transact(work, "read"))

    async def scrub(self) -> bool:
        return await self._apart(Sqlite._scrub)

    async def close(self) -> None:
        self._log_sync.close()
        with self._one_thread:
            self._connection.close()

    async def _apart(self, job: Callable[["Sqlite"], Awaitable[T]]) -> T:
        """Run a long job on a connection and a thread of its own."""

        async def run() -> T:
            own = Sqlite(self.path)
            try:
                return await job(own)
            finally:
                await own.close()

        return await asyncio.to_thread(lambda: asyncio.run(run()))

    async def _scrub(self) -> bool:
        """`secure_delete` zeroes a deleted row, but not its copies.

        Those are in the log, and now and then in the unused part of a page that the row was moved out of.
        """

        def rewrite() -> bool:
            self._prepare_to_write()
            [(size,)] = self(
                "SELECT (page_count - freelist_count) * page_size "
                "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            )
            if size > _LARGEST_REWRITE:
                return False
            self("VACUUM")
            return True

        def empty_the_log() -> bool:
            [(held_up, _, _)] = self("PRAGMA wal_checkpoint(TRUNCATE)")
            return not held_up

        rewritten = await self._patiently(rewrite, "write")
        deadline = time.monotonic() + _SCRUB_PATIENCE
        while not await self._patiently(empty_the_log, "write"):
            if time.monotonic() > deadline:  # A long reader, such as a backup, still needs the log.
                return False
            await asyncio.sleep(0.01)
        return rewritten

    async def _patiently(self, attempt: Callable[[], T], mode: Mode) -> T:
        deadline, pause = time.monotonic() + PATIENCE, 0.001
        while True:
            try:
                with self._one_thread:
                    result = attempt()
                break
            except sqlite3.Error as error:
                busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > deadline:
                    raise self._failure(error) from None
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.05)
        if mode == "durable":
            try:
                await self._log_sync.wait()
            except (OSError, RuntimeError) as error:  # the second, if another thread has closed the journal
                raise self._failure(error) from None
        return result

    def _begin(self, mode: Mode) -> None:
        if mode == "read":
            self._connection.execute("BEGIN")
        else:
            self._prepare_to_write()
            self._connection.execute("BEGIN IMMEDIATE")

    def _prepare_to_write(self) -> None:
        """Not done on opening, so that reading a backup leaves it as it is."""
        if not self._ready_to_write:
            for setting in _SETTINGS:
                self(setting)
            self._ready_to_write = True

    def _failure(self, error: Exception) -> JournalError:
        return JournalError(
            f"The journal at {self.place} cannot be used: {error}. Check the file and its disk."
        )
