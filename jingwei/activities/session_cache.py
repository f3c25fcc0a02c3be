"""What a worker keeps of its Sessions. It saves reading, and can be dropped at any time."""

from collections import OrderedDict
from dataclasses import dataclass, field

from jingwei.journal.contexts import ContextReader
from jingwei.journal.journal import Recollection
from jingwei.journal.sources import SourceReader

_MOST_RUNNING = 1024
_MOST_AT_REST = 64


@dataclass
class CachedSession:
    recollection: Recollection = field(default_factory=Recollection)
    contexts: dict[tuple[str, str, int], ContextReader] = field(default_factory=dict)
    """By agent, scope and window."""
    sources: dict[str, SourceReader] = field(default_factory=dict)
    """By agent."""

    def drop_sub_agents(self) -> None:
        self.contexts = {key: reader for key, reader in self.contexts.items() if not key[1]}


class SessionCache:
    def __init__(self) -> None:
        self._running: OrderedDict[str, CachedSession] = OrderedDict()
        self._at_rest: OrderedDict[str, CachedSession] = OrderedDict()

    def __getitem__(self, session: str) -> CachedSession:
        if session in self._running:
            self._running.move_to_end(session)
        else:
            kept = self._at_rest.pop(session, None)
            self._running[session] = kept or CachedSession()
            if len(self._running) > _MOST_RUNNING:
                self._running.popitem(last=False)
        return self._running[session]

    def rest(self, session: str) -> None:
        """Its Turn has closed. A few such are kept, for a conversation that soon goes on."""
        if cached := self._running.pop(session, None):
            cached.drop_sub_agents()
            self._at_rest[session] = cached
            if len(self._at_rest) > _MOST_AT_REST:
                self._at_rest.popitem(last=False)
