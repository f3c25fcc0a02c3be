"""The host's commands on a journal: list, export, delete and prune."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from itertools import islice

from jingwei.core.data import Frozen, JsonObject
from jingwei.core.errors import Refused
from jingwei.journal.calls import unknown_calls
from jingwei.journal.journal import Journal
from jingwei.journal.log import Record, SessionLog

SESSION_TABLES = {"jingwei_sessions": "id", "jingwei_records": "session", "jingwei_open_calls": "session"}
"""Each table that holds part of a Session, and the column that names the Session."""

_BATCH = 256


class SessionSummary(Frozen):
    session_id: str
    agent: str
    turn_id: str
    status: str
    detail: str
    """The kind of wait, or the stop reason."""
    updated: float
    unknown_outcome: bool


def unknown_session(session: str) -> Refused:
    return Refused("unknown_session", f"There is no Session {session!r}. Use `list` to see those there are.")


async def _give_way() -> None:
    """SQLite's transactions do not yield, and a worker's heartbeats may share this loop."""
    await asyncio.sleep(0)


async def list_sessions(
    journal: Journal, *, waiting: bool = False, agent: str | None = None, limit: int = 100
) -> list[SessionSummary]:
    """The latest first. `waiting` also takes in Sessions that were left with an unknown outcome."""
    unknown = "(state <> 'running' AND id IN (SELECT session FROM jingwei_open_calls))"
    query = (
        f"SELECT id, agent, head, state, detail, updated, {unknown} FROM jingwei_sessions WHERE head <> ''"
    )
    query += f" AND (state = 'waiting' OR {unknown})" if waiting else ""
    query += " AND agent = ?" if agent else ""
    values = (agent, limit) if agent else (limit,)
    rows = await journal.database.transact(
        lambda sql: sql(f"{query} ORDER BY updated DESC LIMIT ?", *values), "read"
    )
    return [SessionSummary(**dict(zip(SessionSummary.model_fields, row, strict=True))) for row in rows]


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
        head = {name: getattr(record, name) for name in ("seq", "key", "kind", "turn", "scope", "at")}
        charge = record.charge.model_dump(exclude_defaults=True)
        yield {"version": 1, "session": session, **head, "charge": charge, "body": record.body}


def delete(log: SessionLog, *, idle_since: float | None = None) -> bool:
    if not log.exists:
        raise unknown_session(log.session)
    if log.head.state in ("running", "waiting"):
        raise Refused("busy", f"Session {log.session!r} is {log.head.state}. Cancel it first.")
    if unknown_calls(log):
        raise Refused("unresolved", f"Session {log.session!r} has an unknown outcome. Resolve it first.")
    recent = "SELECT 1 FROM jingwei_sessions WHERE id = ? AND updated >= ?"
    if idle_since is not None and log.sql(recent, log.session, idle_since):
        return False
    log.sql("DELETE FROM jingwei_records WHERE session = ?", log.session)
    log.sql("DELETE FROM jingwei_sessions WHERE id = ?", log.session)
    return True


async def prune(journal: Journal, older_than: float) -> int:
    """Delete Sessions idle for this many seconds. Those that run, wait or have an unknown outcome stay."""
    if not older_than >= 0:
        raise Refused("invalid", "The age must be zero or more seconds.")
    cutoff, deleted = time.time() - older_than, 0
    query = "SELECT id FROM jingwei_sessions WHERE updated < ?"
    for (session,) in await journal.database.transact(lambda sql: sql(query, cutoff), "read"):
        await _give_way()
        try:
            deleted += await journal.transact(session, lambda log: delete(log, idle_since=cutoff))
        except Refused:
            continue
    return deleted
