"""The journal in one SQLite file, for one machine.

Transactions run on the event loop: each takes less time than a hop to a thread would. Waiting for
another process's lock is the slow part, so that alone is done by sleeping.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jingwei.core.errors import JournalError
from jingwei.journal.sql import PATIENCE, Mode, Sql, T


class Sqlite:
    row_lock = ""  # a write transaction holds the whole file
    blob = "BLOB"

    def __init__(self, path: Path) -> None:
        self.place = str(path)
        self._durable: bool | None = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)
            self._connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from None

    def __call__(self, statement: str, *parameters: Any) -> Sequence[tuple[Any, ...]]:
        return self._connection.execute(statement, parameters).fetchall()

    def lock_schema(self) -> None:
        """The write transaction already excludes every other."""

    def has_table(self, name: str) -> bool:
        return bool(self("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    async def transact(self, work: Callable[[Sql], T], mode: Mode) -> T:
        deadline, pause = time.monotonic() + PATIENCE, 0.001
        while True:
            try:
                return self._attempt(work, mode)
            except sqlite3.Error as error:
                busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > deadline:
                    raise self._failure(error) from None
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.05)

    async def close(self) -> None:
        self._connection.close()

    def _attempt(self, work: Callable[[Sql], T], mode: Mode) -> T:
        if mode != "read" and self._durable != (mode == "durable"):
            if self._durable is None:
                self("PRAGMA journal_mode = WAL")
            self(f"PRAGMA synchronous = {'FULL' if mode == 'durable' else 'NORMAL'}")
            self._durable = mode == "durable"
        self("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
        with self._connection:
            return work(self)

    def _failure(self, error: Exception) -> JournalError:
        return JournalError(
            f"The journal at {self.place} cannot be used: {error}. Check the file and its disk."
        )
