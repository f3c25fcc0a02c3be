"""A worker: Temporal pollers for some agents' Turns and pools, over one set of services."""

import asyncio
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from importlib.metadata import version
from typing import Any, Self

from temporalio.client import Client as TemporalClient
from temporalio.service import RPCError
from temporalio.worker import Worker as Poller

from jingwei.activities.dispatch import perform
from jingwei.activities.services import Services, gather_agents, open_services
from jingwei.client.client import Client
from jingwei.client.temporal import TemporalTransport, unreachable
from jingwei.core import names
from jingwei.core.budget import Budget
from jingwei.core.errors import ConfigError
from jingwei.core.work import Outcome, Work
from jingwei.host.agent import Agent, family
from jingwei.host.tools import is_duration
from jingwei.workers.bridge import activities
from jingwei.workers.custom_functions import BlockWatch, FunctionsOf
from jingwei.workers.local_work import GRACE_SECONDS, LocalWork
from jingwei.workers.orchestrator import TemporalOrchestrator
from jingwei.workers.presence import present
from jingwei.workflows.turn import TurnWorkflow
from jingwei.workflows.wire import BACKLOG, SEARCH_ATTRIBUTES, TURN_ATTRIBUTES

_SPARE_TASKS = 128
"""Workflow tasks beyond those that wait for the model. More at once would only time out in a burst."""
_TURNS = 1000
"""How many Turns a worker holds in memory for each agent, running or parked."""


@dataclass(frozen=True)
class Pool:
    """The limits on one tool pool."""

    concurrency: int = 16
    """Calls at once, in this worker."""
    rate: float | None = None
    """Calls started each second for each agent, across all of the pool's workers."""

    def __post_init__(self) -> None:
        if type(self.concurrency) is not int or self.concurrency < 1:
            raise ConfigError("A pool's concurrency must be a whole number above 0.")
        if self.rate is not None and not is_duration(self.rate):
            raise ConfigError("A pool's rate must be a number of calls a second, above 0.")


def pools_of(agent: Agent[Any]) -> set[str]:
    parts = (part for member in family(agent) for part in (member.model, *member.tools))
    return {part.pool for part in parts if not isinstance(part, Agent) and part.pool}


def _has_function(agent: Agent[Any]) -> bool:
    return any(member.function for member in family(agent))


async def _in_turn(slots: asyncio.Semaphore, services: Services, work: Work[Outcome]) -> Outcome:
    async with slots:
        return await perform(services, work)


