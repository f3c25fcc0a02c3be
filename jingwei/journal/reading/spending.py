"""Usage and cost across Sessions. A Turn counts once it has closed, at the time that it closed."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from jingwei.core.budget import NOTHING, Usage
from jingwei.core.data import Frozen
from jingwei.core.errors import Refused
from jingwei.journal.indexes import SPENDING_COLUMNS
from jingwei.journal.journal import Journal
from jingwei.journal.reading.filters import Moment, Where

_COLUMNS = {"agent": "p.agent", "model": "p.model", "session": "p.session"}
_PERIODS = {"hour": "%Y-%m-%dT%H:00Z", "day": "%Y-%m-%d", "month": "%Y-%m"}
_LABEL = "label:"


class UsageRow(Frozen):
    group: dict[str, str]
    """A value for each thing that was grouped by. It is empty where a Session lacks that label."""
    usage: Usage


async def usage(
    journal: Journal,
    *,
    by: str | Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    agent: str | None = None,
    model: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
) -> list[UsageRow]:
    by = [by] if isinstance(by, str) else list(by)
    expressions = [_expression(name) for name in by]
    where = Where()
    where.labelled("p.session", labels)
    where.equal("p.agent", agent)
    where.equal("p.model", model)
    where.between("p.at", since, until)
    sums = [f"sum(p.{column})" for column in SPENDING_COLUMNS]
    query = f"SELECT {', '.join(expressions + sums)} FROM jingwei_spending p"
    if any(name.startswith(_LABEL) for name in by):
        query += " JOIN jingwei_sessions s ON s.id = p.session"
    query += f" WHERE {where}"
    if by:
        query += f" GROUP BY {', '.join(str(place) for place in range(1, len(by) + 1))}"

    totals: dict[tuple[str, ...], Usage] = {}
    for row in await journal.database.transact(lambda sql: sql(query, *where.values), "read"):
        group = tuple(_value(name, stored) for name, stored in zip(by, row, strict=False))
        amounts = {
            column: amount or 0 for column, amount in zip(SPENDING_COLUMNS, row[len(by) :], strict=True)
        }
        totals[group] = totals.get(group, NOTHING) + Usage(**amounts)
    return [
        UsageRow(group=dict(zip(by, group, strict=True)), usage=totals[group]) for group in sorted(totals)
    ]


def _expression(name: str) -> str:
    """The database groups more finely than asked, by hours or sets of labels. `_value` does the rest."""
    if name in _COLUMNS:
        return _COLUMNS[name]
    if name in _PERIODS:
        return "round(p.at / 3600 - 0.5)"  # Not every SQLite has floor().
    if isinstance(name, str) and name.startswith(_LABEL):
        return "s.labels"
    choices = ", ".join([*_COLUMNS, *_PERIODS, f"{_LABEL}NAME"])
    raise Refused("invalid", f"Usage cannot be grouped by {name!r}. Choose from: {choices}.")


def _value(name: str, stored: str | float) -> str:
    if name in _PERIODS:
        return datetime.fromtimestamp(float(stored) * 3600, UTC).strftime(_PERIODS[name])
    if name.startswith(_LABEL):
        return str(json.loads(str(stored)).get(name.removeprefix(_LABEL), ""))
    return str(stored)
