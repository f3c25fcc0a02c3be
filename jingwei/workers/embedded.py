"""Everything in one process and one folder: Temporal, a worker and the journal."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from jingwei.activities.services import gather_agents
from jingwei.client.client import Client
from jingwei.client.connect import connect
from jingwei.client.temporal import TemporalTransport
from jingwei.core.budget import Budget
from jingwei.host import settings
from jingwei.host.agent import Agent
from jingwei.workers.devserver import DevServer, dev_server
from jingwei.workers.worker import Worker, pools_of
from jingwei.workflows.wire import SEARCH_ATTRIBUTES

_RESTARTS = 3


@asynccontextmanager
async def serve_all(
    agents: list[Agent[Any]],
    *,
    folder: Path = settings.FOLDER,
    store: str | None = None,
    port: int = 0,
    ui_port: int | None = None,
    budget: Budget | None = None,
) -> AsyncIterator[tuple[DevServer, Client, Worker]]:
    gather_agents(agents)
    pools = set().union(*map(pools_of, agents))
    async with (
        dev_server(
            folder, port=port, ui_port=ui_port, search_attributes=SEARCH_ATTRIBUTES, restarts=_RESTARTS
        ) as server,
        # Whatever the environment says of another Temporal does not apply to this one.
        await connect(
            server.address, store=store, folder=folder, namespace="default", tls=False, api_key=None
        ) as client,
        Worker(client, agents, pools=pools, turns=True, budget=budget) as worker,
    ):
        yield server, client, worker


@asynccontextmanager
async def embedded(
    *agents: Agent[Any],
    folder: str | Path = settings.FOLDER,
    store: str | None = None,
    ui_port: int | None = None,
    budget: Budget | None = None,
) -> AsyncIterator[Client]:
    """Serve these agents, with their pools, on a Temporal of their own. Its state stays in `folder`."""
    serving = serve_all(list(agents), folder=Path(folder), store=store, ui_port=ui_port, budget=budget)
    async with serving as (_, client, _worker):
        assert isinstance(client.transport, TemporalTransport)
        client.transport.exclusive = True
        yield client
