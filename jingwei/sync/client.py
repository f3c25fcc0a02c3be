"""The async client's methods, each made to wait. Signatures and docstrings come from the originals."""

from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from contextlib import AbstractAsyncContextManager
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from jingwei.client.client import Client as AsyncClient
from jingwei.client.events import Event
from jingwei.client.handle import TurnHandle as AsyncTurnHandle
from jingwei.core.report import OutputT, TurnReport
from jingwei.sync.loop import LoopThread

P = ParamSpec("P")
T = TypeVar("T")


class TurnHandle(Generic[OutputT]):
    """Letting go of a handle, or of its watcher, cancels nothing."""

    def __init__(self, loop: LoopThread, handle: AsyncTurnHandle[OutputT]) -> None:
        self._loop, self._handle = loop, handle
        self.session_id, self.turn_id = handle.session_id, handle.turn_id

    def result(self) -> TurnReport[OutputT]:
        return self._loop.wait(self._handle.result)

    def watch(self, after: int | None = None) -> Generator[Event, None, None]:
        """The Turn's events, from its start or from a cursor. The last is `ended`."""
        return self._loop.iterate(self._handle.watch(after))


def _waiting(
    method: Callable[Concatenate[AsyncClient, P], Awaitable[T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._loop.wait(lambda: method(self._client, *args, **kwargs))

    return call


def _opening(
    method: Callable[Concatenate[AsyncClient, P], Awaitable[AsyncTurnHandle[OutputT]]],
) -> Callable[Concatenate["Client", P], TurnHandle[OutputT]]:
    open_turn = _waiting(method)

    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> TurnHandle[OutputT]:
        return TurnHandle(self._loop, open_turn(self, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncIterator[T]],
) -> Callable[Concatenate["Client", P], Generator[T, None, None]]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        return self._loop.iterate(method(self._client, *args, **kwargs))

    return call


class Client:
    """Get one from `jingwei.sync.connect` or `jingwei.sync.embedded`. Any number of threads may share it."""

    def __init__(self, opening: AbstractAsyncContextManager[AsyncClient, Any]) -> None:
        self._loop = LoopThread()
        try:
            self._client = self._loop.hold(opening)
        except BaseException:
            self._loop.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._loop.close()

    run = _waiting(AsyncClient.run)
    start = _opening(AsyncClient.start)

    answer = _opening(AsyncClient.answer)
    reply = _waiting(AsyncClient.reply)
    approve = _waiting(AsyncClient.approve)
    deny = _waiting(AsyncClient.deny)
    resume = _waiting(AsyncClient.resume)
    resolve = _waiting(AsyncClient.resolve)
    cancel = _waiting(AsyncClient.cancel)
    grant = _waiting(AsyncClient.grant)

    report = _waiting(AsyncClient.report)
    watch = _iterating(AsyncClient.watch)
    session = _waiting(AsyncClient.session)
    conversation = _waiting(AsyncClient.conversation)
    steps = _waiting(AsyncClient.steps)
    image = _waiting(AsyncClient.image)
    run_id = _waiting(AsyncClient.run_id)
    records = _iterating(AsyncClient.records)
    export = _iterating(AsyncClient.export)
    model_input = _waiting(AsyncClient.model_input)

    sessions = _waiting(AsyncClient.sessions)
    inbox = _iterating(AsyncClient.inbox)
    audit = _iterating(AsyncClient.audit)
    usage = _waiting(AsyncClient.usage)
    changes = _iterating(AsyncClient.changes)

    delete = _waiting(AsyncClient.delete)
    prune = _waiting(AsyncClient.prune)
