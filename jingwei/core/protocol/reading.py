"""From a complete response to one decision.

A response is read in three passes. The first lists the actions that it attempts, whatever the protocol.
The second respells each in its one possible meaning, and drops repeats. The third validates what is left.
What comes out is what is approved, recorded and run. Nothing is ever guessed or completed.
"""

from contextlib import suppress
from typing import Literal, NamedTuple

from jingwei.core.actions import (
    TEXT_LIMIT,
    AskUser,
    CallTool,
    CallTools,
    Decision,
    Final,
    HiddenTool,
    Mistake,
)
from jingwei.core.data import Json, JsonObject, digest, dumps
from jingwei.core.generation import IncompleteCall, Response
from jingwei.core.protocol.json_text import json_value, json_values
from jingwei.core.protocol.near_misses import is_call_as_text, spelt_alike
from jingwei.core.protocol.prompt import ASK_USER, FINAL_ANSWER, Prompt
from jingwei.core.schema import Schema, compile_schema
from jingwei.core.strict_json import too_deep

_TOO_LONG = f"at most {TEXT_LIMIT} bytes are allowed"
_NOT_AN_OBJECT = Mistake(category="bad_arguments", detail="arguments must be one JSON object")
_BAD_FORMAT = Mistake(category="bad_format")
_ONLY_OUTPUT = Mistake(category="bad_output", detail="give only output")
_ONLY_REASONING = Mistake(category="empty_text", detail="it held only reasoning, with no reply after it")
_LONGEST_NAME = 80


class _Attempt(NamedTuple):
    """An action as the model gave it, not yet validated."""

    kind: Literal["call", "question", "text", "output"]
    content: Json
    tool: str = ""


def read_action(prompt: Prompt, response: Response) -> Decision:
    """The decision in `response`, or why there is none. It never raises."""
    if response.tool_calls or response.incomplete_calls:
        return _read_native_calls(prompt, response)
    text = response.text or ""
    if not text.strip() and (response.reasoning or "").strip():
        return _ONLY_REASONING
    return _read_native_text(prompt, text) if prompt.protocol == "native" else _read_json(prompt, text)


def read_answer(output: JsonObject | None, response: Response) -> Final | Mistake:
    """The answer to a custom agent's own prompt: text, or JSON that fits the schema `output`."""
    text = response.text or ""
    if not text.strip():
        only_reasoning = (response.reasoning or "").strip()
        return _ONLY_REASONING if only_reasoning else Mistake(category="empty_text", detail="it was empty")
    if _is_too_long(text):
        return Mistake(category="bad_format", detail="it was too long")
    if output is None:
        return Final(text=text)
    try:
        value = json_value(text)
    except ValueError:
        return Mistake(category="bad_format", detail="it was not JSON")
    schema = compile_schema(output)
    return _typed(schema, schema.as_meant(value))


# The native protocol


def _read_native_text(prompt: Prompt, text: str) -> Decision:
    # An agent with no tools may well have been asked to write an example of a call.
    if not _is_too_long(text) and is_call_as_text(text, prompt.offered, any_name=bool(prompt.arguments)):
        return Mistake(category="call_as_text")
    if prompt.output is not None:
        return Mistake(category="bad_output", detail=f"call {FINAL_ANSWER}")
    return _said(text, asking=False)


def _read_native_calls(prompt: Prompt, response: Response) -> Decision:
    calls = [(call.name, call.arguments) for call in response.tool_calls]
    calls += [(call.name, _whole_arguments(call)) for call in response.incomplete_calls]
    if wrong_name := _check_names(prompt, [name for name, _ in calls]):
        return wrong_name
    if prompt.protocol == "json":
        return _BAD_FORMAT
    decision = _decide(prompt, [_native_attempt(prompt, name, arguments) for name, arguments in calls])
    if isinstance(decision, CallTools) and response.tool_calls and response.incomplete_calls:
        return _NOT_AN_OBJECT  # the response lists the two kinds apart, so the model's order is lost
    return decision


