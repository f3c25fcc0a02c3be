"""An agent made ready to serve. Whatever is the same for every Turn is worked out here, once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from jingwei.activities.host_hooks import ask_host, policy_error, short_text
from jingwei.core import keys
from jingwei.core.actions import ActionProtocol
from jingwei.core.budget import Budget, Usage
from jingwei.core.data import MIB, digest, well_formed
from jingwei.core.errors import ConfigError
from jingwei.core.generation import Message
from jingwei.core.plans import Plan, ToolPlan
from jingwei.core.prompting import Prefix
from jingwei.core.protocol import Prompt, build_prompt, wording
from jingwei.core.sources import Seen
from jingwei.host.agent import Agent, SubAgent
from jingwei.host.hooks import StepContext
from jingwei.host.tools import Tool
from jingwei.host.unsure import WhenUnsure
from jingwei.journal.results import LEAST_SHOWN_WHOLE
from jingwei.models.gateway import Gateway

MOST_VISIBLE = 64


@dataclass(frozen=True)
class Offer:
    """What a model is shown besides the conversation."""

    prefix: Prefix
    prompt: Prompt | None = None
    """How to read the model's action. None where it is asked for plain text or a value."""
    tools: tuple[str, ...] = ()

    @cached_property
    def key(self) -> str:
        return keys.prefix(digest(self.prefix.model_dump_json()))


