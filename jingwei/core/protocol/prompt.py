"""The part of a request that stays the same from step to step: the system text and the constraint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jingwei.core.actions import ActionProtocol
from jingwei.core.data import JsonObject
from jingwei.core.generation import Constraint, JsonSchema, NativeTools, ToolDefinition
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


def build_prompt(
    protocol: ActionProtocol, instructions: str, tools: Sequence[ToolDefinition], output: JsonObject | None
) -> Prompt:
    """Compile every schema once. `output` is the JSON Schema of a typed answer."""
    arguments = {tool.name: compile_schema(tool.parameters) for tool in tools}
    typed = None if output is None else compile_schema(output)
    if protocol == "json":
        system = wording.json_system(instructions, tools, output)
        reminder = wording.REMINDER if tools and output is None else ""
        return Prompt(protocol, system, _action_union(tools, output), arguments, typed, reminder=reminder)
    wrapped = output is not None and output.get("type") != "object"
    system = wording.native_system(instructions, typed=output is not None)
    return Prompt(protocol, system, _native_tools(tools, output, wrapped), arguments, typed, wrapped)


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


def _action_union(tools: Sequence[ToolDefinition], output: JsonObject | None) -> JsonSchema:
    """One branch for each tool, so that the name that the model picks fixes the arguments."""
    defs: JsonObject = {}
    calls = [
        _record(
            action={"const": "call_tool"}, name={"const": tool.name}, arguments=embed(tool.parameters, defs)
        )
        for tool in tools
    ]
    answer = {"text": _STRING} if output is None else {"output": embed(output, defs)}
    final = _record(action={"const": "final"}, **answer)
    ask = _record(action={"const": ASK_USER}, question=_STRING)
    return JsonSchema(name="action", definition=_with_defs({"anyOf": [*calls, final, ask]}, defs))


def _native_tools(tools: Sequence[ToolDefinition], output: JsonObject | None, wrapped: bool) -> NativeTools:
    ask = ToolDefinition(name=ASK_USER, description=wording.ASK_USER, parameters=_record(question=_STRING))
    if output is None:
        return NativeTools(tools=(*tools, ask))
    if wrapped:
        defs: JsonObject = {}
        output = _with_defs(_record(output=embed(output, defs)), defs)
    final = ToolDefinition(name=FINAL_ANSWER, description=wording.FINAL_ANSWER, parameters=output)
    return NativeTools(tools=(*tools, ask, final), choice="required")
