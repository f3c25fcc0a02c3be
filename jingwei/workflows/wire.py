"""What crosses Temporal. It is plain JSON that we encode ourselves, so any client's converter will do."""

from datetime import timedelta
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, SearchAttributeKey

from jingwei.core import names
from jingwei.core.answers import Answer, Start
from jingwei.core.data import Frozen, explain
from jingwei.core.errors import Refused
from jingwei.core.plans import Reminders
from jingwei.core.report import Ending, TurnReport, stopped

ModelT = TypeVar("ModelT", bound=BaseModel)

TASK_TIMEOUT = timedelta(seconds=5)
"""A lost worker is noticed after this. A signal waits for a local activity for up to 80% of it."""

AGENT = SearchAttributeKey.for_keyword("JingweiAgent")
TASK = SearchAttributeKey.for_keyword("JingweiTask")
STATE = SearchAttributeKey.for_keyword("JingweiState")
STOP_REASON = SearchAttributeKey.for_keyword("JingweiStopReason")
WAIT = SearchAttributeKey.for_keyword("JingweiWait")
TOOL = SearchAttributeKey.for_keyword("JingweiTool")
TURN_ATTRIBUTES = tuple(key.name for key in (AGENT, TASK, STATE, STOP_REASON))
WAIT_ATTRIBUTES = (WAIT.name, TOOL.name)
SEARCH_ATTRIBUTES = (*TURN_ATTRIBUTES, *WAIT_ATTRIBUTES)

FIND_FUNCTION = "jingwei.find_function"
"""How the workflow gets a custom agent's function from its own worker."""

DECLINED = "declined"
"""How a local inference fails, unbegun, when its worker is shutting down or its model's queue is full."""
BACKLOG = "@model"
"""The pool in which it then waits. A queued activity costs nothing; a local one keeps its task busy."""

_JSON = {"encoding": b"json/plain"}


class TurnInput(Start):
    """A run begins with a `message`, parked after the Turn in `report`, or with an `answer`."""

    message: str = Field(default="", repr=False)
    journal: str | None = None
    seen: int = 0
    """The Session's last record when the run was started, to notice a journal that is later restored."""
    report: TurnReport | None = None
    answer: Answer | None = None
    cancel: bool = False
    """A cancel arrived as the last run ended. Temporal does not carry it over."""
    indexed: bool = False
    reminders: Reminders | None = None
    since: float | None = None
    """When the wait began, if that was before this run."""

    def turn_id(self, session: str, first_run_id: str) -> str:
        """The Turn that a run with this input is to open."""
        if answered := self.answer.to if self.answer else self.report.turn_id if self.report else None:
            return names.next_turn(answered)
        origin = (self.request_id, session) if self.request_id else (first_run_id,)
        return names.first_turn(names.task_id(*origin))

    @property
    def start(self) -> Start:
        return Start(**{name: getattr(self, name) for name in Start.model_fields})


class Receipt(Frozen):
    """What the `answer` update returns."""

    run_id: str
    turn_id: str


def pack(record: BaseModel, *, whole: bool = False) -> RawValue:
    data = record.__pydantic_serializer__.to_json(record, exclude_defaults=not whole)
    return RawValue(Payload(metadata=_JSON, data=data))


def unpack(kind: type[ModelT], raw: Any, *, strict: bool = False) -> ModelT:
    """An unknown field is a sender's mistake if `strict`, and otherwise comes from a newer worker."""
    payload = raw.payload if isinstance(raw, RawValue) else raw
    if not isinstance(payload, Payload):
        raise Refused("invalid", "Send exactly one JSON object.")
    if payload.metadata.get("encoding") == b"binary/encrypted":
        raise Refused("wrong_key", "A payload is encrypted with a key that JINGWEI_KEYS lacks. Add that key.")
    try:
        return kind.model_validate_json(payload.data, extra="forbid" if strict else "ignore")
    except ValidationError as error:
        raise Refused("invalid", f"The JSON is not a valid {kind.__name__}: {explain(error)}.") from None


def unpack_input(raw: Any) -> TurnInput:
    given = unpack(TurnInput, raw)
    is_from_jingwei = given.report is not None or given.journal is not None
    return given if is_from_jingwei else unpack(TurnInput, raw, strict=True)


def unreadable(refusal: Refused) -> Ending:
    """How a Turn stops when `unpack` refuses a payload that we packed ourselves."""
    return stopped("wrong_key" if refusal.reason == "wrong_key" else "internal_error", str(refusal))
