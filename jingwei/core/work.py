"""What a Turn asks of the world, and what it gets back. Each kind of work is an activity.

All of this can cross into workflow history, so it is bounded and holds references, never the conversation.
Fields at their default are left out there, so a default must keep its meaning.
"""

from typing import ClassVar, Generic, Literal, TypeVar

from pydantic import Field, field_serializer

from jingwei.core.actions import Decision, Final, Mistake
from jingwei.core.answers import Answer, Start
from jingwei.core.budget import NOTHING, Budget, Usage
from jingwei.core.data import Frozen, Json, JsonObject
from jingwei.core.plans import Effect, Frame, Plan, Reminders
from jingwei.core.records import AgentEvent, AnswerRefused, CorrectionReport, RunReport, StepReport
from jingwei.core.report import Ending, Pending, StopReason, TurnReport

DEFAULT_CEILING = Usage.of(Budget())


class Address(Frozen):
    """Whose work this is."""

    journal: str | None = None
    session: str
    turn: str
    agent: str
    scope: str = ""
    """The call that a sub-agent answers. It has a conversation of its own."""


class Note(Frozen):
    """A report that rides in the next piece of work, and is written ahead of it."""

    key: str
    body: StepReport | CorrectionReport | RunReport | AgentEvent | AnswerRefused = Field(repr=False)


class Outcome(Frozen):
    halt: Ending | None = None
    seen: int = 0
    """The journal's last record when the work was done."""
    spent: Usage = NOTHING
    """What the Task had been charged by then."""


OutcomeT = TypeVar("OutcomeT", bound=Outcome, covariant=True)


class Work(Frozen, Generic[OutcomeT]):
    name: ClassVar[str]
    outcome: ClassVar[type[Outcome]] = Outcome
    at: Address
    seen: int = 0
    """The last record that the Turn knows of. A worker that remembers less must look again."""
    notes: tuple[Note, ...] = ()


class ChargedWork(Work[OutcomeT]):
    """An attempt that the journal refuses if it would take the Task past its ceiling."""

    key: str
    attempt: int = 1
    ceiling: Usage = DEFAULT_CEILING
    active_seconds: float = 0
    heard_at: float | None = None
    """When the run last heard from Temporal, by this process's monotonic clock. For local activities only."""


# Opening and closing


class Opened(Outcome):
    journal: str = ""
    plans: dict[str, Plan] = {}
    """The Turn's own agent comes first."""
    ceiling: Usage = DEFAULT_CEILING
    granted: Usage = NOTHING
    earlier_seconds: float = 0
    """The active time of the Task's earlier Turns."""
    frames: dict[str, Frame] = {}
    after: StopReason | None = None
    verdict: Ending | None = None
    reminders: Reminders | None = None
    indexed: bool = False
    """The namespace has our search attributes."""
    indexes_waits: bool = False
    """It also has those for the kind of wait and its tool."""
    refusal: tuple[str, str] | None = None
    """The reason and the message, if no Turn was opened."""
    opened_otherwise: tuple[str, str] | None = None
    """The same, if the Turn is open and is to be run, but not by the answer that was given."""
    since: float | None = None
    """When an earlier attempt or run opened this Turn. Its active time counts from then."""
    closed: TurnReport | None = None


class Open(Work[Opened]):
    name = "open"
    outcome = Opened
    cause: Start | Answer
    run_id: str = ""
    started: float = 0
    now: float = 0
    """By the clock that set the wait's expiry."""
    parked_after: str | None = None
    """A Turn that Temporal knows to have closed."""
    only_if_open: bool = False
    """Open nothing, but go on with the Turn if an earlier attempt did open it."""


class Closed(Outcome):
    notices: tuple[str, ...] = ()
    active_seconds: float = 0
    instead: TurnReport | None = None
    """The Turn's report, if the journal holds another ending than the one that was asked for."""


class Close(Work[Closed]):
    name = "close"
    outcome = Closed
    ending: Ending
    active_seconds: float
    frames: dict[str, Frame] = {}
    asking: str = ""


class WriteNotes(Work[Outcome]):
    name = "record"


class Tell(Work[Outcome]):
    """Let the host's hook tell someone of a wait."""

    name = "tell"
    pending: Pending
    reminder: int


# Deciding


class Inferred(Outcome):
    attempt: int = 1
    """The journal passes over attempts that failed in earlier Turns."""
    decision: Decision | None = None
    state: str = ""
    corrected: bool = False
    """This decision is being retraced, and its correction has been paid for."""
    retry_after: float | None = None
    may_fall_back: bool = False
    tokens: Usage = Field(default=NOTHING, exclude=True)
    """What this run of the work was charged, for the worker's own telemetry."""
    summarise_before: int | None = None
    """Nothing was sent: what comes before this record no longer fits, and must be summarised first."""

    @field_serializer("decision", when_used="unless-none")
    def _keep_the_tag(self, decision: Decision) -> JsonObject:
        """It is a default, so history would leave it out."""
        return {"action": decision.action, **decision.model_dump(exclude_defaults=True)}


class Infer(ChargedWork[Inferred]):
    name = "infer"
    outcome = Inferred
    fallback: int = 0
    """Which model of the chain to ask, counted from 0."""
    hint: Mistake | None = None
    prompt: str | None = Field(default=None, repr=False)
    """A custom agent's own prompt. Without one, the model is asked for the next action."""
    output: JsonObject | None = None
    history: bool = True
    summarise_before: int | None = None


class Checked(Outcome):
    evidence: str | None = Field(default=None, repr=False)
    try_again: str | None = Field(default=None, repr=False)


class Check(Work[Checked]):
    name = "check"
    outcome = Checked
    key: str
    claim: Final
    request_key: str | None = None


# Calling


class ToolResult(Frozen):
    """A result as a custom agent gets it."""

    value: Json = Field(repr=False)
    """The whole result if `whole`; else the start of its text."""
    whole: bool = True
    reference: str


class Held(Frozen):
    """A call that a person must look at."""

    tool: str
    arguments: JsonObject = Field(repr=False)
    call_key: str
    attempt: int
    repeat: bool = False
    confidence: float | None = None
    schema_digest: str | None = None


class Used(Outcome):
    state: Literal["done", "again", "unknown", "approval", "review", "delegated"] = "done"
    """`again`: this attempt is void. `review`: it is another call whose outcome is unknown."""
    attempt: int = 1
    digest: str = ""
    """Of all that the call showed, to notice a lack of progress."""
    preview: str = Field(default="", repr=False)
    """The start of the result, for Temporal's Web UI."""
    result: ToolResult | None = None
    error: str | None = Field(default=None, repr=False)
    """Why a call that is done gave no result, if the agent is to go on."""
    held: Held | None = None
    back_off: bool = False
    sub_agent: Frame | None = None


class UseTool(ChargedWork[Used]):
    name = "tool"
    outcome = Used
    tool: str
    arguments: JsonObject = Field(repr=False)
    effect: Effect = "write"
    by_model: bool = True
    """False for a custom agent's own call, which gets the result and may repeat a write."""
    repeats_within: str = ""
    """If a model called that agent, it may repeat only the writes that were made within that call."""
    confidence: float | None = None
    last_try: bool = False


class Recover(UseTool):
    """Find what became of an attempt whose worker was lost. If it never began, it now never can."""

    name = "recover"


class Reconcile(UseTool):
    name = "reconcile"


class Supply(UseTool):
    """Record what a sub-agent came to, as the outcome of the call to it."""

    name = "supply"
    ending: Ending


class FindPool(Work[Outcome]):
    name = "find_pool"
    pool: str
