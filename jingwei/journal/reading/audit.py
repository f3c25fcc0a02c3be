"""Who decided what: approvals, edits, denials, reviews, grants and cancels, oldest first."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any, Literal

from pydantic import Field

from jingwei.core import keys, names
from jingwei.core import records as kinds
from jingwei.core.data import Frozen, JsonObject
from jingwei.core.records import Record, is_a
from jingwei.journal.journal import Journal
from jingwei.journal.log import RECORD_COLUMNS, SessionLog, decode_row
from jingwei.journal.reading.filters import Moment, Where, check_filter
from jingwei.journal.standing import closed_report

_PAGE = 200


class AuditEntry(Frozen):
    at: float
    action: Literal["approved", "edited", "denied", "executed", "not_executed", "granted", "cancelled"]
    """`edited` is an approval with other arguments. `executed` and `not_executed` settle a review."""
    by: str | None
    session_id: str
    task_id: str
    agent: str
    labels: dict[str, str]
    tool: str | None = None
    call_key: str | None = None
    arguments: JsonObject | None = Field(default=None, repr=False)
    """Those that were decided on; for an edit, the new ones."""
    proposed: JsonObject | None = Field(default=None, repr=False)
    """For an edit, those that the person was shown."""
    text: str | None = Field(default=None, repr=False)
    """The reason or the remark that was given, or the result that a review stated."""
    amounts: dict[str, float] | None = None


async def audit(
    journal: Journal,
    *,
    session: str | None = None,
    labels: Mapping[str, str] | None = None,
    agent: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
) -> AsyncIterator[AuditEntry]:
    where = Where()
    # Spelled as in the index, which holds only these.
    where.add("kind IN ('approval', 'review', 'grant', 'cancel_requested')")
    where.equal("session", session)
    where.labelled("session", labels)
    where.between("at", since, until)
    check_filter("agent", agent)
    query = (
        f"SELECT session, {RECORD_COLUMNS}, body FROM jingwei_records WHERE {where} "
        f"AND (at, session, seq) > (?, ?, ?) ORDER BY at, session, seq LIMIT {_PAGE}"
    )
    after: tuple[Any, ...] = (-1.0, "", 0)
    while True:
        rows = await journal.database.transact(lambda sql: sql(query, *where.values, *after), "read")  # noqa: B023
        for row in rows:
            record = decode_row(row[1:], journal.cipher)
            entry = await journal.transact(row[0], partial(_entry, record=record), "read")
            if entry and agent in (None, entry.agent):
                yield entry
            after = record.at, row[0], record.seq
        if len(rows) < _PAGE:
            return
        await asyncio.sleep(0)  # SQLite's transactions do not yield


def _entry(log: SessionLog, record: Record) -> AuditEntry | None:
    turn = record.turn
    if is_a(record, kinds.Review):  # It may come long after the Task that made the call.
        turn = names.first_turn(keys.task_of(record.key))
    opened = log.find(keys.opened(turn), kinds.TurnOpened)
    details = _details(log, record, opened.data) if opened else None
    if opened is None or details is None:
        return None
    return AuditEntry(
        at=record.at,
        session_id=log.session,
        task_id=names.task_of(turn),
        agent=opened.data.agent,
        labels=log.head.labels,
        **details,
    )


def _details(log: SessionLog, record: Record, opened: kinds.TurnOpened) -> dict[str, Any] | None:
    if is_a(record, kinds.Grant):
        amounts = json.loads(record.data.amounts.model_dump_json(exclude_defaults=True))
        return {"action": "granted", "by": record.data.by, "text": record.data.why, "amounts": amounts}
    if is_a(record, kinds.CancelRequested):
        is_for_the_task = record.key == keys.cancel(names.task_of(record.turn))
        return {"action": "cancelled", "by": record.data.by} if is_for_the_task else None

    place = keys.place_of(record.key)
    if is_a(record, kinds.Review):
        review, claim = record.data, log.read(keys.claim(place.operation, place.attempt or 1), kinds.ToolCall)
        return {
            "action": "executed" if review.executed else "not_executed",
            "by": review.by,
            "tool": review.tool,
            "call_key": place.operation,
            "arguments": claim.data.arguments,
            "text": review.result,
        }
    assert is_a(record, kinds.Approval) and opened.answer is not None
    approval, waited = record.data, closed_report(log, opened.answer.to)
    shown = waited.pending.arguments if waited and waited.pending else None
    is_edit = approval.arguments not in (None, shown)
    return {
        "action": "edited" if is_edit else "approved" if approval.approved else "denied",
        "by": approval.by,
        "tool": approval.tool,
        "call_key": place.operation,
        "arguments": approval.arguments if is_edit else shown,
        "proposed": shown if is_edit else None,
        "text": approval.remark,
    }
