"""pytest fixtures. To use them, put `pytest_plugins = ["jingwei.testing.fixtures"]` in conftest.py.

There is no entry point, so a test run that does not ask for them imports nothing of Jingwei. None
of them is async, so they work with any async test runner, or with `asyncio.run`.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, asynccontextmanager
from typing import Any

import pytest

from jingwei.client.client import Client
from jingwei.core.budget import Budget
from jingwei.host.agent import Agent
from jingwei.testing.scripted import ScriptedModel


@pytest.fixture
def scripted_model() -> Iterator[Callable[..., ScriptedModel]]:
    """`scripted_model(*steps)` starts a `ScriptedModel` for the rest of the test."""
    with ExitStack() as stack:
        yield lambda *steps, **options: stack.enter_context(ScriptedModel(*steps, **options))


@pytest.fixture(scope="session")
def temporal_address(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The address of a real Temporal server, started when a test first needs it."""
    from jingwei.workers.devserver import dev_server

    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    try:
        serving = dev_server(tmp_path_factory.mktemp("temporal"))
        yield loop.run_until_complete(stack.enter_async_context(serving)).address
    finally:
        loop.run_until_complete(stack.aclose())
        loop.close()


@pytest.fixture
def on_temporal(
    temporal_address: str, tmp_path_factory: pytest.TempPathFactory
) -> Callable[..., AbstractAsyncContextManager[Client]]:
    """`async with on_temporal(agent) as client` is `local`, on a real Temporal and a real worker."""
    from jingwei.testing.serving import isolated_client, whole_worker

    @asynccontextmanager
    async def serve(*agents: Agent[Any], budget: Budget | None = None) -> AsyncIterator[Client]:
        async with (
            await isolated_client(temporal_address, tmp_path_factory.mktemp("journal")) as client,
            whole_worker(client, agents, budget),
        ):
            try:
                yield client
            finally:  # The server is shared, and the next test may use the same Session names.
                for session in await client.sessions(limit=None):
                    if session.status in ("running", "waiting"):
                        await client.cancel(session.session_id, force=True)

    return serve
