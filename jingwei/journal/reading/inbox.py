"""Everything that waits for a person, oldest first."""

import asyncio
import json
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Any, Literal, get_args

from pydantic import Field

from jingwei.core import keys, names
from jingwei.core import records as kinds
from jingwei.core.answers import check_labels
from jingwei.core.errors import Refused
from jingwei.core.records import Record, is_a
from jingwei.core.report import Pending, WaitKind
from jingwei.journal.cipher import Cipher
from jingwei.journal.indexes import ALL_LABELS, label_keys
from jingwei.journal.journal import Journal
from jingwei.journal.log import RECORD_COLUMNS, decode_row
from jingwei.journal.reading.filters import Where
from jingwei.journal.sql import Sql

InboxKind = Literal[WaitKind, "budget"]

_PAGE = 100


class InboxItem(Pending):
    """It serves as the target of an answer."""

    kind: InboxKind  # type: ignore[assignment]
    since: float
    """When it began to wait, in seconds since the epoch."""
    request: str = Field(repr=False)
    """The message that opened its Task."""
    labels: dict[str, str]
    message: str | None = None
    """For a Task that is out of budget, what ran out."""


async def inbox(
    journal: Journal,
    *,
    labels: Mapping[str, str] | None = None,
    agent: str | None = None,
    kind: str | Collection[str] | None = None,
    tool: str | None = None,
) -> AsyncIterator[InboxItem]:
    if kind is None:
        kind = get_args(WaitKind)
    wanted = [kind] if isinstance(kind, str) else list(kind)
    if not set(wanted) <= set(get_args(InboxKind)):
        raise Refused("invalid", f"The kinds in the inbox are: {', '.join(get_args(InboxKind))}.")
    if not wanted:
        return
    first_label, *more_labels = label_keys(check_labels(labels)) or [ALL_LABELS]
    where = Where()
    where.add("i.label = ?", first_label)
    for label in more_labels:
        where.add(
            "EXISTS (SELECT 1 FROM jingwei_labels l WHERE l.label = ? AND l.session = i.session)", label
        )
    where.add(f"i.kind IN ({', '.join('?' * len(wanted))})", *wanted)
    if "budget" not in wanted:
        where.add("i.kind <> 'budget'")  # Spelled as in the index that leaves these out.
    where.equal("i.agent", agent)
    where.equal("i.tool", tool)
    query = (
        "SELECT i.since, i.session, i.kind, s.turn, s.open_claim, s.labels "
        f"FROM jingwei_inbox i JOIN jingwei_sessions s ON s.id = i.session WHERE {where} "
        f"AND (i.since, i.session, i.kind) > (?, ?, ?) ORDER BY i.since, i.session, i.kind LIMIT {_PAGE}"
    )
    after: tuple[float, str, str] = (-1.0, "", "")

    def page(sql: Sql) -> list[InboxItem]:
        rows = sql(query, *where.values, *after)
        records = _records_of(sql, rows, journal.cipher)
        return [_item(row, records) for row in rows]

    while True:
        items = await journal.database.transact(page, "read")
        for item in items:
            yield item
        if len(items) < _PAGE:
            return
        after = items[-1].since, items[-1].session_id, items[-1].kind
        await asyncio.sleep(0)  # SQLite's transactions do not yield


def _request_key(task: str) -> str:
    return keys.user_message(names.first_turn(task))


def _records_of(
    sql: Sql, rows: Sequence[tuple[Any, ...]], cipher: Cipher | None
) -> dict[tuple[str, str], Record]:
    """The records that a page of items is made from, in one query."""
    wanted = []
    for _, session, _, turn, open_claim, _ in rows:
        wanted += [(session, keys.closed(turn)), (session, _request_key(names.task_of(turn)))]
        if open_claim:
            wanted += [(session, open_claim), (session, _request_key(keys.task_of(open_claim)))]
    if not wanted:
        return {}
    query = (
        f"WITH wanted (s, k) AS (VALUES {', '.join(['(?, ?)'] * len(wanted))}) "
        f"SELECT session, {RECORD_COLUMNS}, body FROM wanted JOIN jingwei_records ON session = s AND key = k"
    )
    found = sql(query, *(part for pair in wanted for part in pair))
    return {(row[0], row[2]): decode_row(row[1:], cipher) for row in found}


def _item(row: tuple[Any, ...], records: dict[tuple[str, str], Record]) -> InboxItem:
    since, session, kind, turn, open_claim, labels = row
    closed = records[session, keys.closed(turn)]
    assert is_a(closed, kinds.TurnClosed)
    report = closed.data.report
    details: dict[str, Any] = {
        "session_id": session,
        "task_id": report.task_id,
        "turn_id": turn,
        "agent": report.agent,
    }
    if report.pending and report.pending.kind == kind:
        details = dict(vars(report.pending))
    elif kind == "budget":
        details["message"] = report.message
    else:  # An unknown outcome that has outlasted its Task.
        claim, place = records[session, open_claim], keys.place_of(open_claim)
        assert is_a(claim, kinds.ToolCall)
        details |= {
            "tool": claim.data.tool,
            "arguments": claim.data.arguments,
            "task_id": keys.task_of(open_claim),
        }
        details |= {"call_key": place.operation, "attempt": place.attempt}
    request = records[session, _request_key(details["task_id"])]
    assert is_a(request, kinds.Spoke)
    return InboxItem(
        **details | {"kind": kind}, since=since, request=request.data.said.text, labels=json.loads(labels)
    )
