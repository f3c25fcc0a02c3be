"""A connection to one MCP server that outlives the server's deaths. Importing this needs the `mcp` extra."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from jingwei.core.data import MIB, Json, JsonObject
from jingwei.core.errors import JingweiError, OutcomeUnknown, Unavailable

Transport = AbstractAsyncContextManager[Any]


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
        self.tools: list[types.Tool] = []
        self._client = Client(transport, cache=None, validate_tool_results=False)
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
        page = await self._client.list_tools()
        self.tools += page.tools
        while page.next_cursor:
            page = await self._client.list_tools(cursor=page.next_cursor)
            self.tools += page.tools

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

    async def tools(self) -> list[types.Tool]:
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
            if isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
                raise JingweiError(
                    f"MCP server {self._name!r} refused the call to {tool!r} with code {error.code}. "
                    "If its tools have changed, restart the worker."
                ) from error
            raise OutcomeUnknown(
                f"MCP server {self._name!r} gave no result for {tool!r} ({type(error).__name__}). "
                "The call may have taken effect."
            ) from error
        return _data(result)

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


def _data(result: types.CallToolResult) -> Json:
    text = "\n".join(map(_text, result.content))
    if result.is_error:
        return {"error": text or result.structured_content}
    return text if text or result.structured_content is None else result.structured_content


def _text(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ResourceLink(uri=uri):
            return f"[resource: {uri}]"
    return f"[{block.type} content, not shown]"


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    # An HTTP library's message may quote a header, and so a token.
    if isinstance(error.__cause__, httpx2.HTTPError):
        error = error.__cause__
    return str(error).rstrip(".") if isinstance(error, OSError | MCPError) else type(error).__name__
