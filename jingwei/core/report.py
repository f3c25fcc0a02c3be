"""How a Turn ends: a typed reason, or a visible wait."""

from typing import Any, Generic, Literal

from pydantic import Field
from typing_extensions import TypeVar

from jingwei.core.budget import NOTHING, Usage
from jingwei.core.data import Frozen, Json, JsonObject
from jingwei.core.names import TURN_ID

OutputT = TypeVar("OutputT", default=Any, covariant=True)

StopReason = Literal[
    "step_limit",
    "correction_limit",
    "completion_rejected",
    "no_progress",
    "budget_exhausted",
    "context_overflow",
    "tool_failed",
    "denied",
    "model_error",
    "policy_error",
    "record_failed",
    "agent_error",
    "no_worker",
    "expired",
    "terminated",
    "superseded",
    "diverged",
    "history_limit",
    "invalid_input",
    "wrong_journal",
    "wrong_key",
    "internal_error",
]

WaitKind = Literal["question", "approval", "checkpoint", "review"]

_ADVICE = {
    "question": "Answer its question with `reply`.",
    "approval": "Decide on its tool call with `approve` or `deny`.",
    "checkpoint": "Let it go on with `continue`.",
    "review": "Find out whether its tool call took effect, and say so with `resolve`.",
}


class Pending(Frozen):
    """What a Task waits for. An answer names it by `turn_id`."""

    version: Literal[1] = 1
    kind: WaitKind
    session_id: str
    task_id: str
    turn_id: str = Field(pattern=TURN_ID)
    agent: str
    question: str | None = Field(default=None, repr=False)
    tool: str | None = None
    arguments: JsonObject | None = Field(default=None, repr=False)
    call_key: str | None = None
    attempt: int | None = None
    expires_at: float | None = None
    """Seconds since the epoch."""

    @property
    def advice(self) -> str:
        return _ADVICE[self.kind]


class Ending(Frozen):
    status: Literal["completed", "waiting", "stopped", "cancelled"]
    stop_reason: StopReason | None = None
    message: str | None = None
    text: str | None = Field(default=None, repr=False)
    output: Json = Field(default=None, repr=False)
    evidence: str | None = Field(default=None, repr=False)
    pending: Pending | None = None


class TurnReport(Frozen, Generic[OutputT]):
    """The outcome of a Turn. Only `client.report` gives one that is still `running`."""

    status: Literal["completed", "waiting", "stopped", "cancelled", "running"]
    stop_reason: StopReason | None = None
    message: str | None = None
    """Why it stopped, and what to do."""
    text: str | None = Field(default=None, repr=False)
    output: OutputT | None = Field(default=None, repr=False)
    pending: Pending | None = None
    business_verified: bool = False
    evidence: str | None = Field(default=None, repr=False)
    usage: Usage = NOTHING
    limits: Usage = NOTHING
    session_id: str
    task_id: str
    turn_id: str
    agent: str
    notices: tuple[str, ...] = ()
    """What needs a person's eye: a call whose outcome is unknown, or a result that contradicts a review."""
    unrecorded: tuple[str, ...] = ()
    """Keys of records that the journal did not take. If there are any, `usage` is unconfirmed."""


CANCELLED = Ending(status="cancelled", message="The Turn was cancelled.")


def stopped(reason: StopReason, message: str) -> Ending:
    return Ending(status="stopped", stop_reason=reason, message=message)


def exhausted(resource: str, state: str = "is used up") -> Ending:
    return stopped(
        "budget_exhausted",
        f"The budget for {resource} {state}. Raise it with `grant` to let the Task go on.",
    )


SUPERSEDED = stopped(
    "superseded", "The Session has moved on from this Turn. Use `show` to see where it stands."
)


DIVERGED = stopped(
    "diverged",
    "The journal holds a different request at this step. Was the agent changed, or is it not deterministic?",
)


class Halt(Exception):
    """Ends the Turn. An agent that catches it changes nothing: the ending has been noted."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.message or ending.status)
        self.ending = ending
