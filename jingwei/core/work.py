"""What a Turn asks of the world, and what it gets back.

All of this crosses into workflow history, so it is bounded and holds references, never the
conversation. Fields at their default are left out there: changing a default changes old histories.
"""

from typing import ClassVar, Generic, Literal, TypeVar

from pydantic import Field

from jingwei.core.actions import AskUser, CallTool, CallTools, Final, HiddenTool, Mistake
from jingwei.core.answers import Answer, Start
from jingwei.core.budget import NOTHING, Usage
from jingwei.core.data import Frozen, Json, JsonObject
from jingwei.core.report import Ending, TurnReport

Effect = Literal["read_only", "idempotent", "write"]


class ToolPlan(Frozen):
    effect: Effect = "write"
    pool: str | None = None
    timeout: float = 60
    retries: int = 2
    repeat_limit: int | None = None
    reconciles: bool = False
    agent: str | None = None
    """Set when the tool is a sub-agent."""


class Plan(Frozen):
    """An agent's limits as recorded data, so that editing the agent cannot break a replay."""

    max_steps: int
    max_corrections: int
    repeat_limit: int
    model_timeout: float
    model_retries: int
    model_pool: str | None = None
    checkpoint_each_step: bool = False
    checks_completion: bool = False
    wait_timeout: float | None = None
    function: str | None = None
    """The name under which a custom agent's function is registered."""
    typed: bool = False
    """That function's answer is typed output, even when it is a string."""
    budget: dict[str, float] = {}
    """What it may spend as a sub-agent."""
    tools: dict[str, ToolPlan] = {}


class Frame(Frozen):
    """Where an agent is entered again after a wait."""

    state: Json = Field(default=None, repr=False)
    cursor: int = 0
    """How many operations came before the saved state."""
    trail: str = ""
    """A short digest of each operation since then."""
    message: str = Field(default="", repr=False)
    reply: str | None = Field(default=None, repr=False)
    baseline: Usage = NOTHING
    """What the Task had spent when this sub-agent began, less what it had been granted."""


class Note(Frozen):
    """A report that rides in the next piece of work, and is written ahead of it."""

    key: str
    kind: Literal["step_v1", "correction_v1", "run_v1", "event", "answer_refused"]
    body: JsonObject = Field(repr=False)
    charge: Usage | None = None


class Address(Frozen):
    """Whose work this is."""

    journal: str | None = None
    session: str
    turn: str
    agent: str
    scope: str = ""
    """The call that a sub-agent answers. It has a conversation of its own."""


class Outcome(Frozen):
    charge: Usage = NOTHING
    halt: Ending | None = None
    earlier: bool = False
    """An earlier Turn recorded this, and paid for it."""


OutcomeT = TypeVar("OutcomeT", bound=Outcome, covariant=True)


class Work(Frozen, Generic[OutcomeT]):
    name: ClassVar[str]
    outcome: ClassVar[type[Outcome]] = Outcome
    at: Address
    notes: tuple[Note, ...] = ()


class Inferred(Outcome):
    decision: CallTool | CallTools | Final | AskUser | Mistake | HiddenTool | None = None
    state: str = ""
    """A digest of the host's state version from before the inference."""
    echo: bool = False
    """The response has provider fields that must be sent back."""
    retry_after: float | None = None
    """Set when the failure in `halt` is transient."""


class Infer(Work[Inferred]):
    name = "infer"
    outcome = Inferred
    key: str
    attempt: int = 1
    allowance: Usage
    hint: Mistake | None = None
    prompt: str | None = Field(default=None, repr=False)
    """A custom agent's own prompt. Without one, the model is asked for the next action."""
    output: JsonObject | None = None
    history: bool = True


class Opened(Outcome):
    journal: str = ""
    plans: dict[str, Plan] = {}
    spent: Usage = NOTHING
    ceiling: Usage = NOTHING
    granted: Usage = NOTHING
    frames: dict[str, Frame] = {}
    indexed: bool = False
    """The namespace has our search attributes."""
    verdict: Ending | None = None
    """The answer itself ends the Turn: a denial, an expiry or a cancel."""
    refusal: tuple[str, str] | None = None
    since: float | None = None
    """When an earlier attempt or run opened this Turn. Its active time counts from then."""
    adopted: bool = False
    """Another answer had opened this Turn in the journal, and that is the one to run."""
    closed: TurnReport | None = None
    first: Inferred | None = None
    """The outcome of the Turn's first inference, if that rode along."""


class Ride(Frozen):
    """Leave to make a new Task's first inference in the activity that opens it."""

    seconds: ClassVar[float] = 600
    """The longest that it may take."""
    waited: float
    """Active seconds that the Turn has spent so far."""
    indexed: bool
    """The run has set its search attributes. If it has them still to set, they must not wait."""


class Open(Work[Opened]):
    name = "open"
    outcome = Opened
    cause: Start | Answer
    run_id: str = ""
    started: float = 0
    ride: Ride | None = None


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


class Used(Outcome):
    state: Literal["done", "again", "unknown", "approval", "review", "delegated"] = "done"
    """`again`: this attempt is over, and another is safe. `review`: another call's outcome is unknown."""
    digest: str = ""
    result: ToolResult | None = None
    held: Held | None = None


class UseTool(Work[Used]):
    name = "tool"
    outcome = Used
    key: str
    attempt: int = 1
    tool: str
    arguments: JsonObject = Field(repr=False)
    effect: Effect = "write"
    lacks: str | None = None
    """The resource that forbids a new attempt. One that was recorded is still returned."""
    active_seconds: float = 0
    wants_result: bool = False
    echo: str | None = None
    """The key of the response whose provider fields go with this call."""


class Recover(UseTool):
    """Find what became of an attempt whose worker was lost. If it never began, it now never can."""

    name = "recover"


class Reconcile(UseTool):
    name = "reconcile"


class Supply(UseTool):
    """Record a sub-agent's answer as the result of the call to it."""

    name = "supply"
    answer: Final


class FindPool(Work[Outcome]):
    name = "find_pool"
    pool: str


class Checked(Outcome):
    evidence: str | None = Field(default=None, repr=False)


class Check(Work[Checked]):
    name = "check"
    outcome = Checked
    key: str
    claim: Final
    request_key: str | None = None


class Record(Work[Outcome]):
    name = "record"


class Closed(Outcome):
    report: TurnReport | None = None


class Close(Work[Closed]):
    name = "close"
    outcome = Closed
    ending: Ending
    spent: Usage
    frames: dict[str, Frame] = {}
    asking: str = ""
    """The scope of the agent that asks the question."""
