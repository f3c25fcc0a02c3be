"""Run host code, sync or async, so that it can neither block the event loop nor end the process."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any


def innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function behind any partials."""
    while isinstance(function, partial):
        function = function.func
    return function


def is_async(function: Callable[..., Any]) -> bool:
    function = innermost(function)
    bodies = (function, type(function).__call__)
    return any(inspect.iscoroutinefunction(body) or inspect.isasyncgenfunction(body) for body in bodies)


async def call(body: Callable[[], Any], *, threaded: bool) -> Any:
    """Call `body`, and await what it returns if that is awaitable."""
    try:
        result = await _in_thread(body) if threaded else body()
        return await result if inspect.isawaitable(result) else result
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise _ordinary(error) from error
    except (Exception, GeneratorExit):
        raise
    except BaseException as error:
        raise _ordinary(error) from error


def _ordinary(error: BaseException) -> Exception:
    """asyncio takes some exceptions as orders, such as to stop the loop. Host code may not give those."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    replacement = RuntimeError(f"The function raised {type(error).__name__}.")
    replacement.__cause__ = error
    return replacement


async def _in_thread(body: Callable[[], Any]) -> Any:
    # Not a pool: stuck bodies would fill it, and the interpreter joins a pool's threads when it exits.
    outcome: Future[tuple[Any, Exception | None]] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        # The error travels as a value because wrap_future replaces some exception types with others.
        try:
            outcome.set_result((body(), None))
        except BaseException as error:
            outcome.set_result((None, _ordinary(error)))

    threading.Thread(target=contextvars.copy_context().run, args=[run], name="jingwei", daemon=True).start()
    result, error = await asyncio.wrap_future(outcome)
    if error is not None:
        raise error
    return result


class Uncancellable(asyncio.Future[Any]):
    """The outcome of work that cannot be stopped. To cancel it would claim that the work is over."""

    def __init__(self, task: asyncio.Task[Any]) -> None:
        super().__init__()
        self._task = task
        task.add_done_callback(self._finish)

    def cancel(self, msg: Any = None) -> bool:
        return False

    def _finish(self, task: asyncio.Task[Any]) -> None:
        if task.cancelled():  # the loop is shutting down
            super().cancel()
        elif (error := task.exception()) is not None:
            self.set_exception(error)
        else:
            self.set_result(task.result())
