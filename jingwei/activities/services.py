"""What every activity in a process shares: the journal, the agents, and a cache of running Turns."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from jingwei.activities.kit import Kit
from jingwei.core import names
from jingwei.core.budget import Budget
from jingwei.core.data import JsonObject
from jingwei.core.errors import ConfigError
from jingwei.core.report import Halt, stopped
from jingwei.core.work import Address
from jingwei.host.agent import Agent, family
from jingwei.host.tools import Tool, Toolset
from jingwei.journal.conversation import Conversation
from jingwei.journal.journal import Journal
from jingwei.journal.log import SessionLog
from jingwei.journal.sql import Mode, T
from jingwei.models.gateway import Gateway
from jingwei.models.model import Model

_CACHED_TURNS = 1024
_CACHED_SESSIONS = 64
_LONG_CONVERSATION = 16
_LATE_SECONDS = 5


@dataclass
class TurnCache:
    """Saves reading the journal again. It can be dropped at any moment."""

    opened: JsonObject | None = None
    conversations: dict[str, Conversation] = field(default_factory=dict)
    prefixes: set[str] = field(default_factory=set)

    def terms(self, log: SessionLog, turn: str) -> JsonObject:
        if self.opened is None:
            record = log.get(f"{turn}/open")
            if record is None:
                log.require(turn)
            self.opened = log.read(f"{turn}/open") if record is None else record.body
        return self.opened


class Services:
    def __init__(self, journal: Journal, kits: dict[str, Kit], budget: Budget | None) -> None:
        self.journal, self.kits, self.budget = journal, kits, budget
        self.families = {name: [member.name for member in family(kit.agent)] for name, kit in kits.items()}
        self.indexed = False
        self._turns: OrderedDict[tuple[str, str], TurnCache] = OrderedDict()
        self._long: OrderedDict[tuple[str, str], Conversation] = OrderedDict()
        self._background: set[asyncio.Task[None]] = set()

    def kit(self, at: Address) -> Kit:
        if at.agent not in self.kits:
            message = f"This worker does not have agent {at.agent!r}. Deploy the same code to all workers."
            raise Halt(stopped("no_worker", message))
        return self.kits[at.agent]

    def cache(self, at: Address) -> TurnCache:
        key = at.session, at.turn
        if key not in self._turns:
            self._turns[key] = TurnCache()
            if len(self._turns) > _CACHED_TURNS:
                self._turns.popitem(last=False)
        self._turns.move_to_end(key)
        return self._turns[key]

    def forget(self, at: Address) -> None:
        cache = self._turns.pop((at.session, at.turn), None)
        conversation = cache.conversations.get("") if cache else None
        if conversation and len(conversation.groups) >= _LONG_CONVERSATION:
            self._long[at.session, at.agent] = conversation
            if len(self._long) > _CACHED_SESSIONS:
                self._long.popitem(last=False)

    def inherit(self, at: Address) -> Conversation | None:
        """A long conversation as the Session's last Turn here left it, to save reading it again."""
        return None if at.scope else self._long.pop((at.session, at.agent), None)

    async def transact(self, at: Address, work: Callable[[SessionLog], T], mode: Mode = "write") -> T:
        return await self.journal.transact(at.session, work, mode)

    def later(self, work: Coroutine[Any, Any, None]) -> None:
        """Carry on after the activity has returned."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def drain(self) -> None:
        if self._background:
            await asyncio.wait(self._background, timeout=_LATE_SECONDS)
        for task in list(self._background):
            task.cancel()


async def undisturbed(work: Coroutine[Any, Any, T]) -> T:
    """Finish `work` even if the activity is cancelled meanwhile."""
    task = asyncio.ensure_future(work)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    return task.result()


def identities(at: Address) -> dict[str, Any]:
    return {
        "session_id": at.session,
        "task_id": names.task_of(at.turn),
        "turn_id": at.turn,
        "agent": at.agent,
    }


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
    *,
    budget: Budget | None = None,
    only_pools: Collection[str] | None = None,
) -> AsyncIterator[Services]:
    """With `only_pools`, toolsets of other pools are not started, unless this worker's model needs them."""
    async with AsyncExitStack() as stack:
        gateways: dict[Model, Gateway] = {}
        opened: dict[int, Sequence[Tool]] = {}
        kits = {}
        for agent in gather_agents(roots):
            tools: list[Tool] = []
            for item in agent.tools:
                if not isinstance(item, Toolset):
                    tools.append(item.as_tool() if isinstance(item, Agent) else item)
                elif only_pools is None or item.pool in only_pools or agent.model.pool in only_pools:
                    if id(item) not in opened:
                        opened[id(item)] = await stack.enter_async_context(item.open())
                    tools += opened[id(item)]
            if agent.model not in gateways:
                gateways[agent.model] = await stack.enter_async_context(Gateway(agent.model))
            kits[agent.name] = Kit(agent, tools, gateways[agent.model])
        services = Services(journal, kits, budget)
        stack.push_async_callback(services.drain)
        yield services
