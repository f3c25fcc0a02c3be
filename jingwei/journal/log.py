"""One Session's records, inside one transaction. Each has a key, and the first write of a key wins."""

import time
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

from jingwei.core.budget import NOTHING, Usage
from jingwei.core.errors import JournalError
from jingwei.core.records import EMPTY_BODY, Body, Record, WantedT, is_a
from jingwei.core.report import CANCELLED, SUPERSEDED, Halt
from jingwei.journal.cipher import Cipher, WrongKey, is_sealed
from jingwei.journal.head import Head
from jingwei.journal.memory import NEEDS_BODY, SessionMemory, Tally
from jingwei.journal.sql import Sql, Statement

RECORD_COLUMNS = "seq, key, kind, turn, scope, at, charge, model"
_SELECT = f"SELECT {RECORD_COLUMNS}, body FROM jingwei_records WHERE session = ?"
_SELECT_FOR_MEMORY = (
    f"SELECT {RECORD_COLUMNS}, CASE WHEN kind IN {NEEDS_BODY!r} THEN body END FROM jingwei_records "
    "WHERE session = ? AND seq > ? AND seq <= ? ORDER BY seq"
)
# In a Session that has been deleted, the name comes out as NULL, which the column refuses.
_INSERT = (
    f"INSERT INTO jingwei_records (session, {RECORD_COLUMNS}, body) "
    "VALUES ((SELECT id FROM jingwei_sessions WHERE id = ?), ?, ?, ?, ?, ?, ?, ?, ?, ?)"
)
_PAGE = 64

NO_KEY = "The journal is encrypted, and JINGWEI_KEYS is not set. Set it to the key that the workers use."


class NotRemembered(Exception):
    """A transaction that ran on memory alone needs the database after all."""


