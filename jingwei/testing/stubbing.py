"""A copy of an agent that cannot write, and that notes each call it makes."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from jingwei.core.data import JsonObject
from jingwei.core.errors import ToolError
from jingwei.host.agent import Agent, Builtin, SubAgent
from jingwei.host.tools import Tool, ToolContext, Toolset
from jingwei.testing.judging import MadeCall


@dataclass
class Stubbing:
    stubs: Mapping[str, Any]
    calls: dict[str, MadeCall] = field(default_factory=dict)
    """By call key, so that a retry is not a second call."""
    names: set[str] = field(default_factory=set)
    """Of the tools met so far. A toolset's are met when it opens."""
    _agents: dict[Agent[Any], Agent[Any]] = field(default_factory=dict)

    def agent(self, agent: Agent[Any]) -> Agent[Any]:
        if agent not in self._agents:
            tools = [self._member(member) for member in agent.tools]
            self._agents[agent] = replace(agent, tools=tools, measure_confidence=True, on_wait=None)
        return self._agents[agent]

    def tool(self, tool: Tool) -> Tool:
        if not isinstance(tool, Builtin):
            self.names.add(tool.name)
            return _Watched(tool, self._body(tool), self.calls)
        builtin = copy(tool)
        builtin.approval = False
        if isinstance(builtin, SubAgent):
            builtin.agent = self.agent(builtin.agent)
        return builtin

    def _member(self, member: Tool | Toolset | Agent[Any]) -> Tool | Toolset | Agent[Any]:
        if isinstance(member, Agent):
            return self.agent(member)
        return self.tool(member) if isinstance(member, Tool) else _StubbedToolset(member, self)

    def _body(self, tool: Tool) -> Tool:
        if tool.effect == "read_only" and tool.name not in self.stubs:
            return tool
        stub = self.stubs.get(tool.name, "ok")
        run = stub if callable(stub) else lambda **_: stub
        return Tool(tool.name, parameters=tool.parameters, run=run, effect=tool.effect, timeout=tool.timeout)


class _Watched(Tool):
    """To the model and to guards it is the original. It needs no approval, and `body` runs in its place."""

    def __init__(self, original: Tool, body: Tool, calls: dict[str, MadeCall]) -> None:
        vars(self).update(vars(original))
        self.approval, self.reconcile, self.interruptible = False, None, body.interruptible
        self._body, self._calls = body, calls

    def start(self, arguments: JsonObject, context: ToolContext) -> asyncio.Future[Any]:
        call = MadeCall(self.name, arguments, self.effect != "read_only", context.confidence)
        self._calls[context.call_key] = call

        def note_refusal(ended: asyncio.Future[Any]) -> None:
            call.refused = not ended.cancelled() and isinstance(ended.exception(), ToolError)

        running = self._body.start(arguments, context)
        running.add_done_callback(note_refusal)
        return running


class _StubbedToolset:
    def __init__(self, toolset: Toolset, stubbing: Stubbing) -> None:
        self.pool = toolset.pool
        self._toolset, self._stubbing = toolset, stubbing

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[Tool]]:
        async with self._toolset.open() as tools:
            yield [self._stubbing.tool(tool) for tool in tools]
