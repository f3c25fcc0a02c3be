"""One Session's records, inside one transaction. Each has a key, and the first write of a key wins."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from jingwei.core.budget import NOTHING, Usage
from jingwei.core.data import JsonObject
from jingwei.core.errors import JournalError
from jingwei.core.report import SUPERSEDED, Halt
from jingwei.journal.cipher import Cipher, WrongKey, is_sealed
from jingwei.journal.sql import Sql

VERSION = 1
_SELECT = "SELECT seq, key, kind, turn, scope, at, charge, body FROM jingwei_records WHERE session = ?"
_LAST = "SELECT coalesce(max(seq), 0) FROM jingwei_records WHERE session = ?"
_INSERT = (
    f"INSERT INTO jingwei_records VALUES (?, ({_LAST}) + 1, ?, ?, ?, ?, ?, ?, ?) "
    "ON CONFLICT (session, key) DO NOTHING RETURNING seq"
)
_PAGE = 64

NO_KEY = "The journal is encrypted, and JINGWEI_KEYS is not set. Set it to the key that the workers use."


@dataclass(frozen=True, slots=True)
class Record:
    seq: int
    key: str
    kind: str
    turn: str
    """The Turn that wrote it."""
    scope: str
    at: float
    charge: Usage
    body: JsonObject = field(repr=False)


@dataclass(slots=True)
class Head:
    """Where a Session stands. It changes only as a Turn opens or closes."""

    agent: str = ""
    turn: str = ""
    state: str = ""
    detail: str = ""
    """The kind of wait, or the stop reason."""
    mark: int = 0
    """The last record of the last Turn that closed."""
    pins: list[int] = field(default_factory=list)


class SessionLog:
    def __init__(self, sql: Sql, session: str, cipher: Cipher | None, *, lock: bool) -> None:
        self.sql, self.session, self._cipher = sql, session, cipher
        # Holding the Session's row puts its writers in one order, so a reader's cursor misses nothing.
        query = "SELECT agent, head, state, detail, mark, pins FROM jingwei_sessions WHERE id = ?"
        rows = sql(query + (sql.row_lock if lock else ""), session)
        self.exists = bool(rows)
        self.head = Head()
        for agent, turn, state, detail, mark, pins in rows:
            self.head = Head(agent, turn, state, detail, mark, json.loads(pins))

    def holds(self, turn: str) -> bool:
        return self.head.turn == turn and self.head.state == "running"

    def require(self, turn: str) -> None:
        """New work belongs to the running Turn alone."""
        if not self.holds(turn):
            raise Halt(SUPERSEDED)

    def save_head(self) -> None:
        head = self.head
        self.sql(
            "UPDATE jingwei_sessions SET agent = ?, head = ?, state = ?, detail = ?, mark = ?, pins = ?, "
            "updated = ? WHERE id = ?",
            *(head.agent, head.turn, head.state, head.detail, head.mark, json.dumps(head.pins)),
            *(time.time(), self.session),
        )

    @property
    def last(self) -> int:
        return int(self.sql(_LAST, self.session)[0][0])

    @property
    def origin(self) -> object:
        """Differs between a Session and one that was made under its name after it was deleted."""
        return self.sql("SELECT key, at FROM jingwei_records WHERE session = ? AND seq = 1", self.session)

    def put(
        self,
        key: str,
        kind: str,
        turn: str,
        body: JsonObject,
        *,
        scope: str = "",
        charge: Usage | None = None,
    ) -> bool:
        """Append, unless the key is taken. The body may hold pydantic models."""
        if not self.exists:  # deleted by the host while work was under way
            raise Halt(SUPERSEDED)
        data = to_json({"version": VERSION, **body})
        taken = self.sql(
            _INSERT,
            *(self.session, self.session, key, kind, turn, scope, time.time()),
            charge and charge.model_dump_json(exclude_defaults=True),
            self._cipher.seal(data) if self._cipher else data,
        )
        return bool(taken)

    def get(self, key: str) -> Record | None:
        rows = self.sql(f"{_SELECT} AND key = ?", self.session, key)
        return self._record(rows[0]) if rows else None

    def read(self, key: str) -> JsonObject:
        """The body of a record that others refer to."""
        if record := self.get(key):
            return record.body
        raise JournalError(f"The journal has no record {key!r} in Session {self.session!r}. Was it deleted?")

    def scan(
        self, after: int = 0, kinds: Sequence[str] = (), *, scope: str | None = None, backward: bool = False
    ) -> Iterator[Record]:
        """Records past a cursor, read a page at a time. Going backward, from `after` down."""
        filters = f" AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        filters += "" if scope is None else " AND scope = ?"
        order = "< ? ORDER BY seq DESC" if backward else "> ? ORDER BY seq"
        values = (self.session, *kinds, *(() if scope is None else (scope,)))
        while True:
            rows = self.sql(f"{_SELECT}{filters} AND seq {order} LIMIT {_PAGE}", *values, after)
            yield from map(self._record, rows)
            if len(rows) < _PAGE:
                return
            after = rows[-1][0]

    def _record(self, row: tuple[Any, ...]) -> Record:
        seq, key, kind, turn, scope, at, charge, data = row
        if is_sealed(data):
            if self._cipher is None:
                raise WrongKey(NO_KEY)
            data = self._cipher.open(data)
        try:
            body = from_json(data)
            version = body.pop("version", None)
        except (ValueError, TypeError, AttributeError):
            raise JournalError(f"Record {key!r} is damaged. Restore the journal from a backup.") from None
        if version != VERSION:
            raise JournalError(f"Record {key!r} has a version that this Jingwei does not know. Upgrade it.")
        return Record(seq, key, kind, turn, scope, at, parse_charge(charge), body)


def parse_charge(text: str | None) -> Usage:
    return Usage.model_validate_json(text) if text else NOTHING
