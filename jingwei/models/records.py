"""What a gateway on its own writes down about each call."""

import json
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal, TypeAlias

from pydantic import Field, TypeAdapter, ValidationError

from jingwei.core.data import Frozen, JsonObject
from jingwei.core.errors import JingweiError
from jingwei.core.generation import Failure, ModelError, Request, Response


class RequestRecord(Frozen):
    """Written before the provider is called."""

    version: Literal[1]
    kind: Literal["model_request"] = "model_request"
    call_id: str
    request: Request
    options: JsonObject


class ResultRecord(Frozen):
    """Written before the caller sees the result. After a failure, `response` holds the fragments."""

    version: Literal[1]
    kind: Literal["model_result"] = "model_result"
    call_id: str
    response: Response | None
    failure: Failure | None = None
    message: str | None = None


Record: TypeAlias = RequestRecord | ResultRecord
Recorder: TypeAlias = Callable[[Record], Awaitable[None]]


class RecordError(JingweiError):
    """A record could not be written or read. `first` is the call's own failure, if it had one."""

    def __init__(self, message: str, first: ModelError | None = None) -> None:
        super().__init__(message)
        self.first = first


def read_record(text: str) -> Record:
    """Read back a record's `model_dump_json()`. A missing or unknown version is refused."""
    adapter: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="kind")])
    try:
        record = adapter.validate_json(text)
        if type(json.loads(text)["version"]) is int:  # pydantic takes true and 1.0 for 1
            return record
    except ValidationError:
        pass
    raise RecordError("This is not a model record of version 1. Read it with the release that wrote it.")
