"""An event loop in a thread of its own, on which any other thread can wait."""

import asyncio
import os
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from concurrent.futures import CancelledError, Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager
from typing import Any, TypeVar

from jingwei.client.connect import FORKED
from jingwei.core.errors import ConfigError

T = TypeVar("T")

_CLOSED = "This client has been closed. Nothing was cancelled: connect again to see how a Turn went."
_OWN_THREAD = (
    "An async tool or hook cannot call the synchronous client that serves it, since each would wait for "
    "the other. Make the function a plain `def`."
)


def _serve(loop: asyncio.AbstractEventLoop, stopping: asyncio.Event, resources: AsyncExitStack) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # It cancels what is left at the end.
        runner.run(stopping.wait())
        runner.run(resources.aclose())


class LoopThread:
    """It ends at `close`, or once nothing refers to it, so that a forgotten client leaks nothing."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._loop, stopping = asyncio.new_event_loop(), asyncio.Event()
        self._resources = AsyncExitStack()
        self._stop = weakref.finalize(self, self._loop.call_soon_threadsafe, stopping.set)
        self._stop.atexit = False
        self._lock = threading.Lock()
        """Keeps a call from being handed to a loop that has been told to stop, where nobody would run it."""
        self._thread = threading.Thread(
            target=_serve, args=(self._loop, stopping, self._resources), name="jingwei-sync", daemon=True
        )
        self._thread.start()

    @property
    def _is_inherited(self) -> bool:
        """A fork copies this object, but not its thread."""
        return os.getpid() != self._process

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        """Ctrl-C, like any exception from a signal handler, drops the work as a cancelled `await` would."""
        future = self._submit(work)
        try:
            return future.result()
        except CancelledError:
            raise ConfigError(_CLOSED) from None
        finally:
            future.cancel()

    def iterate(self, items: AsyncIterator[T]) -> Generator[T, None, None]:
        """If the caller stops early, asyncio closes `items` as soon as nothing refers to it."""
        while True:
            try:
                yield self.wait(items.__anext__)
            except StopAsyncIteration:
                return

    def hold(self, manager: AbstractAsyncContextManager[T]) -> T:
        """Enter it, for as long as the loop lasts."""
        return self.wait(lambda: self._resources.enter_async_context(manager))

    @contextmanager
    def enter(self, manager: AbstractAsyncContextManager[T]) -> Generator[T, None, None]:
        """Enter it, for as long as a `with` block lasts."""
        stack = self.hold(AsyncExitStack())
        try:
            yield self.wait(lambda: stack.enter_async_context(manager))
        finally:
            self._unwind(stack)

    def close(self) -> None:
        """Threads that are still waiting get an error. What a fork inherits is the parent's to end."""
        if self._is_inherited:
            return
        self._check_caller()
        try:
            self._unwind(self._resources)
        finally:
            with self._lock:
                self._stop()
        self._thread.join()

    def _unwind(self, stack: AsyncExitStack) -> None:
        # Once Python is finalizing, a daemon thread never runs again.
        if self._stop.alive and not self._is_inherited and not sys.is_finalizing():
            self.wait(stack.aclose)

    def _check_caller(self) -> None:
        if self._is_inherited:
            raise ConfigError(FORKED)
        if threading.current_thread() is self._thread:
            raise ConfigError(_OWN_THREAD)

    def _submit(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        async def perform() -> Any:
            return await work()

        self._check_caller()
        with self._lock:
            if not self._stop.alive:
                raise ConfigError(_CLOSED)
            return asyncio.run_coroutine_threadsafe(perform(), self._loop)
