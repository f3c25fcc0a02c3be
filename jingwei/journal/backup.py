"""Copying a journal."""

import asyncio
from collections.abc import Sequence
from typing import Any

from jingwei.core.errors import Refused
from jingwei.journal.journal import Journal
from jingwei.journal.sql import Sql, read_meta, write_meta
from jingwei.journal.upkeep import SESSION_TABLES


async def copy(source: Journal, target: Journal) -> int:
    """Copy every Session, and then the journal's identity, so that parked Tasks go on in the target.

    Each Session is copied whole or not at all, and a copy that was cut short can be run again.
    """
    if await source.served_queues():
        raise Refused("busy", "Workers are still using the journal. Stop them before copying it.")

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
                sql(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)

    rows = await source.database.transact(load, "read")
    await target.database.transact(store, "write")
