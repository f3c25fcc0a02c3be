"""Running the app inside a process that has other work, such as a worker, and its own signal handling."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from sse_starlette.sse import AppStatus
from starlette.types import ASGIApp

from jingwei.core.errors import Unavailable

_DRAIN_SECONDS = 10


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The process decides what a signal means."""
        yield


def bind(host: str, port: int) -> socket.socket:
    """A port of 0 is any free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise Unavailable(f"Cannot listen on {host}, port {port}: {cause}. Choose another.") from None
    # Connections inherit this. Without it, a small event waits until the one before is acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def listening(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    """Serve for as long as the block lasts. At its end, streams are closed and other requests finish."""
    config = uvicorn.Config(
        app, log_config=None, log_level="warning", ws="none", timeout_graceful_shutdown=_DRAIN_SECONDS
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = AppStatus.should_exit = True
        try:
            await serving
        finally:
            AppStatus.should_exit = False
