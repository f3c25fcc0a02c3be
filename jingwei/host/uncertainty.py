"""Tell an error after which a write may still take effect from one that settles the matter.

When a request times out or its connection breaks, the other side may have acted on it, or may yet.
Libraries are recognised by the names and codes that they use, so that none has to be imported.
The two errors are not equally bad: a wrong "yes" costs a person a look, and a wrong "no" a second payment.
"""

import errno
import re
import socket
from collections.abc import Iterator

from jingwei.core.errors import OutcomeUnknown

_TIMED_OUT_OR_BROKE = re.compile(
    r"Time[dD]?[oO]ut|DeadlineExceeded|BadGateway|Disconnect|BrokenPipe|BrokenResource|EndOfStream"
    r"|Connection(Reset|Aborted|Closed|Lost|Terminated|DoesNotExist)|Stream(Reset|Lost)"
    r"|IncompleteRead|BadStatusLine|ChunkedEncoding|ResponseStreaming|ClientPayload"
    r"|^(Remote)?ProtocolError|^(Read|Write)Error|^SSL(EOF|ZeroReturn|Syscall)Error|^ServiceResponseError"
)
"""Names of exception classes that say that a request was under way."""

_CONNECTION_TROUBLE = re.compile(
    r"Connection(Error|Failure|Exception)|NetworkError|^SSLError|^ClientOSError|^AutoReconnect"
)
"""Names that libraries use both for a connection that broke and for one that was never made."""

_NEVER_CONNECTED = re.compile(
    r"ConnectionRefused|^ConnectError|^(New|Endpoint|Proxy)ConnectionError|^ClientConnector|NameResolution"
    r"|CertVerification"
)
_NEVER_CONNECTED_WORDS = re.compile(
    r"connection refused|actively refused|failed to connect to all addresses|dns resolution failed"
    r"|could not translate host name|failed to resolve host|^connection (failed|is bad):"
    r"|^connection to server .* failed:",
    re.IGNORECASE,
)
"""For drivers written in C, which have no Python exception to give as the cause."""

_BROKEN_ERRNOS = {errno.ENETRESET, errno.ENOTCONN}
_UNREACHABLE_ERRNOS = {errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN}
_HTTP_STATUS_PLACES = ("status_code", "http_status", "status", "response.status_code", "resp.status", "code")
_GATEWAY_GAVE_UP = {502, 504, 520, 524}
"""The last two are Cloudflare's."""
_MYSQL_CONNECTION_LOST = {2006, 2013, 2055}
_MCP_CLOSED_OR_TIMED_OUT = {-32000, -32001, 408}
_LOST_SQLSTATES = ("08000", "08003", "08006", "08007", "08S01", "40003", "57P01", "57P02", "HYT00", "HYT01")


def may_still_take_effect(error: BaseException) -> bool:
    """Whether `error`, or anything that led to it, is a timeout or a connection that broke."""
    for link in _chain(error):
        if _was_under_way(link):
            return True
        if _is_connection_trouble(link) and not any(map(_never_connected, _chain(link, context=False))):
            return True
    return False


def _chain(error: BaseException, *, context: bool = True) -> Iterator[BaseException]:
    """`error`, and every exception behind or inside it, each once.

    Without `context`, this leaves out an exception that merely was being handled at the time: that a first
    address refused the connection says nothing of what became of the request to a second.
    """
    pending, seen = [error], set()
    while pending:
        link = pending.pop()
        if id(link) in seen:
            continue
        seen.add(id(link))
        yield link
        behind = [link.__cause__, *link.args, _attribute(link, "reason")]
        if context:
            behind.append(link.__context__)
        if isinstance(link, BaseExceptionGroup):
            behind += link.exceptions
        pending += [item for item in behind if isinstance(item, BaseException)]


def _was_under_way(error: BaseException) -> bool:
    if _is_named(error, _NEVER_CONNECTED):  # urllib3 derives its error for this from a timeout
        return False
    if isinstance(error, OutcomeUnknown) or _is_named(error, _TIMED_OUT_OR_BROKE):
        return True
    if isinstance(error, OSError) and error.errno in _BROKEN_ERRNOS:
        return True
    if _first_number(error, *_HTTP_STATUS_PLACES) in _GATEWAY_GAVE_UP:
        return True
    if _comes_from(error, "botocore"):
        response = _attribute(error, "response")
        metadata = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
        return metadata.get("HTTPStatusCode") in _GATEWAY_GAVE_UP
    if _comes_from(error, "mcp"):
        return _first_number(error, "error.code") in _MCP_CLOSED_OR_TIMED_OUT
    if _comes_from(error, "pymysql", "MySQLdb", "mysql", "mariadb", "asyncmy"):
        return any(code in (*error.args[:1], _attribute(error, "errno")) for code in _MYSQL_CONNECTION_LOST)
    return _grpc_status(error) in ("DEADLINE_EXCEEDED", "CANCELLED") or _sqlstate(error) in _LOST_SQLSTATES


def _is_connection_trouble(error: BaseException) -> bool:
    if _is_named(error, _CONNECTION_TROUBLE) or _grpc_status(error) == "UNAVAILABLE":
        return True
    # An error that PostgreSQL itself sent has a SQLSTATE, so one without is about the connection.
    is_operational = type(error).__name__ in ("OperationalError", "DatabaseError")
    return is_operational and _comes_from(error, "psycopg", "psycopg2") and not _sqlstate(error)


def _never_connected(error: BaseException) -> bool:
    if isinstance(error, socket.gaierror) or _is_named(error, _NEVER_CONNECTED):
        return True
    if isinstance(error, OSError) and error.errno in _UNREACHABLE_ERRNOS:
        return True
    words = [str(error)] if _grpc_status(error) else [arg for arg in error.args if isinstance(arg, str)]
    return any(map(_NEVER_CONNECTED_WORDS.search, words))


def _is_named(error: BaseException, names: re.Pattern[str]) -> bool:
    return any(names.search(kind.__name__) for kind in type(error).__mro__)


def _comes_from(error: BaseException, *packages: str) -> bool:
    return any(kind.__module__.partition(".")[0] in packages for kind in type(error).__mro__)


def _attribute(holder: object, path: str) -> object:
    try:
        for name in path.split("."):
            holder = getattr(holder, name)
    except Exception:  # it is missing, or is a property that fails
        return None
    return holder


def _first_number(error: BaseException, *paths: str) -> int | None:
    return next((value for path in paths if isinstance(value := _attribute(error, path), int)), None)


def _grpc_status(error: BaseException) -> object:
    if _comes_from(error, "grpc") and callable(code := _attribute(error, "code")):
        return _attribute(code(), "name")
    return _attribute(error, "grpc_status_code.name") or _attribute(error, "status.name")


def _sqlstate(error: BaseException) -> object:
    if _comes_from(error, "pyodbc") and error.args:
        return error.args[0]
    return _attribute(error, "sqlstate") or _attribute(error, "pgcode")