class SessionLog:
    """Writes are collected, and go to the database as one. With no `sql`, reads come from `memory` alone."""

    def __init__(
        self,
        session: str,
        cipher: Cipher | None,
        head: Head | None,
        sql: Sql | None,
        memory: SessionMemory | None = None,
        *,
        create: bool = False,
    ) -> None:
        self.session = session
        self.exists = head is not None or create
        self.head = copy(head) if head else Head()
        self.written: list[Record] = []
        self._cipher, self._stored_head, self._sql, self._memory = cipher, head, sql, memory
        self._statements: list[Statement] = []
        if memory and sql:
            self._catch_up(memory)

    # The Session's state

    def holds(self, turn: str) -> bool:
        return self.head.turn == turn and self.head.state == "running"

    def require(self, turn: str) -> None:
        """New work belongs to the running Turn alone, and only until it is cancelled."""
        if not self.holds(turn):
            raise Halt(SUPERSEDED)
        if self.head.cancelling:
            raise Halt(CANCELLED)

    def touch(self) -> None:
        """Call this after changing the head, other than its open claim."""
        self.head.updated = max(time.time(), self.head.updated + 1e-6)

    @property
    def memory(self) -> SessionMemory:
        """What was stored before this transaction."""
        if self._memory is None:
            self._memory = SessionMemory()
            self._catch_up(self._memory)
        return self._memory

    @property
    def tally(self) -> Tally:
        return self.memory.tally.plus(self.written)

    # Reading

    def has(self, key: str) -> bool:
        known = self._is_known(key)
        return self.get(key) is not None if known is None else known

    def get(self, key: str) -> Record | None:
        if self._is_known(key) is False:
            return None
        if record := next((record for record in self.written if record.key == key), None):
            return record
        if self._memory and (record := self._memory.get(key)):
            return record
        for row in self.query(f"{_SELECT} AND key = ?", self.session, key):
            record = decode_row(row, self._cipher)
            if self._memory:
                self._memory.remember(record)
        return record

    def find(self, key: str, wanted: type[WantedT]) -> Record[WantedT] | None:
        record = self.get(key)
        return record if is_a(record, wanted) else None

    def read(self, key: str, wanted: type[WantedT]) -> Record[WantedT]:
        """A record that others refer to."""
        if record := self.find(key, wanted):
            return record
        raise JournalError(f"The journal has no record {key!r} in Session {self.session!r}. Was it deleted?")

    def scan(self, after: int = 0, kinds: Sequence[str] = (), *, backward: bool = False) -> Iterator[Record]:
        """Records past a cursor, read a page at a time. Going backward, from `after` down."""
        if self._memory and kinds and not backward and not self.written:
            remembered = self._memory.after(after, kinds)
            if remembered is not None:
                yield from remembered
                return
        of_kinds = f" AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        order = "< ? ORDER BY seq DESC" if backward else "> ? ORDER BY seq"
        while True:
            rows = self.query(
                f"{_SELECT}{of_kinds} AND seq {order} LIMIT {_PAGE}", self.session, *kinds, after
            )
            yield from (decode_row(row, self._cipher) for row in rows)
            if len(rows) < _PAGE:
                return
            after = rows[-1][0]

    def scan_for(
        self, wanted: type[WantedT], after: int, *, backward: bool = False
    ) -> Iterator[Record[WantedT]]:
        return (r for r in self.scan(after, (wanted.kind,), backward=backward) if is_a(r, wanted))

    def query(self, statement: str, *parameters: Any) -> Sequence[tuple[Any, ...]]:
        if self._sql is None:
            raise NotRemembered
        while self._statements:  # so that it sees what has been written
            waiting, values = self._statements.pop(0)
            self._sql(waiting, *values)
        return self._sql(statement, *parameters)

    # Writing

    def put(
        self,
        key: str,
        turn: str,
        body: Body,
        *,
        scope: str = "",
        charge: Usage = NOTHING,
        model: str | None = None,
    ) -> bool:
        """Append, unless the key is taken."""
        if not self.exists:  # deleted by the host while work was under way
            raise Halt(SUPERSEDED)
        if self.has(key):
            return False
        self.head.last += 1
        seq, at, stored = self.head.last, time.time(), body.__pydantic_serializer__.to_json(body)
        record: Record = Record(
            seq=seq,
            key=key,
            kind=body.kind,
            turn=turn,
            scope=scope,
            at=at,
            charge=charge,
            model=model,
            stored=stored,
        )
        record.data = body
        self.written.append(record)
        amounts = None if charge is NOTHING else charge.model_dump_json(exclude_defaults=True)
        sealed = self._cipher.seal(stored) if self._cipher else stored
        self.execute(_INSERT, self.session, seq, key, body.kind, turn, scope, at, amounts, model, sealed)
        return True

    def execute(self, statement: str, *parameters: Any) -> None:
        self._statements.append((statement, parameters))

    def statements(self) -> list[Statement]:
        """What is left to run, to commit this transaction. The head goes first, because it is the lock."""
        if self._stored_head is None:
            return [self.head.insert(self.session), *self._statements] if self.written else self._statements
        if self.head == self._stored_head:
            return self._statements
        return [self.head.update(self.session, self._stored_head), *self._statements]

    def _is_known(self, key: str) -> bool | None:
        for record in self.written:
            if record.key == key:
                return True
        return self._memory.has(key, self.head) if self._memory else None

    def _catch_up(self, memory: SessionMemory) -> None:
        head = self._stored_head or Head()
        memory.align(head)
        if memory.last < head.last:
            rows = self.query(_SELECT_FOR_MEMORY, self.session, memory.last, head.last)
            memory.add([decode_row(row, self._cipher) for row in rows], whole=False)
        if self._stored_head is None:
            memory.head = None


def decode_row(row: Sequence[Any], cipher: Cipher | None) -> Record:
    """`row` has `RECORD_COLUMNS`, and then the body."""
    seq, key, kind, turn, scope, at, amounts, model, stored = row
    stored = EMPTY_BODY if stored is None else stored
    if is_sealed(stored):
        if cipher is None:
            raise WrongKey(NO_KEY)
        stored = cipher.open(stored)
    charge = Usage.model_validate_json(amounts, extra="ignore") if amounts else NOTHING
    return Record(
        seq=seq, key=key, kind=kind, turn=turn, scope=scope, at=at, charge=charge, model=model, stored=stored
    )
