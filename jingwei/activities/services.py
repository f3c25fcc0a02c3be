"""What every activity of a worker shares: the journal, the agents, and the ways back to Temporal."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Protocol

from jingwei.activities.cancels import CancelWatch
from jingwei.activities.compiled_agent import CompiledAgent
from jingwei.activities.holders import Holders
from jingwei.activities.session_cache import SessionCache
from jingwei.core.budget import Budget
from jingwei.core.errors import ConfigError
from jingwei.core.report import Ending, Halt, TurnReport, stopped
from jingwei.core.work import ChargedWork, Work
from jingwei.host.agent import Agent, family
from jingwei.host.tools import Tool, Toolset
from jingwei.journal.journal import Journal
from jingwei.journal.log import SessionLog
from jingwei.journal.opening import Allowance
from jingwei.journal.sql import Mode, T
from jingwei.models.gateway import Gateway
from jingwei.models.model import Model

_BACKGROUND_GRACE_SECONDS = 5


class Orchestrator(Protocol):
    """What activities need of whatever runs their Turns: Temporal, or one process in a test."""

    async def check_run(self, work: ChargedWork[Any], within: float) -> Ending | None:
        """Whether the run was cancelled or ended from outside, as of at most `within` seconds ago.

        Raises `Unavailable` if that cannot be found out.
        """

    async def end_review(self, session: str, turn: str) -> None:
        """The call that this Turn waits on has reported its own outcome, so let the Task go on."""

    def announce(self, report: TurnReport) -> None:
        """The Turn's ending is on disk."""


class Services:
    def __init__(
        self,
        journal: Journal,
        agents: dict[str, CompiledAgent],
        orchestrator: Orchestrator,
        cap: Budget | None,
    ) -> None:
        self.journal, self.agents, self.orchestrator = journal, agents, orchestrator
        self.families = {
            name: [agents[member.name] for member in family(compiled.agent)]
            for name, compiled in agents.items()
        }
        self.allowances = {name: self._allowance(compiled, cap) for name, compiled in agents.items()}
        self.sessions = SessionCache()
        self.holders = Holders(journal)
        self.cancels = CancelWatch(journal.database)
        self.indexed = self.indexes_waits = False
        """Which of our search attributes the namespace has."""
        self.is_draining = False
        self._background: set[asyncio.Task[None]] = set()

    def agent(self, name: str) -> CompiledAgent:
        if name not in self.agents:
            message = f"This worker does not have agent {name!r}. Deploy the same code to all workers."
            raise Halt(stopped("no_worker", message))
        return self.agents[name]

    async def transact(
        self, work: Work[Any], change: Callable[[SessionLog], T], mode: Mode = "write", **options: bool
    ) -> T:
        session = work.at.session
        recollection = self.sessions[session].recollection
        return await self.journal.transact(
            session, change, mode, recollection=recollection, seen=work.seen, **options
        )

    def later(self, work: Coroutine[Any, Any, None]) -> None:
        """Carry on after the activity has returned."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def close(self) -> None:
        self.cancels.close()
        if self._background:
            await asyncio.wait(self._background, timeout=_BACKGROUND_GRACE_SECONDS)
        for task in list(self._background):
            task.cancel()

    def _allowance(self, compiled: CompiledAgent, cap: Budget | None) -> Allowance:
        agent = compiled.agent
        return Allowance(
            task=compiled.task_limits(self.families[agent.name]).capped(cap.stated() if cap else {}),
            turn=agent.turn_budget.stated() if agent.turn_budget else {},
            hard=any(budget and budget.mode == "hard" for budget in (agent.budget, agent.turn_budget, cap)),
        )


async def undisturbed(work: Coroutine[Any, Any, T], on_cancel: Callable[[], None] = lambda: None) -> T:
    """Finish `work` even if the activity is cancelled meanwhile."""
    task = asyncio.ensure_future(work)
    while not task.done():
        try:
            with suppress(Exception):  # It is raised below.
                await asyncio.shield(task)
        except asyncio.CancelledError:
            on_cancel()
    return task.result()


def gather_agents(roots: Sequence[Agent[Any]]) -> list[Agent[Any]]:
    if not roots or not all(isinstance(root, Agent) for root in roots):
        raise ConfigError("Give one or more Agent objects to serve.")
    agents: dict[str, Agent[Any]] = {}
    for agent in (member for root in roots for member in family(root)):
        if agents.setdefault(agent.name, agent) is not agent:
            raise ConfigError(f"Two agents are named {agent.name!r}. Rename one.")
    return list(agents.values())


@asynccontextmanager
async def open_services(
    journal: Journal,
    roots: Sequence[Agent[Any]],
    orchestrator: Orchestrator,
    *,
    budget: Budget | None = None,
    only_pools: Collection[str] | None = None,
) -> AsyncIterator[Services]:
    """With `only_pools`, toolsets of other pools are not started, unless this worker's model needs them."""
    async with AsyncExitStack() as stack:
        gateways: dict[Model, Gateway] = {}
        opened: dict[int, Sequence[Tool]] = {}
        compiled = {}
        for agent in gather_agents(roots):
            tools: list[Tool] = []
            for item in agent.tools:
                if not isinstance(item, Toolset):
                    tools.append(item.as_tool() if isinstance(item, Agent) else item)
                elif only_pools is None or item.pool in only_pools or agent.model.pool in only_pools:
                    if id(item) not in opened:
                        opened[id(item)] = await stack.enter_async_context(item.open())
                    tools += opened[id(item)]
            if only_pools is None or agent.model.pool in only_pools:  # Otherwise some tools may be missing.
                agent.check_sources(tools)
            for model in agent.model.chain:
                if model not in gateways:
                    gateways[model] = await stack.enter_async_context(Gateway(model))
            compiled[agent.name] = CompiledAgent(
                agent, tools, [gateways[model] for model in agent.model.chain]
            )
        services = Services(journal, compiled, orchestrator, budget)
        stack.push_async_callback(services.close)
        yield services
