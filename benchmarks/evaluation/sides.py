"""Who is measured: the two runtimes, and Jingwei with each lever taken away by a patch."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

from jingwei.core.generation import JsonSchema, Text, ToolDefinition
from jingwei.core.protocol import prompt

from . import ours, peer
from .cases import Attempt, Case

_action_union = prompt._action_union


@dataclass(frozen=True)
class Side:
    run: Callable[[Case, str, dict[str, Any]], Awaitable[Attempt]] = ours.attempt
    patches: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)

    async def attempt(self, case: Case, base_url: str, slot: int) -> Attempt:
        """Each side has a slot of the server to itself, so neither evicts the other's cached prompt."""
        with ExitStack() as patched:
            for target, replacement in self.patches.items():
                patched.enter_context(patch(f"jingwei.core.protocol.{target}", replacement))
            return await self.run(case, base_url, {"id_slot": slot, **self.options})


def _one_shape(*_: Any) -> JsonSchema:
    """Any name with any arguments, in place of a branch for each tool."""
    union = _action_union([], None)
    arguments = {"type": "object", "additionalProperties": True}
    call = prompt._record(action={"const": "call_tool"}, name={"type": "string"}, arguments=arguments)
    return JsonSchema(definition={"anyOf": [call, *union.definition["anyOf"]]})


def _sorted_keys(*arguments: Any) -> JsonSchema:
    """As a serialiser that sorts keys would send it: the arguments come before the name."""
    branches = _action_union(*arguments).definition["anyOf"]
    ordered = [prompt._record(**dict(sorted(branch["properties"].items()))) for branch in branches]
    return JsonSchema(definition={"anyOf": ordered})


def _names_only(tools: Sequence[ToolDefinition]) -> str:
    calls = (f"{tool.name}({', '.join(tool.parameters.get('properties', ()))})" for tool in tools)
    return f"You have these tools: {', '.join(calls)}"


SIDES = {
    "jingwei": Side(),
    "jingwei-native": Side(partial(ours.attempt, native_tools=True)),
    "pydantic-ai": Side(peer.with_tools),
    "pydantic-ai-structured": Side(peer.with_structured_output),
    "no-schema": Side(patches={"prompt._action_union": lambda *_: Text()}),
    "one-shape": Side(patches={"prompt._action_union": _one_shape}),
    "one-shape-no-hint": Side(patches={"prompt._action_union": _one_shape, "wording.hint": lambda *_: ""}),
    "sorted-keys": Side(patches={"prompt._action_union": _sorted_keys}),
    "names-only": Side(patches={"wording._listing": _names_only}),
    "no-action-prompt": Side(patches={"wording._action_rules": lambda *_: ""}),
    "no-example": Side(patches={"wording._EXAMPLE": ""}),
    "no-reminder": Side(patches={"wording.REMINDER": ""}),
    # What a prompt whose start changes at every step costs: the server can reuse none of it.
    "no-stable-prefix": Side(options={"cache_prompt": False}),
}
