"""What the host's own checks are given, and what they answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class StepContext:
    """Given to a selector and to `state_version`, before each inference."""

    session_id: str
    task_id: str
    turn_id: str
    agent: str
    message: str = field(repr=False)
    """The last thing that the user said."""
    values: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Claim:
    """The model says that it is done. A completion check sees this and nothing else."""

    session_id: str
    task_id: str
    turn_id: str
    agent: str
    text: str = field(repr=False)
    output: Any = field(repr=False)
    state_version: str | None


@dataclass(frozen=True)
class Verified:
    """From a completion check: the work is really done, and this is the evidence (1 to 4096 bytes)."""

    evidence: str


@dataclass(frozen=True)
class Rejected:
    """From a completion check: the work is not done. The Turn stops, and gives no reply."""

    reason: str


@dataclass(frozen=True)
class Executed:
    """From a reconcile hook: the call took effect, and this stands for its result."""

    result: Any


@dataclass(frozen=True)
class NotExecuted:
    """From a reconcile hook: the call had no effect, so it may run again."""
