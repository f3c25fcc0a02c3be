"""From a complete response to one decision. Everything is validated here, and nothing is repaired."""

from jingwei.core.actions import TEXT_LIMIT, AskUser, CallTool, Decision, Final, HiddenTool, Mistake
from jingwei.core.data import Json, dumps
from jingwei.core.generation import Response
from jingwei.core.protocol.prompt import ASK_USER, FINAL_ANSWER, Prompt
from jingwei.core.strict_json import loads

_TOO_LONG = f"at most {TEXT_LIMIT} bytes are allowed"


def read_action(prompt: Prompt, response: Response) -> Decision:
    """The one action in `response`, or why there is none. It never raises."""
    return _read_native(prompt, response) if prompt.protocol == "native" else _read_json(prompt, response)


def _read_native(prompt: Prompt, response: Response) -> Decision:
    names = [call.name for call in response.tool_calls] + [call.name for call in response.incomplete_calls]
    if not names:
        if prompt.output is not None:
            return Mistake(category="bad_output", detail=f"call {FINAL_ANSWER}")
        return _said(response.text or "", asking=False)
    # A hidden tool comes first: a correction must not give its caller another try.
    if not all(_is_offered(prompt, name) for name in names):
        return HiddenTool()
    if len(names) > 1:
        return Mistake(category="multiple_actions")
    if response.incomplete_calls:
        return Mistake(category="bad_arguments", detail="arguments must be one JSON object")
    name, arguments = names[0], response.tool_calls[0].arguments
    if name == ASK_USER:
        if arguments.keys() != {"question"} or not isinstance(arguments["question"], str):
            return Mistake(category="bad_arguments", detail="give only question, a string")
        return _said(arguments["question"], asking=True)
    if name != FINAL_ANSWER:
        return _call(prompt, name, arguments)
    if prompt.wrapped and arguments.keys() != {"output"}:
        return Mistake(category="bad_output", detail="give only output")
    return _typed(prompt, arguments["output"] if prompt.wrapped else arguments)


def _is_offered(prompt: Prompt, name: str) -> bool:
    return (
        name in prompt.arguments or name == ASK_USER or (name == FINAL_ANSWER and prompt.output is not None)
    )


def _read_json(prompt: Prompt, response: Response) -> Decision:
    if response.tool_calls or response.incomplete_calls:
        names = [call.name for call in response.tool_calls] + [c.name for c in response.incomplete_calls]
        return Mistake(category="bad_format") if all(_is_offered(prompt, n) for n in names) else HiddenTool()
    if not (response.text or "").strip():
        return Mistake(category="empty_text")
    try:
        value = loads(response.text or "")
    except ValueError:
        return Mistake(category="bad_format")
    actions = value if isinstance(value, list) else [value]
    for action in actions:
        match action:
            case {"action": "call_tool", "name": str(name)} if name not in prompt.arguments:
                return HiddenTool()
    if len(actions) > 1:
        return Mistake(category="multiple_actions")
    return _json_action(prompt, value)


def _json_action(prompt: Prompt, value: Json) -> Decision:
    match value:
        case {"action": "call_tool", "name": str(name), "arguments": arguments, **rest} if not rest:
            return _call(prompt, name, arguments)
        case {"action": "ask_user", "question": str(question), **rest} if not rest:
            return _said(question, asking=True)
        case {"action": "final", "text": str(text), **rest} if not rest and prompt.output is None:
            return _said(text, asking=False)
        case {"action": "final", "output": output, **rest} if not rest and prompt.output is not None:
            return _typed(prompt, output)
        case {"action": "final"} if prompt.output is not None:
            return Mistake(category="bad_output", detail="give only output")
    return Mistake(category="bad_format")


def _is_too_long(text: str) -> bool:
    # A character takes at most four bytes, so most text needs no encoding.
    return len(text) > TEXT_LIMIT // 4 and len(text.encode(errors="replace")) > TEXT_LIMIT


def _said(text: str, *, asking: bool) -> Decision:
    if not text.strip():
        return Mistake(category="empty_text")
    if _is_too_long(text):
        return Mistake(category="bad_format", detail=_TOO_LONG)
    return AskUser(question=text) if asking else Final(text=text)


def _call(prompt: Prompt, name: str, arguments: Json) -> Decision:
    if not isinstance(arguments, dict):
        return Mistake(category="bad_arguments", detail="arguments must be one JSON object")
    problem = _TOO_LONG if _is_too_long(dumps(arguments)) else prompt.arguments[name].problem(arguments)
    if problem is not None:
        return Mistake(category="bad_arguments", detail=problem)
    return CallTool(name=name, arguments=arguments)


def _typed(prompt: Prompt, output: Json) -> Decision:
    assert prompt.output is not None
    text = dumps(output)
    problem = _TOO_LONG if _is_too_long(text) else prompt.output.problem(output)
    if problem is not None:
        return Mistake(category="bad_output", detail=problem)
    return Final(text=text, output=output)