def _whole_arguments(call: IncompleteCall) -> Json:
    """Arguments that arrived in full may be an object that was encoded twice, or fenced."""
    if not call.cut:
        with suppress(ValueError):
            return json_value(call.arguments)
    return None


def _native_attempt(prompt: Prompt, name: str, arguments: Json) -> _Attempt | Mistake:
    if name not in (ASK_USER, FINAL_ANSWER):
        return _call_attempt(name, arguments)
    match name, _decoded(arguments):
        case "ask_user", _ if not prompt.can_ask:
            return Mistake(category="cannot_ask")
        case "ask_user", {"question": str(question), **rest} if not rest:
            return _Attempt("question", question)
        case "ask_user", dict():
            return Mistake(category="bad_arguments", detail="give only question, a string")
        case _, dict(output) if not prompt.wrapped:
            return _Attempt("output", output)
        case _, {"output": output, **rest} if not rest:
            return _Attempt("output", output)
        case _, dict():
            return _ONLY_OUTPUT
    return _NOT_AN_OBJECT


# The JSON protocol


def _read_json(prompt: Prompt, text: str) -> Decision:
    if not text.strip():
        return Mistake(category="empty_text")
    try:
        actions = [action for value in json_values(text) for action in _single_actions(value)]
    except ValueError:
        return _BAD_FORMAT
    calls = [action for action in actions if isinstance(action, dict) and action.get("action") == "call_tool"]
    names = [call["name"] for call in calls if isinstance(call.get("name"), str)]
    return _check_names(prompt, names) or _decide(prompt, [_json_attempt(prompt, one) for one in actions])


def _single_actions(value: Json) -> list[Json]:
    match value:
        case {"action": "call_tools", "calls": [_, *_] as calls, **rest} if not rest:
            return [{"action": "call_tool", **call} if isinstance(call, dict) else call for call in calls]
        case [_, *_]:
            return list(value)
    return [value]


def _json_attempt(prompt: Prompt, action: Json) -> _Attempt | Mistake:
    match action:
        case {"action": "ask_user"} | {"action": "call_tool", "name": "ask_user"} if not prompt.can_ask:
            return Mistake(category="cannot_ask")
        case {"action": "call_tool", "name": str(name), "arguments": arguments, **rest} if not rest:
            return _call_attempt(name, arguments) if name in prompt.arguments else _BAD_FORMAT
        case {"action": "ask_user", "question": str(question), **rest} if not rest:
            return _Attempt("question", question)
        case {"action": "final", "text": str(text), **rest} if not rest and prompt.output is None:
            return _Attempt("text", text)
        case {"action": "final", "output": output, **rest} if not rest and prompt.output is not None:
            return _Attempt("output", output)
        case {"action": "final"} if prompt.output is not None:
            return _ONLY_OUTPUT
    return _BAD_FORMAT


# Both protocols


def _check_names(prompt: Prompt, names: list[str]) -> HiddenTool | Mistake | None:
    # An agent that may not ask still knows the name, so that an attempt can be corrected.
    known = [ASK_USER, *(name for name in prompt.offered if name != ASK_USER)]
    alike = {name: spelt_alike(name, known) for name in names if name not in known}
    # A hidden tool comes first: a correction must not give its caller another try.
    for name, meant in alike.items():
        if not meant:
            printable = "".join(letter if letter.isprintable() else "?" for letter in name[:_LONGEST_NAME])
            return HiddenTool(name=printable)
    for meant in alike.values():
        if meant == [ASK_USER] and not prompt.can_ask:
            return Mistake(category="cannot_ask")
        return Mistake(category="misspelt_tool", detail=f"the name is {' or '.join(meant)}")
    return None


def _call_attempt(name: str, arguments: Json) -> _Attempt | Mistake:
    arguments = _decoded(arguments)
    return _Attempt("call", arguments, name) if isinstance(arguments, dict) else _NOT_AN_OBJECT


