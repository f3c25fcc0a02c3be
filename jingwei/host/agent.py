"""An agent: a model, instructions, tools, and the limits that it works within."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from inspect import iscoroutinefunction
from typing import Any, Generic, Unpack

from pydantic import PydanticUserError, TypeAdapter

from jingwei.core.budget import Budget
from jingwei.core.data import KIB, MIB, JsonObject
from jingwei.core.errors import ConfigError
from jingwei.core.names import AGENT_NAME
from jingwei.core.protocol import RESERVED
from jingwei.core.report import OutputT
from jingwei.core.schema import compile_schema
from jingwei.core.turn import Turn
from jingwei.host.hints import accept_typed_dicts
from jingwei.host.hooks import StepContext, Waiting
from jingwei.host.tools import Terms, Tool, Toolset, is_duration
from jingwei.models.model import Model

_MESSAGE = {
    "type": "object",
    "properties": {"message": {"type": "string", "minLength": 1, "description": "What you need from it."}},
    "required": ["message"],
    "additionalProperties": False,
}
_RANGES = {
    "max_steps": (1, 1024),
    "max_calls": (1, 32),
    "max_corrections": (0, 1024),
    "repeat_limit": (2, 1024),
    "max_depth": (0, 8),
}


@dataclass(eq=False, repr=False)
class Agent(Generic[OutputT]):
    """docs/api.md explains each setting."""

    name: str
    _: KW_ONLY
    model: Model
    instructions: str | Callable[[StepContext], str | Awaitable[str]] = ""
    description: str = ""
    tools: Sequence["Tool | Toolset | Agent[Any]"] = ()
    output: type[OutputT] | JsonObject | None = None
    function: Callable[[Turn], Awaitable[Any]] | None = None
    max_steps: int = 8
    max_calls: int = 1
    max_corrections: int = 2
    repeat_limit: int = 3
    max_depth: int = 3
    can_ask: bool = True
    summarise: bool = False
    measure_confidence: bool = False
    checkpoint_each_step: bool = False
    budget: Budget = field(default_factory=Budget)
    turn_budget: Budget | None = None
    wait_timeout: float | None = None
    on_wait: Callable[[Waiting], Any] | None = None
    remind_every: float | None = None
    result_limit: int | None = None
    reference_ttl: float | None = 600
    completion_check: Callable[..., Any] | None = None
    state_version: Callable[..., Any] | None = None
    selector: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        named = isinstance(self.name, str) and AGENT_NAME.fullmatch(self.name)
        self._require(named, "the name must be 1 to 64 letters, digits, '_' or '-'")
        self._require(isinstance(self.model, Model), 'model must be a Model, such as Model.ollama("name")')
        is_instructions = isinstance(self.instructions, str) or callable(self.instructions)
        self._require(is_instructions, "instructions must be text, or a function that gives it")
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            self._require(type(value) is int and low <= value <= high, f"{name} must be from {low} to {high}")
        for name in ("wait_timeout", "remind_every", "reference_ttl"):
            value = getattr(self, name)
            within = value is None or (is_duration(value) and value <= 3650 * 86400)
            self._require(within, f"{name} must be a number of seconds above 0, and at most ten years")
        for name in ("completion_check", "state_version", "selector", "on_wait"):
            self._require(
                getattr(self, name) is None or callable(getattr(self, name)), f"{name} must be a function"
            )
        for name in ("can_ask", "summarise"):
            self._require(isinstance(getattr(self, name), bool), f"{name} must be True or False")
        self._require(self.on_wait or self.remind_every is None, "remind_every needs an on_wait hook")
        limit = self.result_limit
        within = limit is None or (type(limit) is int and KIB <= limit <= 4 * MIB)
        self._require(within, "result_limit must be a number of bytes from 1024 to 4 MiB")
        self._require(self.function is None or iscoroutinefunction(self.function), "function must be async")
        budgets = isinstance(self.budget, Budget) and isinstance(self.turn_budget, Budget | None)
        self._require(budgets, "a budget must be a Budget")
        caps_cost = any(budget and "cost" in budget.stated() for budget in (self.budget, self.turn_budget))
        self._require(self.model.prices or not caps_cost, "a budget for cost needs Model(prices=...)")
        self._require(isinstance(self.tools, list | tuple), "tools must be a list")
        self.tools = list(self.tools)
        for item in self.tools:
            self._require(
                isinstance(item, Tool | Toolset | Agent), f"{item!r} is not a tool. Wrap it in @tool"
            )
        self.check_names([item.name for item in self.tools if isinstance(item, Tool | Agent)])
        if self.function is None:
            self.model.action_protocol()
        self.output_schema: JsonObject | None = None
        self.output_type: TypeAdapter[OutputT] | None = None
        self._read_output()

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    def as_tool(self, name: str | None = None, *, go_on: bool = False, **terms: Unpack[Terms]) -> Tool:
        """This agent as another's tool, with a name, an approval or guards of its own.

        With `go_on`, if this agent stops, its parent is told so and takes another step.
        """
        return SubAgent(self, name or self.name, go_on, terms)

    def check_names(self, tools: Sequence[str]) -> None:
        seen: set[str] = set()
        for name in tools:
            self._require(name not in seen, f"two tools are named {name!r}. Rename one")
            self._require(name not in RESERVED, f"the tool name {name!r} is reserved. Rename it")
            seen.add(name)

    def check_sources(self, tools: Sequence[Tool]) -> None:
        names = {tool.name for tool in tools}
        for tool in tools:
            for source in tool.sources:
                self._require(
                    source.tool in names,
                    f"{tool.name!r} takes a value From({source.tool!r}), which is not one of its tools",
                )

    def _read_output(self) -> None:
        try:
            if isinstance(self.output, dict):
                self.output_schema = self.output
            elif self.output not in (None, str):
                accept_typed_dicts(self.output)
                self.output_type = TypeAdapter(self.output)
                self.output_schema = self.output_type.json_schema()
            if self.output_schema is not None:
                compile_schema(self.output_schema)
        except (PydanticUserError, ConfigError) as error:
            cause = str(error).partition("\n")[0]
            raise ConfigError(f"Agent {self.name!r}: output has no usable JSON Schema: {cause}") from None

    def _require(self, holds: object, rule: str) -> None:
        if not holds:
            raise ConfigError(f"Agent {self.name!r}: {rule}.")


class Builtin(Tool):
    """A tool that the runtime carries out itself, in place of a body."""

    def __init__(self, name: str, description: str, parameters: JsonObject, terms: Terms) -> None:
        super().__init__(
            name, description=description, parameters=parameters, run=dict, effect="read_only", **terms
        )


class SubAgent(Builtin):
    def __init__(self, agent: Agent[Any], name: str, go_on: bool, terms: Terms) -> None:
        if agent.turn_budget:
            raise ConfigError(
                f"Sub-agent {agent.name!r} has no Turns of its own. Limit it with budget, not turn_budget."
            )
        if terms.get("pool"):
            raise ConfigError(f"Sub-agent {agent.name!r} runs in its parent's Turn. Give its tools the pool.")
        super().__init__(name, agent.description or f"Ask the {agent.name} agent.", _MESSAGE, terms)
        self.agent, self.go_on = agent, go_on


read_result: Tool = Builtin(
    "read_result",
    "Read one page of a long tool result, by its reference. Start at offset 0.",
    {
        "type": "object",
        "properties": {"reference": {"type": "string"}, "offset": {"type": "integer", "minimum": 0}},
        "required": ["reference"],
        "additionalProperties": False,
    },
    {},
)
"""Add this to an agent's tools to let it page through results that are too long to show whole."""


def family(root: Agent[Any]) -> list[Agent[Any]]:
    """An agent, then every sub-agent below it."""
    found: dict[int, Agent[Any]] = {}

    def visit(agent: Agent[Any], path: list[Agent[Any]]) -> None:
        route = " -> ".join(member.name for member in (*path, agent))
        if agent in path:
            raise ConfigError(f"Sub-agents form a cycle: {route}. Remove one of these links.")
        if len(path) > root.max_depth:
            raise ConfigError(f"Sub-agents nest deeper than max_depth={root.max_depth}: {route}.")
        found[id(agent)] = agent
        for item in agent.tools:
            if isinstance(item, Agent | SubAgent):
                visit(item if isinstance(item, Agent) else item.agent, [*path, agent])

    visit(root, [])
    return list(found.values())
