"""The host's commands on a journal: read, export, delete and prune."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from functools import partial
from itertools import islice

from jingwei.core.data import JsonObject, digest
from jingwei.core.errors import Refused
from jingwei.core.records import VERSION, Record
from jingwei.journal.journal import Journal
from jingwei.journal.log import SessionLog
from jingwei.journal.standing import is_idle, unknown_session
from jingwei.journal.tables import SESSION_TABLES

_BATCH = 256
_LONGEST_RETENTION = 90 * 86400
"""Seconds for which Temporal may still have a deleted Session's runs."""


async def _give_way() -> None:
    """SQLite's transactions do not yield, and a worker's heartbeats may share this loop."""
    await asyncio.sleep(0)


async def records(
    journal: Journal, session: str, after: int = 0, kinds: Sequence[str] = ()
) -> AsyncIterator[Record]:
    def page(log: SessionLog) -> list[Record]:
        if not log.exists:
            raise unknown_session(session)
        return list(islice(log.scan(after, kinds), _BATCH))

    while True:
        batch = await journal.transact(session, page, "read")
        for record in batch:
            yield record
        if len(batch) < _BATCH:
            return
        after = batch[-1].seq
        await _give_way()


async def export(journal: Journal, session: str) -> AsyncIterator[JsonObject]:
    async for record in records(journal, session):
        columns = {
            name: getattr(record, name) for name in ("seq", "key", "kind", "turn", "scope", "at", "model")
        }
        charge = record.charge.model_dump(exclude_defaults=True)
        yield {"version": VERSION, "session": session, **columns, "charge": charge, "body": record.body}


async def delete(journal: Journal, session: str) -> None:
    await journal.transact(session, _delete, "durable")


async def prune(journal: Journal, older_than: float) -> list[str]:
    """Delete Sessions idle for this many seconds. Those that run, wait or have an unknown outcome stay."""
    if not older_than >= 0:
        raise Refused("invalid", "The age must be zero or more seconds.")
    cutoff, deleted = time.time() - older_than, []
    forget = "DELETE FROM jingwei_deleted WHERE at < ?"
    await journal.database.transact(lambda sql: sql(forget, time.time() - _LONGEST_RETENTION), "write")
    query = "SELECT id FROM jingwei_sessions WHERE updated < ?"
    for (session,) in await journal.database.transact(lambda sql: sql(query, cutoff), "read"):
        await _give_way()
        try:
            await journal.transact(session, partial(_delete, idle_since=cutoff))
        except Refused:
            continue
        deleted.append(session)
    return deleted


def _delete(log: SessionLog, *, idle_since: float | None = None) -> None:
    if not log.exists:
        raise unknown_session(log.session)
    if not is_idle(log):
        raise Refused("busy", f"Session {log.session!r} is {log.head.state}. Cancel it first.")
    if log.head.open_claim:
        raise Refused("unresolved", f"Session {log.session!r} has an unknown outcome. Resolve it first.")
    if idle_since is not None and log.head.updated >= idle_since:
        raise Refused("busy", f"Session {log.session!r} has been used since.")
    for table, column in SESSION_TABLES.items():
        log.execute(f"DELETE FROM {table} WHERE {column} = ?", log.session)
    log.execute(
        "INSERT INTO jingwei_deleted VALUES (?, ?) ON CONFLICT (name_digest) DO UPDATE SET at = excluded.at",
        digest(log.session),
        time.time(),
    )


def was_deleted(log: SessionLog) -> bool:
    """Tells a Session that the host deleted from one that a restored journal has never heard of."""
    return bool(log.query("SELECT 1 FROM jingwei_deleted WHERE name_digest = ?", digest(log.session)))
