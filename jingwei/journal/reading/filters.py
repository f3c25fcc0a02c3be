"""The conditions that the views across Sessions share."""

from collections.abc import Mapping
from datetime import datetime

from jingwei.core.answers import check_labels
from jingwei.core.errors import Refused
from jingwei.journal.indexes import label_keys

Moment = datetime | float
"""A time, or seconds since the epoch."""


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
        if value is None:
            return
        if not (isinstance(value, str) and value.isprintable()):
            raise Refused("invalid", f"The {column.rpartition('.')[2]} to look for must be printable text.")
        self.add(f"{column} = ?", value)

    def labelled(self, session_column: str, labels: Mapping[str, str] | None) -> None:
        for label in label_keys(check_labels(labels)):
            self.add(f"{session_column} IN (SELECT session FROM jingwei_labels WHERE label = ?)", label)

    def between(self, column: str, since: Moment | None, until: Moment | None) -> None:
        """From `since`, up to but not including `until`."""
        for comparison, moment in ((">=", since), ("<", until)):
            if isinstance(moment, datetime):
                self.add(f"{column} {comparison} ?", moment.timestamp())
            elif isinstance(moment, int | float):
                self.add(f"{column} {comparison} ?", float(moment))
            elif moment is not None:
                raise Refused("invalid", "Give a time as a datetime, or as seconds since the epoch.")