def _decoded(arguments: Json) -> Json:
    """Arguments are an object, so a string of JSON can only be that object, encoded once too often."""
    if isinstance(arguments, str):
        with suppress(ValueError):
            return json_value(arguments)
    return arguments


def _decide(prompt: Prompt, attempts: list[_Attempt | Mistake]) -> Decision:
    distinct: dict[str, _Attempt | Mistake] = {}
    for attempt in attempts:
        if isinstance(attempt, _Attempt):
            attempt = _as_meant(prompt, attempt)
        distinct.setdefault(_identity(prompt, attempt) if len(attempts) > 1 else "", attempt)
    if len(distinct) > prompt.max_calls:
        limit = f"at most {prompt.max_calls} calls are allowed" if prompt.max_calls > 1 else ""
        return Mistake(category="multiple_actions", detail=limit)
    if len(distinct) == 1:
        return _validated(prompt, *distinct.values())
    if any(isinstance(attempt, _Attempt) and attempt.kind != "call" for attempt in distinct.values()):
        return Mistake(category="multiple_actions")
    calls = []
    for attempt in distinct.values():
        decision = _validated(prompt, attempt)
        if not isinstance(decision, CallTool):
            return _naming_the_tool(decision, attempt)
        calls.append(decision)
    return CallTools(calls=tuple(calls))


def _naming_the_tool(decision: Decision, attempt: _Attempt | Mistake) -> Decision:
    """Among several calls, the model must be told which one is wrong."""
    if isinstance(decision, Mistake) and isinstance(attempt, _Attempt):
        return Mistake(category=decision.category, detail=f"in {attempt.tool}, {decision.detail}")
    return decision


def _as_meant(prompt: Prompt, attempt: _Attempt) -> _Attempt:
    schema = prompt.output if attempt.kind == "output" else prompt.arguments.get(attempt.tool)
    if schema is None or _is_too_long(dumps(attempt.content)):
        return attempt
    meant = schema.as_meant(attempt.content)
    return attempt if too_deep(meant) else attempt._replace(content=meant)


def _identity(prompt: Prompt, attempt: _Attempt | Mistake) -> str:
    """The same for two attempts that would do the same thing."""
    if isinstance(attempt, Mistake):
        return digest(attempt.category, attempt.detail)
    if attempt.kind == "call":
        return digest(attempt.tool, prompt.arguments[attempt.tool].with_defaults(attempt.content))
    return digest(*attempt)


def _validated(prompt: Prompt, attempt: _Attempt | Mistake) -> Decision:
    if isinstance(attempt, Mistake):
        return attempt
    if attempt.kind == "call":
        return _call(prompt.arguments[attempt.tool], attempt.tool, attempt.content)
    if attempt.kind == "output":
        assert prompt.output is not None
        return _typed(prompt.output, attempt.content)
    return _said(attempt.content, asking=attempt.kind == "question")


def _is_too_long(text: str) -> bool:
    # A character takes at most four bytes, so most text needs no encoding.
    return len(text) > TEXT_LIMIT // 4 and len(text.encode(errors="replace")) > TEXT_LIMIT


def _said(text: str, *, asking: bool) -> Decision:
    if not text.strip():
        return Mistake(category="empty_text")
    if _is_too_long(text):
        return Mistake(category="bad_format", detail=_TOO_LONG)
    return AskUser(question=text) if asking else Final(text=text)


def _call(schema: Schema, name: str, arguments: JsonObject) -> CallTool | Mistake:
    problem = _TOO_LONG if _is_too_long(dumps(arguments)) else schema.problem(arguments)
    if problem is not None:
        return Mistake(category="bad_arguments", detail=problem)
    return CallTool(name=name, arguments=arguments)


def _typed(schema: Schema, output: Json) -> Final | Mistake:
    text = dumps(output)
    problem = _TOO_LONG if _is_too_long(text) else schema.problem(output)
    if problem is not None:
        return Mistake(category="bad_output", detail=problem)
    return Final(text=text, output=output)
