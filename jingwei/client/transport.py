"""How a client reaches whatever runs its Turns: Temporal, or this process in a test."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from jingwei.core.answers import Answer, Start
from jingwei.core.report import TurnReport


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
