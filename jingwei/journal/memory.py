"""What a worker remembers of a Session, so that a step needs no reads.

Records are never rewritten, so what has been read stays true. Only "there is nothing newer" can go stale,
and a write checks exactly that as it commits (see `Journal.transact`). A memory reaches back to the Session's
last completed Task, and can be dropped at any moment.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from jingwei.core import keys, names
from jingwei.core import records as kinds
from jingwei.core.budget import NOTHING, Usage
from jingwei.core.records import Record, is_a
from jingwei.journal.head import Head

NEEDS_BODY = tuple(
    body.kind for body in (kinds.ToolCall, kinds.ToolSkipped, kinds.Notice, kinds.ToolConflict)
)
"""Of other records, the columns are enough."""

_BULKY = frozenset(body.kind for body in (kinds.Streamed, kinds.ToolContent, kinds.StoredImage))
_KEPT_WHOLE = 24
_BEGINS_WORK = frozenset(body.kind for body in (kinds.TurnOpened, kinds.ModelRequest, kinds.ToolCall))
_ENDS_WORK = frozenset(
    body.kind
    for body in (kinds.Streamed, kinds.ModelResponse, kinds.ToolResult, kinds.ToolFailure, kinds.ToolExit)
)


@dataclass
class Tally:
    """The sums over the latest Task's records."""

    task: str = ""
    spent: Usage = NOTHING
    by_model: dict[str, Usage] = field(default_factory=dict)
    """Charges since the last Turn closed. Those that no model caused are under the empty name."""
    unanswered: tuple[str, ...] = ()
    """The keys of model requests that have no response."""
    notices: tuple[Record, ...] = ()
    """Since the last Turn closed."""
    last_at: float = 0
    """When the Task was last at work."""
    is_reviewed: bool = False
    """A review has come since then, so a result that follows is no work of the Task's."""

    def plus(self, records: Sequence[Record]) -> "Tally":
        if not records:
            return self
        tally = replace(self, by_model=dict(self.by_model))
        for record in records:
            tally._add(record)
        return tally

    def _add(self, record: Record) -> None:
        kind = record.kind
        if kind == kinds.TurnOpened.kind:
            task = names.task_of(record.turn)
            if task != self.task:
                self.task, self.spent, self.by_model = task, NOTHING, {}
        elif kind == kinds.ModelRequest.kind:
            self.unanswered += (record.key,)
        elif kind == kinds.ModelResponse.kind:
            self.unanswered = tuple(key for key in self.unanswered if keys.response_to(key) != record.key)
        elif kind in (kinds.Notice.kind, kinds.ToolConflict.kind):
            self.notices += (record,)
        elif kind == kinds.TurnClosed.kind:
            self.notices, self.by_model = (), {}
        if names.task_of(record.turn) != self.task:
            return
        if kind in _BEGINS_WORK or kind == kinds.Review.kind:
            self.is_reviewed = kind == kinds.Review.kind
        if kind in _BEGINS_WORK or (kind in _ENDS_WORK and not self.is_reviewed):
            self.last_at = record.at
        if record.charge is not NOTHING:
            model = record.model or ""
            self.spent += record.charge
            self.by_model[model] = self.by_model.get(model, NOTHING) + record.charge


class SessionMemory:
    def __init__(self) -> None:
        self.head: Head | None = None
        """The Session's row, as of the last record here. None until the journal has been read."""
        self._shared_keys: set[str] = set()
        self._start_after(0)

    def _start_after(self, seq: int) -> None:
        self.last = self._since = self._whole_after = seq
        self.tally = Tally()
        self.writes: dict[str, list[str]] = defaultdict(list)
        """The keys of the claims on each write, by its fingerprint."""
        self.repeats_refused: set[str] = set()
        self._keys: set[str] = set()
        self._whole: dict[str, Record] = {}
        self._opened: Record | None = None

    def align(self, head: Head) -> None:
        """Drop what no longer matters, or no longer holds, now that the Session's row says this."""
        if self.head and (self.head.created != head.created or head.last < self.last):
            self._shared_keys = set()
            self._start_after(head.settled)
        elif head.settled != self._since:
            self._start_after(head.settled)
        self.head = head

    def add(self, records: Sequence[Record], *, whole: bool) -> None:
        """Take in the next records. Unless they are `whole`, only those of `NEEDS_BODY` have a body."""
        self.tally = self.tally.plus(records)
        for record in records:
            self.last = record.seq
            self._keys.add(record.key)
            self._index(record)
            if not whole:
                self._whole_after = record.seq
            elif record.kind not in _BULKY:
                self._whole[record.key] = record
                self.remember(record)
        while len(self._whole) > _KEPT_WHOLE:
            self._whole_after = max(self._whole_after, self._whole.pop(next(iter(self._whole))).seq)

    def remember(self, record: Record) -> None:
        """Keep hold of a record that every step of a Turn needs."""
        if record.kind == kinds.TurnOpened.kind:
            self._opened = record
        elif record.kind == kinds.StoredPrefix.kind:
            self._shared_keys.add(record.key)

    def has(self, key: str, head: Head) -> bool | None:
        """None if only the journal can tell."""
        if key in self._keys or key in self._shared_keys:
            return True
        is_open_task = (
            head.state != "completed" and head.turn and keys.belongs_to(key, names.task_of(head.turn))
        )
        return False if self._since == 0 or is_open_task else None

    def get(self, key: str) -> Record | None:
        return self._opened if self._opened and self._opened.key == key else self._whole.get(key)

    def after(self, seq: int, wanted: Iterable[str]) -> list[Record] | None:
        """The records of these kinds past `seq`, or None unless all of them are here."""
        if seq < self._whole_after or not _BULKY.isdisjoint(wanted):
            return None
        return [record for record in self._whole.values() if record.seq > seq and record.kind in wanted]

    def _index(self, record: Record) -> None:
        if is_a(record, kinds.ToolCall) and record.data.effect == "write":
            claim = record.data
            as_asked = None if claim.edited else claim.digest  # A deploy may change the defaults.
            for fingerprint in {claim.fingerprint, claim.meaning, as_asked}:
                if fingerprint:
                    self.writes[fingerprint].append(record.key)
        elif is_a(record, kinds.ToolSkipped) and record.data.fingerprint:
            self.repeats_refused.add(record.data.fingerprint)
