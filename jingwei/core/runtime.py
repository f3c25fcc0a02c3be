"""What the core needs from whatever runs it: Temporal, or one process in a test."""

import asyncio
from dataclasses import dataclass
from typing import Any, Protocol

from jingwei.core.work import OutcomeT, Work

SLACK = 60
"""Seconds that a piece of work gets on top of its own deadline, to wait for the journal."""


@dataclass(frozen=True, slots=True)
class Placement:
    summary: str
    """Shown in the Web UI, so it holds no text from a user or a model."""
    timeout: float = 0
    local: bool = True
    """Safe to repeat, so it may run inside the workflow task."""
    pool: str | None = None
    cancellable: bool = False


class Lost(Exception):
    """The work gave no outcome. It may have run in whole, in part, or not at all."""

    def __init__(self, cause: str, *, unstarted: bool = False) -> None:
        super().__init__(cause)
        self.unstarted = unstarted


class Runtime(Protocol):
    @property
    def cancelled(self) -> bool: ...

    @property
    def fullness(self) -> float:
        """How much of its history the run has used, from 0 to 1."""

    def now(self) -> float: ...

    async def wait(self, seconds: float, until: asyncio.Future[Any] | None = None) -> None:
        """Return after `seconds`, on a cancel, or when `until` is done, whichever is first."""

    async def perform(self, work: Work[OutcomeT], placement: Placement) -> OutcomeT:
        """Make one attempt, or raise `Lost`."""
