"""A Session's row: where it stands. Every change to a Session goes through it, so it is also the lock."""

import json
import time
from dataclasses import dataclass, field

from jingwei.journal.sql import Sql, Statement

_COLUMNS = (
    *("agent", "turn", "state", "detail", "mark", "pins", "settled", "cancelling", "labels"),
    *("created", "updated", "open_claim", "last_seq"),
)
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM jingwei_sessions WHERE id = ?"
INSERT = f"INSERT INTO jingwei_sessions ({', '.join(_COLUMNS)}, id) VALUES ({'?, ' * len(_COLUMNS)}?)"

# If the row is not as the writer last saw it, this gives NULL, which the column refuses.
_IF_UNCHANGED = "last_seq = CASE WHEN last_seq = ? AND created = ? THEN CAST(? AS BIGINT) END WHERE id = ?"
_ADVANCE = f"UPDATE jingwei_sessions SET open_claim = ?, {_IF_UNCHANGED}"
_REWRITE = f"UPDATE jingwei_sessions SET {' = ?, '.join(_COLUMNS[:-1])} = ?, {_IF_UNCHANGED}"


@dataclass
class Head:
    agent: str = ""
    turn: str = ""
    """The latest Turn."""
    state: str = ""
    """Its status."""
    detail: str = ""
    """The kind of wait, or the stop reason."""
    mark: int = 0
    """The last record of the last Turn that closed."""
    pins: tuple[int, ...] = ()
    settled: int = 0
    """The last record of the last Task that completed, and left no outcome unknown."""
    cancelling: bool = False
    """A cancel of the latest Task has been accepted."""
    labels: dict[str, str] = field(default_factory=dict)
    created: float = field(default_factory=time.time)
    """Tells a Session from one that was made under its name after it was deleted."""
    updated: float = field(default_factory=time.time)
    open_claim: str | None = None
    """The key of a claim on a write that has no outcome. There is never more than one."""
    last: int = 0
    """The last record."""

    @classmethod
    def read(cls, sql: Sql, session: str, *, lock: bool) -> "Head | None":
        for row in sql(_SELECT + (sql.row_lock if lock else ""), session):
            head = cls(*row)
            head.pins, head.labels = tuple(json.loads(row[5])), json.loads(row[8])
            head.cancelling = bool(head.cancelling)
            return head
        return None

    def insert(self, session: str) -> Statement:
        return INSERT, (*self._values(), self.last, session)

    def update(self, session: str, before: "Head") -> Statement:
        """It fails, and the transaction with it, unless the row still says what `before` says."""
        condition = (before.last, before.created, self.last, session)
        if self.updated == before.updated:  # Most transactions only add records, and touch no index here.
            return _ADVANCE, (self.open_claim, *condition)
        return _REWRITE, (*self._values(), *condition)

    def _values(self) -> tuple[object, ...]:
        return (
            *(self.agent, self.turn, self.state, self.detail, self.mark, json.dumps(self.pins), self.settled),
            *(int(self.cancelling), json.dumps(self.labels), self.created, self.updated, self.open_claim),
        )
