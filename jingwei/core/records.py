"""Every record of the journal, as a type. `keys` says under which key each is kept.

To add a field, give it a default that means what older records meant. A reader passes over fields and
kinds that it does not know, so old and new workers can share a journal. Never rename or remove a field.
"""

from functools import cached_property
from typing import Any, ClassVar, Generic, Literal, TypeGuard, get_args

from pydantic import Field, ValidationError, field_validator, model_validator
from pydantic_core import from_json
from typing_extensions import TypeVar

from jingwei.core.actions import Decision, Mistake
from jingwei.core.answers import Answer
from jingwei.core.budget import NOTHING, UNCAPPED_COST, Usage
from jingwei.core.data import Frozen, Json, JsonObject
from jingwei.core.errors import JournalError
from jingwei.core.generation import Response, TokenCount
from jingwei.core.images import Image
from jingwei.core.messages import Exchange, Said
from jingwei.core.plans import Effect, Frame
from jingwei.core.prompting import Prefix
from jingwei.core.report import Ending, StopReason, TurnReport

VERSION = 1


class Body(Frozen):
    """What a record holds. On its own, it stands for a kind that this release does not know."""

    kind: ClassVar[str] = ""
    version: int = VERSION


# A Turn


class TurnOpened(Body):
    kind = "turn_opened"
    agent: str
    answer: Answer | None = None
    """What opened it, unless that was a new message."""
    digest: str
    """Of the message or the answer, to know it again."""
    run_id: str = ""
    started: float = 0
    values: JsonObject = Field(default={}, repr=False)
    hard: bool = False
    limits: Usage
    granted: Usage = NOTHING
    ceiling: Usage
    """The limits, raised by grants and lowered by the Turn's own budget."""
    spent: Usage = NOTHING
    frames: dict[str, Frame] = {}
    after: StopReason | None = None
    """The stop that this Turn takes up."""
    verdict: Ending | None = None
    """The answer itself ends the Task: a denial, an expiry or a cancel."""
    too_late: bool = False
    """A sender's answer came after an expiry or a cancel, and `answer` is that instead."""

    @field_validator("limits", "ceiling", mode="before")
    @classmethod
    def _cost_is_uncapped_unless_stated(cls, limits: Any) -> Any:
        return {"cost": UNCAPPED_COST, **limits} if isinstance(limits, dict) else limits


class TurnClosed(Body):
    kind = "turn_closed"
    report: TurnReport
    frames: dict[str, Frame] = {}
    """Where to go on from. With none, a later Turn retraces this one from its start."""
    asking: str = ""
    """The scope of the agent that asks the question."""
    unknown_notice: str | None = None
    """The one of the report's notices that lapses once the unknown outcome is resolved."""

    @model_validator(mode="before")
    @classmethod
    def _mark_the_notice_in_older_records(cls, body: Any) -> Any:
        if not isinstance(body, dict) or "unknown_notice" in body:
            return body
        notices = body.get("report", {}).get("notices", ())
        return body | {"unknown_notice": next((n for n in notices if n.startswith("The outcome of")), None)}


class Spoke(Body):
    kind = "said"
    said: Said


class StoredImage(Body):
    kind = "image"
    image: Image


class Notice(Body):
    """Something for the Turn's report to point out."""

    kind = "notice"
    text: str


class RequestSeen(Body):
    """A request ID has been used, to open the Turn that wrote this."""

    kind = "request"
    digest: str


class Grant(Body):
    kind = "grant"
    amounts: Usage
    by: str
    why: str


class CancelRequested(Body):
    kind = "cancel_requested"
    by: str | None = None


class AnswerRefused(Body):
    kind = "answer_refused"
    reason: str
    message: str


# A decision


class StoredPrefix(Body):
    kind = "prefix"
    prefix: Prefix


class BuildReport(Frozen):
    """What was kept, dropped and counted. With the journal, it gives the exact messages again."""

    layout: int = 1
    """How records became messages. Layout 1 showed only what was said, and calls that returned."""
    window: int
    reserve: int
    margin: int
    count: TokenCount
    kept: int
    dropped: int
    """Past Tasks that this request was the first to leave out."""
    pinned: tuple[int, ...] = ()
    summary: str | None = None
    """The key of the record whose summary stands for what was left out."""
    first_seq: int
    last_seq: int
    shrunk: tuple[int, int] | None = None
    """The first and last step whose results are shown by reference only."""
    previewed: bool = False
    """The latest step's results were cut to previews."""
    images: bool = False


