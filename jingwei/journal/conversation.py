"""The conversation, as a projection of the journal. A step reads only what is new."""

from itertools import chain, takewhile

from jingwei.core.actions import ActionProtocol, Exchange, Mistake, Said
from jingwei.core.context import BuildReport, Entry, Group
from jingwei.core.generation import Request
from jingwei.core.prompting import Prefix
from jingwei.journal.log import Record, SessionLog

_KINDS = ("said", "tool_result")
_MOST_CHARACTERS_PER_TOKEN = 8
_LEAST_CHARACTERS_PER_MESSAGE = 32


class Conversation:
    """What one agent can be shown."""

    def __init__(self, protocol: ActionProtocol, scope: str, window: int) -> None:
        self.groups: list[Group] = []
        self._protocol, self._scope = protocol, scope
        self._reach = window * _MOST_CHARACTERS_PER_TOKEN
        self._seen = self._size = 0
        self._first: object = None
        self._pins: list[int] = []

    def read(self, log: SessionLog) -> list[Entry]:
        """Entries for `extend`. This changes nothing that a repeated transaction could spoil."""
        self._pins = [] if self._scope else log.head.pins
        if self._seen or self._scope:  # A sub-agent's conversation begins at the request to it.
            request = None if self._seen else log.get(f"{self._scope}/request")
            after = request.seq - 1 if request else self._seen
            return [self._entry(record) for record in log.scan(after, _KINDS, scope=self._scope)]
        recent, self._first = self._recent(log), log.origin
        older = (self._group_at(log, seq) for seq in self._pins if recent and seq < recent[0].seq)
        return [*chain.from_iterable(older), *recent]

    def extend(self, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.seq > self._seen:
                if entry.opens_group or not self.groups:
                    self.groups.append(Group(pinned=entry.seq in self._pins))
                self.groups[-1].entries.append(entry)
                self._seen, self._size = entry.seq, self._size + _size(entry)

    def continues(self, log: SessionLog) -> bool:
        """Whether a later Turn can go on from here: the Session is the same, and little is out of reach."""
        return (
            self._size < 1.5 * self._reach
            and self._first == log.origin
            and set(self._pins) <= set(log.head.pins)
        )

    def _recent(self, log: SessionLog) -> list[Entry]:
        """Whole groups, going back only as far as a window could hold."""
        entries: list[Entry] = []
        size = groups = 0
        for record in log.scan(log.last + 1, _KINDS, scope=self._scope, backward=True):
            entries.append(entry := self._entry(record))
            size += _size(entry)
            groups += entry.opens_group
            if entry.opens_group and groups >= 2 and size > self._reach:
                break
        return entries[::-1]

    def _group_at(self, log: SessionLog, seq: int) -> list[Entry]:
        entries = map(self._entry, log.scan(seq - 1, _KINDS, scope=self._scope))
        return list(takewhile(lambda entry: entry.seq == seq or not entry.opens_group, entries))

    def _entry(self, record: Record) -> Entry:
        item = Said(**record.body["said"]) if record.kind == "said" else Exchange(**record.body["exchange"])
        return Entry(record.seq, item, self._protocol)


def _size(entry: Entry) -> int:
    item = entry.item
    return _LEAST_CHARACTERS_PER_MESSAGE + len(item.text if isinstance(item, Said) else item.view)


def rebuild(log: SessionLog, request: Record) -> Request:
    """The exact input of a recorded model call."""
    prefix = Prefix(**log.read(request.body["prefix"])["prefix"])
    built = BuildReport(**request.body["context"])
    source = Conversation(prefix.protocol, request.scope, built.window)
    tail = map(source._entry, log.scan(built.first_seq - 1, _KINDS, scope=request.scope))
    entries = [
        *chain.from_iterable(source._group_at(log, seq) for seq in built.pinned if seq < built.first_seq),
        *takewhile(lambda entry: entry.seq <= built.last_seq, tail),
    ]
    low, high = built.shrunk or (0, 0)
    parts = (entry.shrunk if low <= entry.seq <= high else entry.messages for entry in entries)
    hint, last = request.body["hint"], entries[-1].item if entries else None
    return prefix.request(
        tuple(chain.from_iterable(parts)), last, request.body["prompt"], hint and Mistake(**hint)
    )
