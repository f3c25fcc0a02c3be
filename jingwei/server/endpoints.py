"""How an endpoint is declared. The app takes its checks from this, and the OpenAPI document its schemas."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_type_hints

from pydantic import BaseModel

Access = Literal["person", "approver", "operator"]
Handler = Callable[..., Awaitable[Any]]


@dataclass(frozen=True)
class Endpoint:
    """A handler takes a `Caller`, and then whichever of these it names:

    session   the summary of the Session in the path, once the caller is known to reach it
    name      or only that Session's name, for an endpoint that may make it
    body      the request's JSON, as the model that annotates it
    query     the query string, in the same way
    any other parameter of the path, as text

    It returns a model, a `Stream` or a Starlette response.
    """

    method: Literal["GET", "POST"]
    path: str
    handler: Handler
    access: Access = "person"
    media_type: str = "application/json"
    event: type[BaseModel] | None = None
    """What each event holds, if it streams."""

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.handler)

    @property
    def streams(self) -> bool:
        return self.media_type == "text/event-stream"

    @property
    def is_codec(self) -> bool:
        return self.path.startswith("/codec/")


def endpoint(method: Literal["GET", "POST"], path: str, **options: Any) -> Callable[[Handler], Endpoint]:
    return lambda handler: Endpoint(method, path, handler, **options)
