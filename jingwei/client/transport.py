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


@dataclass(frozen=True)
class Run:
    turn_id: str
    ended: Callable[[], Awaitable[TurnReport | None]]
    """Waits for the run. None if it ended with no report, as a cancelled or terminated one does."""


class Transport(Protocol):
    async def start(self, agent: str, session: str, start: Start) -> Run: ...

    async def answer(self, agent: str, session: str, answer: Answer) -> Run: ...

    async def cancel(self, session: str, *, force: bool) -> bool:
        """Return once the Session has no open run, and say whether it had one."""

    async def is_open(self, session: str) -> bool: ...

    async def check_served(self, agent: str) -> None:
        """Raise `NoWorker` unless a worker can take the agent's Turn further."""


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
