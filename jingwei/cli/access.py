"""How a command gets a client."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from jingwei.client.client import Client
from jingwei.client.connect import connect
from jingwei.core.errors import NoWorker
from jingwei.host import settings


@asynccontextmanager
async def reach(app: str | None, *, agent: str | None = None) -> AsyncIterator[Client]:
    """A client on the running Temporal, or on one embedded to serve `app`. `agent` is to get a new Task."""
    if app is None:
        # Only a new Task may make a journal: its worker may be starting too.
        async with await connect(create=agent is not None) as client:
            yield client
        return

    from jingwei.cli.app import load_agents
    from jingwei.workers.embedded import embedded
    from jingwei.workers.observe import configure_logging

    configure_logging("warning")
    agents = load_agents(app)
    if agent is not None and agent not in (names := [defined.name for defined in agents]):
        raise NoWorker(f"{app} defines no agent {agent!r}. Its agents are: {', '.join(names)}.")
    async with embedded(*agents) as client:
        yield client


@asynccontextmanager
async def reach_without_a_worker() -> AsyncIterator[Client]:
    """A client on this folder's embedded Temporal. With no worker, no Turn that a crash left goes on."""
    from jingwei.workers.devserver import dev_server
    from jingwei.workflows.wire import SEARCH_ATTRIBUTES

    async with (
        dev_server(settings.FOLDER, search_attributes=SEARCH_ATTRIBUTES) as server,
        await connect(server.address, namespace="default", tls=False, api_key=None) as client,
    ):
        yield client
