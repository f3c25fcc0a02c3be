"""How a client reaches whatever runs its Turns: Temporal, or this process in a test."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from jingwei.core.answers import Answer, Start
from jingwei.core.errors import Unavailable
from jingwei.core.report import TurnReport

PATIENCE = 60
"""Seconds for which a running Turn may have no worker, or no server, before its caller is told."""


class AlreadyOpen(Exception):
    """The Session has a run, which is either working or parked."""


class NoRun(Exception):
    """The Session has no open run to take an answer."""


@dataclass(frozen=True)
class Run:
    turn_id: str
    ended: Callable[[], Awaitable[TurnReport | None]]
    """Waits for the run. None if it ended with no report, as a cancelled or terminated one does."""


@dataclass(frozen=True)
class LastRun:
    """What Temporal remembers of a Session, to hold against the journal."""

    run_id: str
    agent: str
    turn_id: str
    is_open: bool
    was_cancelled: bool
    journal: str | None
    closed_turn: str | None
    """The latest Turn that it knows a journal to have closed."""
    seen: int
    """The last record of the journal that it knows of."""


class Transport(Protocol):
    async def start(self, agent: str, session: str, start: Start, seen: int) -> Run:
        """`seen` is the Session's last record."""

    async def answer(self, agent: str, session: str, answer: Answer) -> Run:
        """Give it to the run that is parked, or raise `NoRun`."""

    async def revive(self, agent: str, session: str, answer: Answer, seen: int) -> Run:
        """Go on from the journal in a new run: after a stop, or when the parked run is gone."""

    async def cancel(self, session: str, *, force: bool, before: Callable[[str], Awaitable[object]]) -> bool:
        """Return once the Session has no open run, and say whether it had one. `before` gets the run's ID."""

    async def is_open(self, session: str) -> bool: ...

    async def until_closed(self, session: str) -> None:
        """Return once the Session has no open run. Raises if no worker can take that run further."""

    async def last_run(self, session: str) -> LastRun | None: ...

    async def erase(self, session: str) -> None:
        """Remove what is kept of a Session that the journal has deleted."""


class Patience:
    """Entered for each look at a running Turn. It rides out a restart, and then gives up."""

    def __init__(self, session: str) -> None:
        self._session, self._healthy = session, time.monotonic()

    async def __aenter__(self) -> None:
        """There is nothing to prepare."""

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if not isinstance(error, Unavailable):
            self._healthy = time.monotonic()
            return False
        if time.monotonic() - self._healthy > PATIENCE:
            advice = (
                f"The Turn in Session {self._session!r} is not lost, and goes on then. Do not send it again."
            )
            raise type(error)(f"{error} {advice}") from None
        await asyncio.sleep(0.5)
        return True