class CompiledAgent:
    def __init__(self, agent: Agent[Any], tools: Sequence[Tool], gateways: Sequence[Gateway]) -> None:
        """`gateways` has one for the agent's model, and then one for each of its fallbacks."""
        agent.check_names([tool.name for tool in tools])
        self.agent, self._gateways = agent, gateways
        self.tools = {tool.name: tool for tool in tools}
        self.writes = frozenset(tool.name for tool in tools if tool.effect != "read_only")
        self.sources = frozenset(source for tool in tools for source in tool.sources)
        self.measures_confidence = agent.measure_confidence or any(
            isinstance(tool.approval, WhenUnsure) for tool in tools
        )
        self.offer = lru_cache(maxsize=64)(self._offer)
        self.plan = self._plan()
        if agent.function is None and agent.selector is None:
            if len(tools) > MOST_VISIBLE:
                raise ConfigError(f"Agent {agent.name!r} has over {MOST_VISIBLE} tools. Give it a selector.")
            self.offer(
                tuple(self.tools), "", agent.model.max_output_tokens
            )  # A bad schema fails at start-up.

    @cached_property
    def protocol(self) -> ActionProtocol:
        model = self.agent.model
        return model.action_protocol() if model.native_tools or model.json_schema else "json"

    @cached_property
    def shown_whole(self) -> int:
        """The bytes of a result that the model sees at once: by default, about an eighth of its window."""
        by_window = min(max(self.agent.model.context_window // 2, LEAST_SHOWN_WHOLE), MIB)
        return self.agent.result_limit or by_window

    @cached_property
    def has_step_hooks(self) -> bool:
        agent = self.agent
        return bool(agent.selector or agent.state_version or callable(agent.instructions))

    def gateway(self, fallback: int) -> Gateway:
        """A deploy may have shortened the chain since the Turn counted it."""
        return self._gateways[fallback % len(self._gateways)]

    def task_limits(self, family: Sequence["CompiledAgent"]) -> Usage:
        """Unless the host has limited it, a Task has time for each step to use the longest timeout set."""
        limits = Usage.of(self.agent.budget)
        if "active_seconds" in self.agent.budget.stated():
            return limits
        raised = [
            *(
                tool.timeout
                for member in family
                for tool in member.tools.values()
                if tool.timeout > ToolPlan().timeout
            ),
            *(
                member.plan.model_timeout
                for member in family
                if member.plan.model_timeout > Plan().model_timeout
            ),
        ]
        return limits.at_time(Budget().active_seconds + self.agent.max_steps * max(raised, default=0))

    async def instructions(self, step: StepContext | None) -> str:
        instructions = self.agent.instructions
        if isinstance(instructions, str):
            return instructions
        text = await ask_host("function for instructions", instructions, step)
        if not isinstance(text, str):
            raise policy_error("A function for instructions must return text.")
        return well_formed(text)

    async def visible(self, step: StepContext | None) -> tuple[str, ...]:
        if self.agent.selector is None:
            return tuple(self.tools)
        chosen = await ask_host("selector", self.agent.selector, step)
        chosen = [chosen] if isinstance(chosen, str) else chosen
        known = {label for tool in self.tools.values() for label in (tool.name, *tool.groups)}
        if not isinstance(chosen, list | tuple | set) or not all(
            isinstance(label, str) and label in known for label in chosen
        ):
            raise policy_error("The selector must return names or groups of the agent's own tools.")
        names = tuple(name for name, tool in self.tools.items() if {name, *tool.groups} & set(chosen))
        if len(names) > MOST_VISIBLE:
            raise policy_error(f"The selector chose {len(names)} tools, and the limit is {MOST_VISIBLE}.")
        return names

    def withheld(self, visible: tuple[str, ...], seen: Seen | None) -> tuple[str, ...]:
        """The tools that cannot be called before a lookup, so that the model is led to make it.

        None is withheld while a write could be made, since the model might take that in its place.
        """
        if seen is None or self.protocol != "json":
            return ()
        premature = tuple(name for name in visible if seen.is_premature(self.tools[name].schema))
        return () if self.writes.intersection(visible).difference(premature) else premature

    async def state_version(self, step: StepContext | None) -> str | None:
        if self.agent.state_version is None:
            return None
        version = await ask_host("state_version", self.agent.state_version, step)
        return None if version is None else short_text("A state version", version)

    def _offer(
        self, names: tuple[str, ...], instructions: str, max_tokens: int, withheld: tuple[str, ...] = ()
    ) -> Offer:
        agent = self.agent
        definitions = [self.tools[name].definition for name in names]
        prompt = build_prompt(
            self.protocol,
            instructions,
            definitions,
            agent.output_schema,
            max_calls=agent.max_calls,
            can_ask=agent.can_ask,
            withheld=withheld,
        )
        # It was measured where the reminder was: on JSON actions, with an answer in text.
        writes = tuple(name for name in names if name in self.writes) if prompt.reminder else ()
        prefix = Prefix(
            protocol=self.protocol,
            system=Message(role="system", content=prompt.system) if prompt.system else None,
            constraint=prompt.constraint,
            max_tokens=max_tokens,
            reminder=prompt.reminder,
            after_a_write=wording.AFTER_A_WRITE if writes else "",
            writes=writes,
            logprobs=self.measures_confidence,
        )
        return Offer(prefix, prompt, names)

    def _plan(self) -> Plan:
        agent = self.agent
        return Plan(
            max_steps=agent.max_steps,
            max_corrections=agent.max_corrections,
            repeat_limit=agent.repeat_limit,
            model_timeout=max(model.timeout for model in agent.model.chain),
            model_retries=agent.model.retries,
            model_pool=agent.model.pool,
            fallbacks=len(agent.model.chain) - 1,
            checkpoint_each_step=agent.checkpoint_each_step,
            checks_completion=agent.completion_check is not None,
            wait_timeout=agent.wait_timeout,
            custom=agent.function is not None,
            typed=agent.function is not None and agent.output_schema is not None,
            budget=agent.budget.stated(),
            tools={name: _tool_plan(tool) for name, tool in self.tools.items()},
        )


def _tool_plan(tool: Tool) -> ToolPlan:
    return ToolPlan(
        effect=tool.effect,
        pool=tool.pool,
        timeout=tool.timeout,
        retries=tool.retries,
        repeat_limit=tool.repeat_limit,
        reconciles=tool.reconcile is not None,
        agent=tool.agent.name if isinstance(tool, SubAgent) else None,
        go_on=isinstance(tool, SubAgent) and tool.go_on,
    )