class Reservation(Frozen):
    input_tokens: int
    output_tokens: int
    cost: float = 0


class ModelRequest(Body):
    kind = "model_request"
    digest: str
    agent: str
    prefix: str
    options: JsonObject
    tools: tuple[str, ...] = ()
    context: BuildReport
    hint: Mistake | None = None
    prompt: str | None = Field(default=None, repr=False)
    state: str | None = None
    reserved: Reservation
    nonce: str = ""
    worker: str = ""
    machine: str | None = None
    pid: int = 0


class ModelOutcome(Frozen):
    """What the loop is to make of one attempt at an inference."""

    decision: Decision | None = None
    state: str = ""
    """A digest of the host's state version from before the inference."""
    halt: Ending | None = None
    retry_after: float | None = None
    """Set when the failure in `halt` may pass."""
    may_fall_back: bool = False


class ModelResponse(Body):
    kind = "model_response"
    digest: str
    outcome: ModelOutcome
    response: Response | None = None
    shown: bool = False
    """Watchers were sent some of its text."""


class LateModelResponse(ModelResponse):
    """It came after its request had been given up for lost."""

    kind = "model_late"


class Streamed(Body):
    kind = "delta"
    text: str = Field(repr=False)
    reasoning: bool = False


class Trim(Body):
    """From here on, this agent's conversation begins at record `start`."""

    kind = "trim"
    agent: str
    window: int
    start: int
    summary: str | None = Field(default=None, repr=False)


class CheckOutcome(Frozen):
    evidence: str | None = Field(default=None, repr=False)
    halt: Ending | None = None
    try_again: str | None = Field(default=None, repr=False)
    """Why the answer was rejected, if the host wants the model to hear that."""


class CompletionChecked(Body):
    kind = "completion"
    outcome: CheckOutcome
    request_key: str | None = None


# A call. `call_states` says what these mean together.


class Approval(Body):
    kind = "approval"
    tool: str
    approved: bool
    digest: str
    """Of the tool and of the arguments that the decision covers."""
    arguments: JsonObject | None = Field(default=None, repr=False)
    edited: bool = False
    repeat: bool = False
    """The call was shown as a repeat."""
    go_on: bool = False
    by: str | None = None
    remark: str | None = Field(default=None, repr=False)


class ToolCall(Body):
    """The claim on an attempt."""

    kind = "tool_call"
    digest: str
    """Of the call as the agent made it."""
    tool: str
    arguments: JsonObject = Field(repr=False)
    edited: bool = False
    fingerprint: str | None = None
    """Of a write as it runs, with its defaults, to know a repeat of it."""
    meaning: str | None = None
    """The same, of the values that the tool's function gets."""
    effect: Effect
    active_seconds: float = 0
    delegated: bool = False
    baseline: Usage | None = None
    """For a sub-agent: see `Frame.baseline`."""
    nonce: str = ""
    worker: str = ""
    machine: str | None = None
    pid: int = 0


class ToolFence(Body):
    kind = "tool_fence"
    digest: str
    tool: str


class ToolExit(Body):
    """The claim's holder let go of the attempt with no outcome."""

    kind = "tool_exit"
    tool: str
    started: bool = True
    in_flight: bool = False
    """What the body sent may yet take effect, so not even a truthful hook can rule that out."""
    back_off: bool = False
    """It raised what `retry_on` names."""


class ToolResult(Body):
    kind = "tool_result"
    exchange: Exchange
    digest: str
    length: int
    active_seconds: float = 0


class ToolContent(Body):
    """A piece of a long result."""

    kind = "tool_content"
    text: str = Field(repr=False)


class ToolFailure(Body):
    kind = "tool_failure"
    tool: str
    cause: Literal["raised", "tool_error", "unusable_result", "sub_agent_stopped"] = "raised"
    message: str
    traceback: str = Field(default="", repr=False)

    @property
    def goes_on(self) -> bool:
        """Whether `message` is meant for the model, which gets another step."""
        return self.cause in ("tool_error", "sub_agent_stopped")


class ToolSkipped(Body):
    """The call ended without running."""

    kind = "tool_skipped"
    tool: str
    arguments: JsonObject = Field(repr=False)
    cause: Literal["repeat", "forbidden"]
    fingerprint: str | None = None
    message: str = ""


class ToolHeld(Body):
    """This call repeats another, whose outcome is unknown."""

    kind = "tool_held"
    call_key: str


