"""A connection to one MCP server that outlives the server's deaths. Importing this needs the `mcp` extra."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError

from jingwei.core.data import MIB, Json, JsonObject
from jingwei.core.errors import OutcomeUnknown, Unavailable
from jingwei.host.mcp_results import from_error, from_result

Transport = AbstractAsyncContextManager[Any]

# What the SDK, or a bridge in front of the server, says in place of an answer that it never got.
_NO_ANSWER_CODES = (types.REQUEST_TIMEOUT, types.PARSE_ERROR)
_NO_ANSWER_MESSAGES = (
    "Server returned an error response",
    "Unexpected content type",
    "Connection closed",
    "HTTP request failed",
)


def stdio(command: str, args: list[str], env: dict[str, str], cwd: str | Path | None) -> Transport:
    return stdio_client(StdioServerParameters(command=command, args=args, env=env, cwd=cwd))


@asynccontextmanager
async def http(url: str, headers: Mapping[str, str]) -> AsyncIterator[Any]:
    # The tool's own timeout bounds the wait for a result.
    async with (
        httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(30, read=None)) as client,
        streamable_http_client(
            url, http_client=client, keep_open_on_network_error=True, max_sse_event_size=32 * MIB
        ) as streams,
    ):
        yield streams


class _Connection:
    """One life of a server. The SDK's client must be entered and left by one task, so it gets its own."""

    def __init__(self, transport: Transport, start_timeout: float) -> None:
        self.tools: dict[str, JsonObject] = {}
        """By name, as the server wrote them. Nothing but the name has been checked."""
        self._listed: dict[str, JsonObject] = {}
        self._client = Client(transport, cache=None, validate_tool_results=False, middleware=[self._lenient])
        self._failure: str | None = None
        self._settled = asyncio.Event()
        self._lifetime = anyio.CancelScope()
        self._task = asyncio.create_task(self._hold(start_timeout))

    async def _hold(self, start_timeout: float) -> None:
        self._lifetime.deadline = anyio.current_time() + start_timeout
        failure = f"it did not answer within {start_timeout:g} s"
        try:
            with self._lifetime:
                async with self._client:
                    await self._list_tools()
                    self._lifetime.deadline = math.inf
                    self._settled.set()
                    failure = "it was closed"
                    await anyio.sleep_forever()
        except Exception as error:
            failure = _cause(error)
        finally:
            self._failure = failure
            self._settled.set()

    async def _list_tools(self) -> None:
        cursor = None
        while True:
            page = await self._client.list_tools(cursor=cursor)
            self.tools |= {tool.name: self._listed[tool.name] for tool in page.tools}
            if not (cursor := page.next_cursor):
                return

    async def _lenient(self, message: Any, send: Callable[[Any], Awaitable[JsonObject]]) -> JsonObject:
        """Sees each answer before the SDK, which would refuse the whole of it for one odd part."""
        answer = await send(message)
        if message.method == "tools/list" and isinstance(answer.get("tools"), list):
            named = [t for t in answer["tools"] if isinstance(t, dict) and isinstance(t.get("name"), str)]
            self._listed |= {tool["name"]: tool for tool in named}
            return answer | {"tools": [_outline(tool) for tool in named]}
        if message.method == "tools/call" and "structuredContent" in answer:
            data = answer["structuredContent"]
            data = data if data is None or isinstance(data, dict) else {"result": data}
            return answer | {"content": answer.get("content") or [], "structuredContent": data}
        return answer

    async def client(self) -> Client:
        await self._settled.wait()
        if self._failure:
            raise Unavailable(self._failure)
        return self._client

    async def is_alive(self) -> bool:
        try:
            await (await self.client()).session.send_request(types.PingRequest(), types.EmptyResult)
        except MCPError as error:
            # Newer protocol versions have no ping, and a server that says so is alive.
            return not isinstance(error, ConnectionClosedError | SessionNotFoundError)
        except (Unavailable, RuntimeError):
            return False
        return True

    async def close(self) -> None:
        self._lifetime.cancel()
        await asyncio.wait([self._task])


class Link:
    def __init__(self, name: str, transport: Callable[[], Transport], start_timeout: float) -> None:
        self._name = name
        self._connect: Callable[[], _Connection] = lambda: _Connection(transport(), start_timeout)
        self._connection = self._connect()
        self._closed = False

    async def tools(self) -> dict[str, JsonObject]:
        await self._connection.client()
        return self._connection.tools

    async def close(self) -> None:
        self._closed = True
        await self._connection.close()

    async def call(self, tool: str, arguments: JsonObject) -> Json:
        """Send one call, once."""
        client = await self._live_client()
        try:
            # The session's method, because the client's sends a call again in some cases.
            result = await client.session.call_tool(tool, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and _is_servers_answer(error):
                return from_error(error)
            raise OutcomeUnknown(
                f"MCP server {self._name!r} gave no result for {tool!r} ({type(error).__name__}). "
                "The call may have taken effect."
            ) from error
        return from_result(result)

    async def _live_client(self) -> Client:
        """Ask first, so that a server that died while idle costs a restart and not an unknown outcome."""
        seen = self._connection
        if not await seen.is_alive():
            await seen.close()
            if seen is self._connection and not self._closed:
                self._connection = self._connect()
        try:
            return await self._connection.client()
        except Unavailable as error:
            raise Unavailable(f"MCP server {self._name!r} is down: {error}. The call was not sent.") from None


def _outline(tool: JsonObject) -> JsonObject:
    """All that the SDK needs of a tool: its fields, because some may have to be sent as headers too."""
    match tool:
        case {"inputSchema": {"properties": dict(fields)}}:
            fields = {name: field for name, field in fields.items() if isinstance(field, dict)}
        case _:
            fields = {}
    return {"name": tool["name"], "inputSchema": {"type": "object", "properties": fields}}


def _is_servers_answer(error: MCPError) -> bool:
    """The SDK raises the same error when no answer came, as when a proxy gave up with a 504."""
    if isinstance(error, ConnectionClosedError | RequestTimeoutError):
        return False
    return error.code not in _NO_ANSWER_CODES and not error.message.startswith(_NO_ANSWER_MESSAGES)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    # An HTTP library's message may quote a header, and so a token.
    if isinstance(error.__cause__, httpx2.HTTPError):
        error = error.__cause__
    return str(error).rstrip(".") if isinstance(error, OSError | MCPError) else type(error).__name__
