"""The conditions that the views across Sessions share."""

import math
from collections.abc import Mapping
from datetime import UTC, date, datetime, time

from jingwei.core.answers import check_labels
from jingwei.core.errors import Refused
from jingwei.journal.indexes import label_keys

Moment = datetime | date | float
"""A time, the start of a day in UTC, or seconds since the epoch."""


def check_filter(name: str, value: str | None) -> None:
    if not (value is None or (isinstance(value, str) and value.isprintable())):
        raise Refused("invalid", f"The {name} to look for must be printable text.")


def _seconds(moment: Moment) -> float:
    if isinstance(moment, datetime):
        return moment.timestamp()
    if isinstance(moment, date):
        return datetime.combine(moment, time(), UTC).timestamp()
    if isinstance(moment, int | float) and math.isfinite(moment):
        return float(moment)
    raise Refused("invalid", "Give a time as a datetime, a date, or seconds since the epoch.")


class Where:
    """Collects conditions, and the values of their `?` marks."""

    def __init__(self) -> None:
        self._conditions: list[str] = []
        self.values: list[object] = []

    def __str__(self) -> str:
        return " AND ".join(self._conditions) or "1 = 1"

    def add(self, condition: str, *values: object) -> None:
        self._conditions.append(condition)
        self.values += values

    def equal(self, column: str, value: str | None) -> None:
        check_filter(column.rpartition(".")[2], value)
        if value is not None:
            self.add(f"{column} = ?", value)

    def labelled(self, session_column: str, labels: Mapping[str, str] | None) -> None:
        for label in label_keys(check_labels(labels)):
            self.add(f"{session_column} IN (SELECT session FROM jingwei_labels WHERE label = ?)", label)

    def between(self, column: str, since: Moment | None, until: Moment | None) -> None:
        """From `since`, up to but not including `until`."""
        for comparison, moment in ((">=", since), ("<", until)):
            if moment is not None:
                self.add(f"{column} {comparison} ?", _seconds(moment))
