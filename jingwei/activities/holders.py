"""Telling whether whoever recorded a claim or a request is still at work on it."""

import os
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from uuid import uuid4

from jingwei.core.records import ModelRequest, Record, ToolCall
from jingwei.journal import presence
from jingwei.journal.journal import Journal


class Holders:
    def __init__(self, journal: Journal) -> None:
        self.worker = uuid4().hex[:12]
        """This worker's name in the journal."""
        self._journal = journal
        self._held: Counter[tuple[str, str]] = Counter()

    @contextmanager
    def holding(self, session: str, key: str) -> Iterator[None]:
        """Enter this before writing the record, and leave it once the work's end is recorded."""
        self._held[session, key] += 1
        try:
            yield
        finally:
            self._held[session, key] -= 1
            if not self._held[session, key]:
                del self._held[session, key]

    async def is_at_work(self, session: str, record: Record[ToolCall] | Record[ModelRequest]) -> bool:
        holder = record.data
        if holder.worker == self.worker:
            return (session, record.key) in self._held
        if has_exited(holder.machine, holder.pid):
            return False
        return await presence.is_alive(self._journal.database, holder.worker)


@cache
def machine() -> str | None:
    """Names one boot of one machine and one set of process IDs. None where that cannot be known."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None


def has_exited(where: str | None, pid: int) -> bool:
    """True only if the process is certainly gone."""
    if where is None or where != machine():
        return False
    try:
        os.kill(pid, 0)  # Signal 0 only asks whether it exists.
    except ProcessLookupError:
        return True
    except PermissionError:
        return False
    return False
