"""What crosses Temporal. It is plain JSON that we encode ourselves, so any client's converter will do."""

from datetime import timedelta
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, SearchAttributeKey

from jingwei.core.answers import Answer, Start
from jingwei.core.data import Frozen, explain
from jingwei.core.errors import Refused
from jingwei.core.report import Ending, TurnReport, stopped

ModelT = TypeVar("ModelT", bound=BaseModel)

TASK_TIMEOUT = timedelta(seconds=5)
"""A cancel waits for a local activity for up to 80% of this."""

AGENT = SearchAttributeKey.for_keyword("JingweiAgent")
TASK = SearchAttributeKey.for_keyword("JingweiTask")
STATE = SearchAttributeKey.for_keyword("JingweiState")
STOP_REASON = SearchAttributeKey.for_keyword("JingweiStopReason")
SEARCH_ATTRIBUTES = tuple(key.name for key in (AGENT, TASK, STATE, STOP_REASON))

DECLINED = "declined"
"""How a local inference fails, unbegun, when its worker is shutting down or its model's queue is full."""
BACKLOG = "@model"
"""The pool in which it then waits. A queued activity costs nothing; a local one keeps its task busy."""

_JSON = {"encoding": b"json/plain"}


class TurnInput(Start):
    """A run begins with a `message`, parked after the Turn in `report`, or with an `answer`."""

    message: str = Field(default="", repr=False)
    journal: str | None = None
    report: TurnReport | None = None
    answer: Answer | None = None
    cancel: bool = False
    """A cancel arrived as the last run ended. Temporal does not carry it over."""
    indexed: bool = False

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


def unpack(kind: type[ModelT], raw: Any) -> ModelT:
    payload = raw.payload if isinstance(raw, RawValue) else raw
    if not isinstance(payload, Payload):
        raise Refused("invalid", "Send exactly one JSON object.")
    if payload.metadata.get("encoding") == b"binary/encrypted":
        raise Refused("wrong_key", "A payload is encrypted with a key that JINGWEI_KEYS lacks. Add that key.")
    try:
        return kind.model_validate_json(payload.data)
    except ValidationError as error:
        raise Refused("invalid", f"The JSON is not a valid {kind.__name__}: {explain(error)}.") from None


def unreadable(refusal: Refused) -> Ending:
    """How a Turn stops when `unpack` refuses a payload that we packed ourselves."""
    return stopped("wrong_key" if refusal.reason == "wrong_key" else "internal_error", str(refusal))
