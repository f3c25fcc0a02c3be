"""Usage and cost across Sessions. A Turn counts once it has closed, at the time that it closed."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from jingwei.core.budget import NOTHING, Usage
from jingwei.core.data import Frozen
from jingwei.core.errors import Refused
from jingwei.core.names import check_name
from jingwei.journal.indexes import SPENDING_COLUMNS, start_of_label_keys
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
    expressions: list[str] = []
    tables = ["jingwei_spending p"]
    values: list[object] = []
    for name in by:
        if not (isinstance(name, str) and name.startswith(_LABEL)):
            expressions.append(_expression(name))
            continue
        start = start_of_label_keys(check_name("A label's name", name.removeprefix(_LABEL)))
        label = f"l{len(tables)}"
        expressions.append(f"{label}.label")
        tables.append(
            f"jingwei_labels {label} ON {label}.session = p.session "
            f"AND substr({label}.label, 1, {len(start)}) = ?"
        )
        values.append(start)

    where = Where()
    where.labelled("p.session", labels)
    where.equal("p.agent", agent)
    where.equal("p.model", model)
    where.between("p.at", since, until)
    sums = [f"sum(p.{column})" for column in SPENDING_COLUMNS]
    query = f"SELECT {', '.join(expressions + sums)} FROM {' LEFT JOIN '.join(tables)} WHERE {where}"
    if by:
        query += f" GROUP BY {', '.join(str(place) for place in range(1, len(by) + 1))}"

    totals: dict[tuple[str, ...], Usage] = {}
    # A total over all Sessions can take seconds, and must not hold up a worker that shares this loop.
    for row in await journal.database.snapshot(lambda sql: sql(query, *values, *where.values)):
        group = tuple(_value(name, stored) for name, stored in zip(by, row, strict=False))
        amounts = {
            column: amount or 0 for column, amount in zip(SPENDING_COLUMNS, row[len(by) :], strict=True)
        }
        totals[group] = totals.get(group, NOTHING) + Usage(**amounts)
    return [
        UsageRow(group=dict(zip(by, group, strict=True)), usage=totals[group]) for group in sorted(totals)
    ]


def _expression(name: str) -> str:
    """For any period the database groups by hours, and `_value` does the rest."""
    if name in _COLUMNS:
        return _COLUMNS[name]
    if name in _PERIODS:
        return "CAST(p.at * 1000000 AS BIGINT) / 3600000000"  # Not every SQLite has floor().
    choices = ", ".join([*_COLUMNS, *_PERIODS, f"{_LABEL}NAME"])
    raise Refused("invalid", f"Usage cannot be grouped by {name!r}. Choose from: {choices}.")


def _value(name: str, stored: str | int | None) -> str:
    if stored is None:
        return ""
    if name in _PERIODS:
        return datetime.fromtimestamp(int(stored) * 3600, UTC).strftime(_PERIODS[name])
    if name.startswith(_LABEL):
        return str(json.loads(str(stored))[1])
    return str(stored)
