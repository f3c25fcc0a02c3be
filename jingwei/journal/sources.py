"""Reading what a Session's lookups have returned: all of it at first, and then only what is new.

This reads the journal and not the prompt, so neither trimming nor a cut result loses a value.
"""

import json
from typing import NamedTuple

from jingwei.core.data import Json, JsonObject
from jingwei.core.records import ToolResult
from jingwei.core.sources import Seen, Source
from jingwei.journal.log import SessionLog
from jingwei.journal.results import text_of


class Lookup(NamedTuple):
    seq: int
    tool: str
    arguments: JsonObject
    result: Json


class Lookups(NamedTuple):
    """What one transaction found. Reading changes nothing, because a transaction may be run again."""

    found: list[Lookup]
    last_seq: int


class SourceReader:
    def __init__(self, log: SessionLog, sources: frozenset[Source]) -> None:
        self.seen = Seen(sources)
        self._tools = {source.tool for source in sources}
        self._created, self._last_seq = log.head.created, 0

    def can_go_on_in(self, log: SessionLog) -> bool:
        """False if the Session has been deleted and made again, or restored, since this last read it."""
        return log.head.created == self._created and log.head.last >= self._last_seq

    def read(self, log: SessionLog) -> Lookups:
        found = []
        for record in log.scan_for(ToolResult, self._last_seq):
            exchange = record.data.exchange
            if exchange.name in self._tools:
                text = text_of(log, record)
                result = json.loads(text) if exchange.is_json else text
                found.append(Lookup(record.seq, exchange.name, exchange.arguments, result))
        return Lookups(found, log.head.last)

    def take_in(self, lookups: Lookups) -> None:
        for lookup in lookups.found:
            if lookup.seq > self._last_seq:
                self.seen.add(lookup.tool, lookup.arguments, lookup.result)
        self._last_seq = max(self._last_seq, lookups.last_seq)
