"""The list of Sessions."""

import json
from collections.abc import Mapping

from jingwei.core.data import Frozen
from jingwei.journal.indexes import ALL_LABELS, label_keys
from jingwei.journal.journal import Journal
from jingwei.journal.reading.filters import Where


class SessionSummary(Frozen):
    session_id: str
    agent: str
    turn_id: str
    status: str
    detail: str
    """The kind of wait, or the stop reason."""
    updated: float
    unknown_outcome: bool
    labels: dict[str, str]


async def list_sessions(
    journal: Journal,
    *,
    session: str | None = None,
    waiting: bool = False,
    agent: str | None = None,
    labels: Mapping[str, str] | None = None,
    limit: int | None = None,
) -> list[SessionSummary]:
    """The latest first. `waiting` also takes in Sessions that were left with an unknown outcome."""
    where = Where()
    where.add("turn <> ''")
    where.equal("id", session)
    where.equal("agent", agent)
    where.labelled("id", labels)
    if waiting:
        label, *_ = label_keys(labels or {}) or [ALL_LABELS]
        where.add("id IN (SELECT session FROM jingwei_inbox WHERE label = ? AND kind <> 'budget')", label)
    # The sum keeps PostgreSQL from walking all Sessions by time, in search of the few that are wanted.
    order = "updated + 0" if labels or waiting else "updated"
    query = (
        "SELECT id, agent, turn, state, detail, updated, "
        "state <> 'running' AND open_claim IS NOT NULL, labels "
        f"FROM jingwei_sessions WHERE {where} ORDER BY {order} DESC"
    )
    if limit is not None:
        query += f" LIMIT {max(int(limit), 0)}"
    rows = await journal.database.transact(lambda sql: sql(query, *where.values), "read")
    return [
        SessionSummary(
            **dict(zip(SessionSummary.model_fields, (*row[:-1], json.loads(row[-1])), strict=True))
        )
        for row in rows
    ]
