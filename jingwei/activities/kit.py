"""An agent made ready to serve. Whatever is the same for every Turn is worked out here, once."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from jingwei.core.actions import ActionProtocol
from jingwei.core.data import KIB, clip, digest, well_formed
from jingwei.core.errors import ConfigError
from jingwei.core.generation import Message, ModelError, Request, TokenCount
from jingwei.core.lifecycle import FUNCTIONS
from jingwei.core.prompting import Prefix
from jingwei.core.protocol import Prompt, build_prompt
from jingwei.core.report import Halt, stopped
from jingwei.core.work import Plan, ToolPlan
from jingwei.host.agent import Agent, SubAgent
from jingwei.host.hooks import StepContext
from jingwei.host.signatures import call_hook
from jingwei.host.tools import Tool
from jingwei.models.gateway import Gateway

MOST_VISIBLE = 64
HOOK_SECONDS = 30


@dataclass(frozen=True)
class Offer:
    """What a model is shown besides the conversation."""

    prefix: Prefix
    prompt: Prompt | None = None
    tools: tuple[str, ...] = ()

    @cached_property
    def key(self) -> str:
        return f"prefix/{digest(self.prefix.model_dump_json())}"


class Kit:
    def __init__(self, agent: Agent[Any], tools: Sequence[Tool], gateway: Gateway) -> None:
        agent.check_names([tool.name for tool in tools])
        self.agent, self.gateway = agent, gateway
        self.tools = {tool.name: tool for tool in tools}
        self.offer = lru_cache(maxsize=64)(self._offer)
        self.plan = self._plan()
        if agent.function and self.plan.function:
            FUNCTIONS[self.plan.function] = agent.function
        elif agent.selector is None:
            if len(tools) > MOST_VISIBLE:
                raise ConfigError(f"Agent {agent.name!r} has over {MOST_VISIBLE} tools. Give it a selector.")
            self.offer(tuple(self.tools))

    @cached_property
    def protocol(self) -> ActionProtocol:
        model = self.agent.model
        return model.action_protocol() if model.native_tools or model.json_schema else "json"

    async def visible(self, context: StepContext) -> tuple[str, ...]:
        if self.agent.selector is None:
            return tuple(self.tools)
        chosen = await ask_host("selector", self.agent.selector, context)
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

    async def state_version(self, context: StepContext) -> str | None:
        if self.agent.state_version is None:
            return None
        version = await ask_host("state_version", self.agent.state_version, context)
        return None if version is None else short_text("A state version", version)

    async def count(self, request: Request) -> TokenCount:
        try:
            return await self.gateway.count(request)
        except ModelError:
            raise
        except Exception as error:
            raise policy_error(f"The host's counter raised {describe(error)}") from None

    def _offer(self, names: tuple[str, ...]) -> Offer:
        agent = self.agent
        definitions = [self.tools[name].definition for name in names]
        prompt = build_prompt(self.protocol, agent.instructions, definitions, agent.output_schema)
        prefix = Prefix(
            protocol=self.protocol,
            system=Message(role="system", content=prompt.system) if prompt.system else None,
            constraint=prompt.constraint,
            max_tokens=agent.model.max_output_tokens,
            reminder=prompt.reminder,
        )
        return Offer(prefix, prompt, names)

    def _plan(self) -> Plan:
        agent = self.agent
        return Plan(
            max_steps=agent.max_steps,
            max_corrections=agent.max_corrections,
            repeat_limit=agent.repeat_limit,
            model_timeout=agent.model.timeout,
            model_retries=agent.model.retries,
            model_pool=agent.model.pool,
            checkpoint_each_step=agent.checkpoint_each_step,
            checks_completion=agent.completion_check is not None,
            wait_timeout=agent.wait_timeout,
            function=agent.function and f"{agent.name}:{getattr(agent.function, '__qualname__', '')}",
            typed=agent.function is not None and agent.output_schema is not None,
            budget=agent.budget.stated(),
            tools={
                name: ToolPlan(
                    effect=tool.effect,
                    pool=tool.pool,
                    timeout=tool.timeout,
                    retries=tool.retries,
                    repeat_limit=tool.repeat_limit,
                    reconciles=tool.reconcile is not None,
                    agent=tool.agent.name if isinstance(tool, SubAgent) else None,
                )
                for name, tool in self.tools.items()
            },
        )


def describe(error: BaseException) -> str:
    return clip(well_formed(f"{type(error).__name__}: {error}".removesuffix(": ")), 500)


def policy_error(message: str) -> Halt:
    return Halt(stopped("policy_error", message))


def short_text(what: str, value: object) -> str:
    if not isinstance(value, str) or not 1 <= len(well_formed(value).encode()) <= 4 * KIB:
        raise policy_error(f"{what} must be text of 1 to 4096 bytes.")
    return well_formed(value)


async def ask_host(name: str, hook: Callable[..., Any], *arguments: Any) -> Any:
    """Run one of the host's checks. One that raises or stalls stops the Turn."""
    task = asyncio.ensure_future(call_hook(hook, *arguments))
    try:
        await asyncio.wait([task], timeout=HOOK_SECONDS)
    finally:
        finished = task.done() and not task.cancelled()
        task.cancel()
    if not finished:
        raise policy_error(f"The host's {name} gave no answer within {HOOK_SECONDS} s.")
    if error := task.exception():
        raise policy_error(f"The host's {name} raised {describe(error)}")
    return task.result()
