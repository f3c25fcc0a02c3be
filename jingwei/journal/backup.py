"""Backing a journal up while it is in use, and copying one that is not."""

import asyncio
import os
import sqlite3
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from jingwei.core.errors import ConfigError, JournalError, Refused
from jingwei.journal import files
from jingwei.journal.connect import sqlite_file
from jingwei.journal.journal import Journal
from jingwei.journal.sql import Sql
from jingwei.journal.tables import SESSION_TABLES, read_meta, write_meta


async def backup(journal: Journal, target: str | Path) -> int:
    """Write the journal, as it is at one instant, to a new SQLite file. Returns how many Sessions it has.

    Workers may go on running. The file appears whole or not at all, and is itself a journal.
    """
    file = _new_file(target)
    try:
        files.make_private_folder(file.parent)
        with tempfile.TemporaryDirectory(prefix=f".{file.name}.", dir=file.parent) as folder:
            draft = Path(folder, "journal.db")
            await (await Journal.open(f"sqlite:///{draft}")).close()  # makes the tables
            sessions = await journal.database.snapshot(lambda sql: _fill(draft, sql))
            os.rename(draft, _new_file(file))
        files.sync_folder(file.parent)
    except (OSError, sqlite3.Error) as error:
        raise JournalError(f"The backup cannot be written to {file}: {error}. Check the disk.") from None
    return sessions


def _new_file(target: str | Path) -> Path:
    file = sqlite_file(str(target))
    if file is None and "://" in str(target):
        raise ConfigError("A backup is a file, so give its path. To fill another database, use `copy`.")
    file = file or Path(target).expanduser().absolute()
    # SQLite would take a log that another database left under this name for the backup's own.
    for taken in (file, Path(f"{file}-wal")):
        if os.path.lexists(taken):
            raise Refused("conflict", f"{taken} already exists. Give the backup a new name.")
    return file


def _fill(draft: Path, source: Sql) -> int:
    """Which workers are running is left out: none of them serves the backup."""
    with closing(sqlite3.connect(draft)) as target:
        target.execute("PRAGMA journal_mode = DELETE")  # one file, with no log beside it
        target.execute("PRAGMA fullfsync = ON")
        with target:
            for table in ("jingwei_meta", *SESSION_TABLES):
                target.execute(f"DELETE FROM {table}")
                for rows in source.batches(f"SELECT * FROM {table}"):
                    target.executemany(_insert(table, rows[0]), rows)
            [(sessions,)] = source("SELECT count(*) FROM jingwei_sessions")
    return int(sessions)


def _insert(table: str, row: tuple[Any, ...]) -> str:
    return f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})"


async def copy(source: Journal, target: Journal) -> int:
    """Copy every Session, and then the journal's identity, so that parked Tasks go on in the target.

    Each Session is copied whole or not at all, and a copy that was cut short can be run again.
    """
    if await source.served_queues():
        raise Refused("busy", "Workers are still using the journal. Stop them, or use `backup`.")

    def begin(sql: Sql) -> None:
        if read_meta(sql).get("copying") != source.id and sql("SELECT 1 FROM jingwei_sessions LIMIT 1"):
            raise Refused("conflict", "The target journal already holds Sessions. Copy into an empty one.")
        write_meta(sql, "copying", source.id)

    def end(sql: Sql) -> None:
        for name, value in meta.items():
            write_meta(sql, name, value)
        sql("DELETE FROM jingwei_meta WHERE name = 'copying'")

    await target.database.transact(begin, "durable")
    meta = await source.database.transact(read_meta, "read")
    sessions = await source.database.transact(lambda sql: sql("SELECT id FROM jingwei_sessions"), "read")
    for (session,) in sessions:
        await _copy_session(source, target, session)
        await asyncio.sleep(0)  # SQLite's transactions do not yield
    await target.database.transact(end, "durable")
    return len(sessions)


async def _copy_session(source: Journal, target: Journal, session: str) -> None:
    def load(sql: Sql) -> dict[str, Sequence[tuple[Any, ...]]]:
        return {
            table: sql(f"SELECT * FROM {table} WHERE {key} = ?", session)
            for table, key in SESSION_TABLES.items()
        }

    def store(sql: Sql) -> None:
        for table, key in SESSION_TABLES.items():
            sql(f"DELETE FROM {table} WHERE {key} = ?", session)
            for row in rows[table]:
                sql(_insert(table, row), *row)

    rows = await source.database.transact(load, "read")
    await target.database.transact(store, "write")
