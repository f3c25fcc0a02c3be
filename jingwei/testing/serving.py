"""A client and a worker for tests, which no setting in the environment can point at production."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jingwei.client.client import Client
from jingwei.client.connect import connect
from jingwei.core.budget import Budget
from jingwei.host.agent import Agent
from jingwei.workers.worker import Worker, pools_of


async def isolated_client(address: str, folder: Path) -> Client:
    store = f"sqlite:///{folder / 'journal.db'}"
    return await connect(address, store=store, namespace="default", tls=False, api_key=None)


def whole_worker(client: Client, agents: Sequence[Agent[Any]], budget: Budget | None = None) -> Worker:
    return Worker(client, agents, pools=set().union(*map(pools_of, agents)), turns=True, budget=budget)
