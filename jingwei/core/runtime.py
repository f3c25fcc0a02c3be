"""What the core needs from whatever runs it: Temporal, or one process in a test."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from jingwei.core.report import stopped
from jingwei.core.work import OutcomeT, Work

SLACK = 60
"""Seconds that a piece of work gets on top of its own deadline, to wait for the journal."""

_TRIES = 3

AgentFunction = Callable[[Any], Awaitable[Any]]
"""A custom agent: an async function of a `Turn`."""


@dataclass(frozen=True, slots=True)
class Placement:
    summary: str
    """Shown in the Web UI, so it holds no text from a user or a model."""
    timeout: float = 0
    local: bool = True
    """It may run inside the workflow task, with no trip through Temporal's server."""
    pool: str | None = None
    cancellable: bool = False


class Lost(Exception):
    """The work gave no outcome. It may have run in whole, in part, or not at all."""

    def __init__(self, cause: str, *, unstarted: bool = False) -> None:
        super().__init__(cause)
        self.unstarted = unstarted


class Performer(Protocol):
    async def perform(self, work: Work[OutcomeT], placement: Placement) -> OutcomeT:
        """Make one attempt, or raise `Lost`."""


class Runtime(Performer, Protocol):
    @property
    def cancelled(self) -> bool: ...

    @property
    def fullness(self) -> float:
        """How much of its history the run has used, from 0 to 1."""

    def now(self) -> float: ...

    async def wait(self, seconds: float, until: asyncio.Future[Any] | None = None) -> None:
        """Return after `seconds`, on a cancel, or when `until` is done, whichever is first."""

    def function_of(self, agent: str) -> AgentFunction | None:
        """A custom agent's function, as this worker has it."""


async def perform_with_retries(performer: Performer, work: Work[OutcomeT], placement: Placement) -> OutcomeT:
    """For work that costs the Task nothing, and is safe to repeat."""
    for _ in range(_TRIES):
        try:
            return await performer.perform(work, placement)
        except Lost as lost:
            cause = str(lost)
    halt = stopped("record_failed", f"`{work.name}` was lost {_TRIES} times ({cause}). Check the workers.")
    return work.outcome(halt=halt)  # type: ignore[return-value]
