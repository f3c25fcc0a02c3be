"""Ways to get a synchronous client, and a worker beside it. Each takes the arguments of its async twin."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from jingwei.client.client import Client as AsyncClient
from jingwei.client.connect import connect as async_connect
from jingwei.sync.client import Client
from jingwei.testing.local import local as async_local
from jingwei.workers.embedded import embedded as async_embedded
from jingwei.workers.worker import Worker

P = ParamSpec("P")


def wrap(opening: AbstractAsyncContextManager[AsyncClient, Any]) -> Client:
    """A synchronous client from anything whose `async with` gives an async one, such as `kill_worker_in`."""
    return Client(opening)


def _wrapped(open_client: Callable[P, AbstractAsyncContextManager[AsyncClient, Any]]) -> Callable[P, Client]:
    @wraps(open_client)
    def call(*args: P.args, **kwargs: P.kwargs) -> Client:
        return wrap(open_client(*args, **kwargs))

    return call


def _closed_afterwards(
    open_client: Callable[P, Awaitable[AsyncClient]],
) -> Callable[P, AbstractAsyncContextManager[AsyncClient, Any]]:
    @asynccontextmanager
    @wraps(open_client)
    async def call(*args: P.args, **kwargs: P.kwargs) -> AsyncIterator[AsyncClient]:
        async with await open_client(*args, **kwargs) as client:
            yield client

    return call


def _on_the_clients_loop(
    make: Callable[Concatenate[AsyncClient, P], Worker],
) -> Callable[Concatenate[Client, P], AbstractContextManager[Worker]]:
    def worker(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[Worker]:
        """Serves agents in the background while its `with` block lasts. It takes `Worker`'s arguments."""
        return client._loop.enter(make(client._client, *args, **kwargs))

    return worker


connect = _wrapped(_closed_afterwards(async_connect))
embedded = _wrapped(async_embedded)
local = _wrapped(async_local)
worker = _on_the_clients_loop(Worker)
