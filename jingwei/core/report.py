"""How a Turn ends: a typed reason, or a visible wait."""

from typing import Any, Generic, Literal

from pydantic import Field
from typing_extensions import TypeVar

from jingwei.core.budget import NOTHING, Usage
from jingwei.core.data import Frozen, Json, JsonObject
from jingwei.core.names import TURN_ID, task_of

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
    "journal_behind",
    "wrong_key",
    "internal_error",
]

RESUMABLE: tuple[StopReason, ...] = (
    *("budget_exhausted", "step_limit", "correction_limit", "history_limit"),
    *("model_error", "no_worker", "record_failed", "terminated"),
)
"""A Task that stopped at a limit, or for a cause outside itself, can be told to go on."""

WaitKind = Literal["question", "approval", "checkpoint", "review"]

_ADVICE = {
    "question": "Answer its question with `reply`.",
    "approval": "Decide on its tool call with `approve` or `deny`.",
    "checkpoint": "Let it go on with `continue`.",
    "review": "Find out whether its tool call took effect, and say so with `resolve`.",
    "budget": "Let it go on with `grant`.",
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
    """For an approval, all that the tool would get, with its defaults."""
    call_key: str | None = None
    attempt: int | None = None
    repeat: bool = False
    """The same write has been made before, and the model asks for it again."""
    confidence: float | None = None
    """How sure the model was of the call, from 0 to 1, if that is known."""
    schema_digest: str | None = None
    """Of the tool's parameters, to tell whether a deploy has changed them since."""
    expires_at: float | None = None
    """Seconds since the epoch."""

    @property
    def advice(self) -> str:
        return _ADVICE[self.kind]


class Ending(Frozen):
    """What a Turn came to, before the journal has added its figures."""

    status: Literal["completed", "waiting", "stopped", "cancelled"]
    stop_reason: StopReason | None = None
    message: str | None = None
    resource: str | None = None
    text: str | None = Field(default=None, repr=False)
    cut_text: str | None = Field(default=None, repr=False)
    output: Json = Field(default=None, repr=False)
    evidence: str | None = Field(default=None, repr=False)
    pending: Pending | None = None

    @property
    def can_go_on(self) -> bool:
        return self.status == "waiting" or self.stop_reason in RESUMABLE


class TurnReport(Frozen, Generic[OutputT]):
    """The outcome of a Turn. Only `client.report` gives one that is still `running`."""

    status: Literal["completed", "waiting", "stopped", "cancelled", "running"]
    stop_reason: StopReason | None = None
    message: str | None = None
    """Why it stopped, and what to do."""
    resource: str | None = None
    """The field of the budget that ran out."""
    text: str | None = Field(default=None, repr=False)
    cut_text: str | None = Field(default=None, repr=False)
    """The start of an answer that was cut off at the model's cap. It is not an answer."""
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
    """What needs a person's eye: an unknown outcome, a conflict, or what the model was not shown."""
    unrecorded: tuple[str, ...] = ()
    """Keys of records that the journal did not take. If there are any, `usage` is unconfirmed."""

    @property
    def resumable(self) -> bool:
        """Whether it stopped in a way that `resume` can take up."""
        return self.stop_reason in RESUMABLE

    @property
    def is_recorded(self) -> bool:
        """Whether a journal closed this Turn. Only the journal fills in the limits."""
        return self.limits != NOTHING


def report_of(session: str, turn: str, agent: str, ending: Ending, **figures: Any) -> TurnReport:
    return TurnReport(
        **vars(ending),
        **figures,
        business_verified=ending.evidence is not None,
        session_id=session,
        task_id=task_of(turn),
        turn_id=turn,
        agent=agent,
    )


def stopped(reason: StopReason, message: str) -> Ending:
    return Ending(status="stopped", stop_reason=reason, message=message)


def exhausted(resource: str, state: str = "is used up") -> Ending:
    message = f"The budget for {resource} {state}. Raise it with `grant` to let the Task go on."
    return Ending(status="stopped", stop_reason="budget_exhausted", message=message, resource=resource)


CANCELLED = Ending(status="cancelled", message="The Turn was cancelled.")

SUPERSEDED = stopped(
    "superseded", "The Session has moved on from this Turn. Use `show` to see where it stands."
)

TERMINATED = stopped(
    "terminated", "The Turn's workflow ended before the Turn could close. `resume` lets the Task go on."
)

DIVERGED = stopped(
    "diverged",
    "The journal holds a different request at this step. Was the agent changed, or is it not deterministic?",
)

JOURNAL_BEHIND = stopped(
    "journal_behind",
    "Temporal shows that this Session got further than the journal knows, as after restoring a backup. "
    "Going on could repeat an effect. Restore a newer journal, or check what was done and `cancel` the Task.",
)


class Halt(Exception):
    """Ends the Turn. An agent that catches it changes nothing: the ending has been noted."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.message or ending.status)
        self.ending = ending
