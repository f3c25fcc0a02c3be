"""What the host's own checks are given, and what they answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jingwei.core.report import Pending


@dataclass(frozen=True)
class StepContext:
    """Given to a selector, `state_version` and a function for `instructions`, before each inference."""

    session_id: str
    task_id: str
    turn_id: str
    agent: str
    message: str = field(repr=False)
    """The last thing that the user said."""
    values: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Waiting:
    """Given to `on_wait`, as a Task begins to wait and at each reminder."""

    key: str
    """The same if the hook is run again for the same occasion. Use it to avoid telling twice."""
    reminder: int
    """0 as the wait begins, and then the number of the reminder."""
    pending: Pending
    request: str = field(repr=False)
    """The message that opened the Task."""
    labels: Mapping[str, str]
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
    retry: bool = False
    """Instead, the model hears the reason and tries again. That is charged as a correction."""


@dataclass(frozen=True)
class Executed:
    """From a reconcile hook: the call took effect, and this stands for its result."""

    result: Any


@dataclass(frozen=True)
class NotExecuted:
    """From a reconcile hook: the call had no effect, so it may run again."""