class Worker:
    """Serves `agents` while its `async with` block lasts, and drains running tools on the way out.

    With no `pools` it serves Turns and unpooled work. With `pools` it serves only those, unless
    `turns` is also true. `budget` is a cap on every Task, whatever the agent or the caller says.
    """

    def __init__(
        self,
        client: Client,
        agents: Sequence[Agent[Any]],
        *,
        pools: Mapping[str, Pool] | Collection[str] = (),
        turns: bool | None = None,
        budget: Budget | None = None,
    ) -> None:
        if not isinstance(client.transport, TemporalTransport):
            raise ConfigError("A Worker needs a client from jingwei.connect.")
        self._client, self._transport, self._budget = client, client.transport, budget
        self.agents = [agents] if isinstance(agents, Agent) else list(dict.fromkeys(agents))
        gather_agents(self.agents)
        pools = [pools] if isinstance(pools, str) else pools
        self.pools = dict(pools) if isinstance(pools, Mapping) else dict.fromkeys(pools, Pool())
        self.turns = not self.pools if turns is None else turns
        known = set().union(*map(pools_of, self.agents))
        for name in self.pools.keys() - known:
            raise ConfigError(
                f"No tool or model is in pool {name!r}. The pools are: {', '.join(sorted(known)) or 'none'}."
            )
        self.queues: list[str] = []
        self._stack, self._serving = AsyncExitStack(), False
        self._running: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            journal = self._client.journal
            await journal.adopt_key()
            only = None if self.turns else self.pools.keys()
            orchestrator = TemporalOrchestrator(self._client, self._transport)
            services = self.services = await stack.enter_async_context(
                open_services(journal, self.agents, orchestrator, budget=self._budget, only_pools=only)
            )
            if self.turns:
                services.indexes_waits = await self._has_search_attributes(SEARCH_ATTRIBUTES)
                services.indexed = services.indexes_waits or await self._has_search_attributes(
                    TURN_ATTRIBUTES
                )
            local, block_watch = LocalWork(services), BlockWatch(journal, self.temporal)
            pollers = self._pollers(services, local, block_watch)
            self.queues = [poller.task_queue for poller in pollers if BACKLOG not in poller.task_queue]
            await stack.enter_async_context(present(journal.database, services.holders.worker, self.queues))
            if self.turns and any(map(_has_function, self.agents)):
                stack.callback(asyncio.create_task(block_watch.keep_watch()).cancel)
            self._running = [asyncio.create_task(poller.run()) for poller in pollers]
            stack.push_async_callback(self._drain, pollers)
            stack.callback(local.wind_down)
            await self._until_polling(pollers)
            for agent in self.agents if self.turns else ():
                self._client.output_types[agent.name] = agent.output_type
                self._transport.local_agents.append(agent.name)
                stack.callback(self._transport.local_agents.remove, agent.name)
            self._stack, self._serving = stack.pop_all(), True
        return self

    @property
    def temporal(self) -> TemporalClient:
        return self._transport.temporal

    @property
    def is_polling(self) -> bool:
        return self._serving and not any(task.done() for task in self._running)

    async def __aexit__(self, *_: object) -> None:
        self._serving = False
        await self._stack.aclose()

    async def wait(self) -> None:
        """Serve until cancelled. Raises if Temporal refuses the worker for good."""
        done, _ = await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
        if error := done.pop().exception():
            cause = str(error.__cause__ or error)[:300]
            raise unreachable(self._transport.temporal.service_client.config.target_host, cause)

    def _pollers(self, services: Services, local: LocalWork, block_watch: BlockWatch) -> list[Poller]:
        common: dict[str, Any] = {
            "build_id": f"jingwei-{version('jingwei-runtime')}",  # without one, every loaded module is hashed
            # After this, inference is handed to another worker. Tools are left to finish or time out.
            "graceful_shutdown_timeout": timedelta(seconds=GRACE_SECONDS),
            "max_heartbeat_throttle_interval": timedelta(seconds=2),
        }
        temporal, pollers, regular = self._transport.temporal, [], partial(perform, services)
        debugger = sys.breakpointhook
        for agent in self.agents if self.turns else ():
            pollers.append(
                Poller(
                    temporal,
                    task_queue=names.queue(agent.name),
                    workflows=[TurnWorkflow],
                    activities=activities(regular, local.perform),
                    interceptors=[FunctionsOf([agent])],
                    **self._where_workflows_run(agent, block_watch),
                    max_cached_workflows=_TURNS,
                    max_concurrent_workflow_tasks=min(
                        _TURNS, _SPARE_TASKS + agent.model.concurrency + agent.model.queue
                    ),
                    max_concurrent_local_activities=_TURNS,
                    max_concurrent_activities=_TURNS,
                    sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
                    **common,
                )
            )
            pollers.append(
                Poller(
                    temporal,
                    task_queue=names.queue(agent.name, BACKLOG),
                    activities=activities(regular),
                    # Enough to keep the model's queue full, so that newcomers line up behind the backlog.
                    max_concurrent_activities=agent.model.concurrency + agent.model.queue,
                    max_concurrent_activity_task_polls=2,
                    **common,
                )
            )
        for name, pool in self.pools.items():
            shared = activities(partial(_in_turn, asyncio.Semaphore(pool.concurrency), services))
            pollers += [
                Poller(
                    temporal,
                    task_queue=names.queue(agent.name, name),
                    activities=shared,
                    max_concurrent_activities=pool.concurrency,
                    max_task_queue_activities_per_second=pool.rate,
                    **common,
                )
                for agent in self.agents
                if name in pools_of(agent)
            ]
        sys.breakpointhook = debugger  # The SDK's `debug_mode` puts its own in place, for the whole process.
        return pollers

    @staticmethod
    def _where_workflows_run(agent: Agent[Any], block_watch: BlockWatch) -> dict[str, Any]:
        """A host's function gets a thread, and the watch for code that blocks.

        Without one, only Jingwei's own code runs in the workflow. `debug_mode` then runs it on the event
        loop, which saves two thread switches for each activity.
        """
        return {"unsandboxed_workflow_runner": block_watch} if _has_function(agent) else {"debug_mode": True}

    async def _until_polling(self, pollers: list[Poller]) -> None:
        while not all(poller.is_running for poller in pollers):
            if any(task.done() for task in self._running):
                await self.wait()
            await asyncio.sleep(0.005)

    async def _has_search_attributes(self, attributes: Sequence[str]) -> bool:
        """Temporal refuses a query on one that it lacks. Listing them would need the operator service."""
        try:
            await self.temporal.count_workflows(" AND ".join(f"{name} = '-'" for name in attributes))
        except RPCError:
            return False
        return True

    async def _drain(self, pollers: list[Poller]) -> None:
        await asyncio.gather(*(poller.shutdown() for poller in pollers if poller.is_running))
        await asyncio.gather(*self._running, return_exceptions=True)
