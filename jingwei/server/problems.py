"""Errors as HTTP responses. Each has a stable `reason` and a `message` for a person."""

from collections.abc import Mapping

from starlette.responses import JSONResponse

from jingwei.core.data import Frozen, well_formed
from jingwei.core.errors import JingweiError, NoWorker, Refused, Unavailable

_STATUSES = {
    "invalid": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "wrong_host": 403,
    "wrong_origin": 403,
    "not_found": 404,
    "unknown_agent": 404,
    "unknown_image": 404,
    "unknown_session": 404,
    "too_large": 413,
    "not_json": 415,
    "rate_limited": 429,
    "too_many_streams": 429,
    "internal_error": 500,
    "journal_behind": 503,
    "no_worker": 503,
    "unavailable": 503,
}
_CONFLICT = 409
"""Any other refusal says that the Session is not in a state to take the request."""


class Problem(JingweiError):
    """A request that the server itself turns down."""

    def __init__(self, reason: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.reason, self.headers = reason, headers


class ErrorBody(Frozen):
    reason: str
    message: str


def describe(error: JingweiError) -> ErrorBody:
    if isinstance(error, Problem | Refused):
        reason = error.reason
    elif isinstance(error, NoWorker):
        reason = "no_worker"
    elif isinstance(error, Unavailable):
        reason = "unavailable"
    else:
        reason = "internal_error"
    return ErrorBody(reason=reason, message=well_formed(str(error)))


def response_for(error: JingweiError) -> JSONResponse:
    body = describe(error)
    headers = error.headers if isinstance(error, Problem) else None
    return JSONResponse(body.model_dump(), _STATUSES.get(body.reason, _CONFLICT), headers)