class Review(Body):
    kind = "review"
    tool: str
    executed: bool
    result: str | None = Field(default=None, repr=False)
    by: str | None = None
    by_hook: bool = False


class ToolLate(Body):
    """An outcome that came after its review, and agrees with it."""

    kind = "tool_late"
    tool: str
    call_key: str
    attempt: int
    text: str = Field(repr=False)


class ToolConflict(ToolLate):
    """One that does not."""

    kind = "tool_conflict"


# What the loop reports. These ride in the next piece of work, and are written ahead of it.


class ResultView(Frozen):
    size: int
    whole: bool
    reference: str


class _DecisionReport(Body):
    decision_key: str
    request_key: str
    response_key: str


class StepReport(_DecisionReport):
    kind = "step_v1"
    order: int
    call_key: str | None = None
    more_call_keys: tuple[str, ...] = ()
    context: BuildReport | None = None
    visible_tools: tuple[str, ...] = ()
    result_key: str | None = None
    view: ResultView | None = None


class CorrectionReport(_DecisionReport):
    kind = "correction_v1"
    sequence: int
    charged: int
    category: str
    detail: str = ""


class RunReport(Body):
    kind = "run_v1"
    status: str
    stop_reason: StopReason | None = None
    attempts: int
    confirmed_steps: int
    corrections: int
    completion: Literal["verified", "unverified", False] = False
    repeated_observations: int


class AgentEvent(Body):
    kind = "event"
    name: str
    data: Json = Field(default=None, repr=False)


AnyBody = (
    (TurnOpened | TurnClosed | Spoke | StoredImage | Notice | RequestSeen | Grant | CancelRequested)
    | (AnswerRefused | StoredPrefix | ModelRequest | ModelResponse | LateModelResponse | Streamed | Trim)
    | (CompletionChecked | Approval | ToolCall | ToolFence | ToolExit | ToolResult | ToolContent)
    | (ToolFailure | ToolSkipped | ToolHeld | Review | ToolLate | ToolConflict)
    | (StepReport | CorrectionReport | RunReport | AgentEvent)
)
_BODY_OF_KIND: dict[str, type[Body]] = {body.kind: body for body in get_args(AnyBody)}

BodyT = TypeVar("BodyT", bound=Body, default=Body, covariant=True)
WantedT = TypeVar("WantedT", bound=Body)

EMPTY_BODY = b'{"version":%d}' % VERSION
_KNOWN_STARTS = (EMPTY_BODY, EMPTY_BODY[:-1] + b",")


class Record(Generic[BodyT]):
    """One entry of a Session's journal. Its body is parsed when it is first asked for."""

    def __init__(
        self,
        *,
        seq: int,
        key: str,
        kind: str,
        turn: str,
        scope: str,
        at: float,
        charge: Usage,
        model: str | None,
        stored: bytes,
    ) -> None:
        self.seq, self.key, self.kind, self.at, self.charge = seq, key, kind, at, charge
        self.turn = turn
        """The Turn that wrote it."""
        self.scope = scope
        """The call that its sub-agent answers, or empty."""
        self.model = model
        """The model that a request went to."""
        self._stored = stored
        if not stored.startswith(_KNOWN_STARTS) and self._parse().get("version") != VERSION:
            raise JournalError(f"Record {key!r} has a version that this Jingwei does not know. Upgrade it.")

    def __repr__(self) -> str:
        return f"Record(seq={self.seq}, key={self.key!r}, kind={self.kind!r})"

    @cached_property
    def data(self) -> BodyT:
        """The body, as the type of its kind."""
        body: Any = _BODY_OF_KIND.get(self.kind, Body)
        try:
            return body.model_validate_json(self._stored, extra="ignore")  # type: ignore[no-any-return]
        except ValidationError:
            raise self._damaged() from None

    @cached_property
    def body(self) -> JsonObject:
        """The body as plain JSON, with any fields that this release does not know."""
        return {name: value for name, value in self._parse().items() if name != "version"}

    def _parse(self) -> JsonObject:
        try:
            parsed = from_json(self._stored)
        except ValueError:
            raise self._damaged() from None
        if not isinstance(parsed, dict):
            raise self._damaged()
        return parsed

    def _damaged(self) -> JournalError:
        return JournalError(f"Record {self.key!r} is damaged. Restore the journal from a backup.")


def is_a(record: Record | None, wanted: type[WantedT]) -> TypeGuard[Record[WantedT]]:
    return record is not None and record.kind == wanted.kind
