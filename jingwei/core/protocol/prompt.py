"""The part of a request that stays the same from step to step: the system text and the constraint."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from jingwei.core.actions import ActionProtocol
from jingwei.core.data import JsonObject
from jingwei.core.generation import Constraint, JsonSchema, NativeTools, Text, ToolDefinition
from jingwei.core.protocol import wording
from jingwei.core.schema import Schema, compile_schema, embed

ASK_USER = "ask_user"
FINAL_ANSWER = "final_answer"
RESERVED = frozenset({ASK_USER, FINAL_ANSWER})
"""The control tools of the native protocol. No other tool may take their names."""

_STRING = {"type": "string"}


@dataclass(frozen=True)
class Prompt:
    protocol: ActionProtocol
    system: str = field(repr=False)
    constraint: Constraint = field(repr=False)
    arguments: Mapping[str, Schema] = field(repr=False)
    """The visible tools, by name."""
    output: Schema | None = field(repr=False)
    wrapped: bool = False
    """Native arguments must be an object, so any other typed answer travels as `{"output": ...}`."""
    reminder: str = ""
    """Follows the user's message, until the model has acted on it."""
    max_calls: int = 1
    can_ask: bool = True

    @property
    def offered(self) -> list[str]:
        """The visible tools' names, and those of the control tools that this agent may use."""
        asking = [ASK_USER] if self.can_ask else []
        answering = [] if self.output is None else [FINAL_ANSWER]
        return [*self.arguments, *asking, *answering]


def build_prompt(
    protocol: ActionProtocol,
    instructions: str,
    tools: Sequence[ToolDefinition],
    output: JsonObject | None,
    *,
    max_calls: int = 1,
    can_ask: bool = True,
    withheld: Collection[str] = (),
) -> Prompt:
    """Compile every schema once. `output` is the JSON Schema of a typed answer.

    The schema of JSON actions leaves out the tools in `withheld`. They are still described, so that the
    model can plan for them, and so that the text which a server has cached stays the same.
    """
    arguments = {tool.name: compile_schema(tool.parameters) for tool in tools}
    typed = None if output is None else compile_schema(output)
    wrapped, reminder = False, ""
    constraint: Constraint
    if protocol == "json":
        system = wording.json_system(instructions, tools, output, max_calls=max_calls, can_ask=can_ask)
        constraint = _action_union([t for t in tools if t.name not in withheld], output, max_calls, can_ask)
        if tools and output is None:
            reminder = wording.REMINDER
    else:
        wrapped = output is not None and output.get("type") != "object"
        system = wording.native_system(instructions, typed=output is not None, max_calls=max_calls)
        constraint = _native_tools(tools, output, wrapped, max_calls, can_ask)
    return Prompt(protocol, system, constraint, arguments, typed, wrapped, reminder, max_calls, can_ask)


def _record(**properties: JsonObject) -> JsonObject:
    """Servers generate keys in this order, and skip any that is not required."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _with_defs(schema: JsonObject, defs: JsonObject) -> JsonObject:
    return {**schema, "$defs": defs} if defs else schema


def _action_union(
    tools: Sequence[ToolDefinition], output: JsonObject | None, max_calls: int, can_ask: bool
) -> JsonSchema:
    """One branch for each tool, so that the name that the model picks fixes the arguments."""
    defs: JsonObject = {}
    calls = [{"name": {"const": tool.name}, "arguments": embed(tool.parameters, defs)} for tool in tools]
    actions = [_record(action={"const": "call_tool"}, **call) for call in calls]
    if calls and max_calls > 1:
        any_call = {"anyOf": [_record(**call) for call in calls]}
        several = {"type": "array", "items": any_call, "minItems": 1, "maxItems": max_calls}
        actions.append(_record(action={"const": "call_tools"}, calls=several))
    answer = {"text": _STRING} if output is None else {"output": embed(output, defs)}
    actions.append(_record(action={"const": "final"}, **answer))
    if can_ask:
        actions.append(_record(action={"const": ASK_USER}, question=_STRING))
    return JsonSchema(name="action", definition=_with_defs({"anyOf": actions}, defs))


def _native_tools(
    tools: Sequence[ToolDefinition], output: JsonObject | None, wrapped: bool, max_calls: int, can_ask: bool
) -> NativeTools | Text:
    offered = list(tools)
    if can_ask:
        question = _record(question=_STRING)
        offered.append(ToolDefinition(name=ASK_USER, description=wording.ASK_USER, parameters=question))
    if output is not None:
        if wrapped:
            defs: JsonObject = {}
            output = _with_defs(_record(output=embed(output, defs)), defs)
        offered.append(ToolDefinition(name=FINAL_ANSWER, description=wording.FINAL_ANSWER, parameters=output))
    if not offered:  # servers refuse an empty list of tools
        return Text()
    return NativeTools(
        tools=tuple(offered), choice="auto" if output is None else "required", parallel=max_calls > 1
    )
