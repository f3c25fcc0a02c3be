"""Our messages as pydantic-ai's, and its response as ours.

A provider wants its response back as it gave it: each part in its place, with its ID and signature.
The runtime records the text and the calls itself, and may edit or drop a call. So the rest is kept
beside them in `provider_fields`: on the message an outline of its parts, and on each call its marks.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic_ai import messages as theirs
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_jsonable_python

from jingwei.core.data import JsonObject, dumps
from jingwei.core.generation import IncompleteCall, Message, Response, TokenUsage, ToolCall
from jingwei.models.control_tokens import neutralise
from jingwei.models.ordering import strict_order
from jingwei.models.output import read_call, read_text
from jingwei.models.wire import PARTS_FIELD, as_text, wire_id

_MARKS = ("id", "provider_name", "provider_details")
_ORIGIN = ("model_name", "provider_name", "provider_url", "canonical_system")
_FINISHES: dict[str | None, Literal["stop", "length", "filtered"]] = {
    "stop": "stop",
    "tool_call": "stop",
    "length": "length",
    "content_filter": "filtered",
}


def _values(source: object, names: Sequence[str]) -> JsonObject:
    values = {name: value for name in names if (value := getattr(source, name)) is not None}
    kept: JsonObject = to_jsonable_python(values, bytes_mode="base64")
    return kept


def to_response(response: theirs.ModelResponse, is_json: bool) -> Response:
    finish = _FINISHES.get(response.finish_reason) if response.state == "complete" else None
    outline: list[JsonObject] = []
    texts, thoughts = [], []
    calls: list[ToolCall | IncompleteCall] = []
    for part in response.parts:
        if isinstance(part, theirs.ThinkingPart):
            thoughts.append(readable(part))
            outline.append({"kind": "thinking", **_values(part, ("content", "signature", *_MARKS))})
        elif isinstance(part, theirs.TextPart):
            texts.append(part.content)
            outline.append({"kind": "text", "length": len(part.content), **_values(part, _MARKS)})
        elif isinstance(part, theirs.ToolCallPart):
            arguments = part.args if isinstance(part.args, str) else dumps(part.args or {})
            fields = {PARTS_FIELD: _values(part, ("tool_call_id", *_MARKS))}
            calls.append(
                read_call(f"call{len(calls):05}", part.tool_name, arguments, fields, finish == "stop")
            )
            outline.append({"kind": "call"})
    text, reasoning = read_text("".join(texts), "\n\n".join(filter(None, thoughts)), is_json)
    return Response(
        text=text,
        reasoning=reasoning,
        tool_calls=tuple(call for call in calls if isinstance(call, ToolCall)),
        incomplete_calls=tuple(call for call in calls if isinstance(call, IncompleteCall)),
        finish_reason="tool_calls" if calls and finish == "stop" else finish or "unknown",
        usage=_usage(response.usage),
        provider_fields={PARTS_FIELD: {"parts": outline, "origin": _values(response, _ORIGIN)}},
    )


def readable(part: theirs.ThinkingPart) -> str:
    """Local servers give the whole reasoning where OpenAI gives a summary, and it lands in the details."""
    return part.content or "".join((part.provider_details or {}).get("raw_content", ()))


def _usage(usage: RequestUsage) -> TokenUsage:
    if not (usage.input_tokens or usage.output_tokens):
        return TokenUsage()  # pydantic-ai has zero for unknown
    return TokenUsage(
        input_tokens=usage.input_tokens or None,
        output_tokens=usage.output_tokens or None,
        cached_tokens=usage.cache_read_tokens,
        reasoning_tokens=usage.output_reasoning_tokens or None,
    )


def to_history(messages: Sequence[Message]) -> list[theirs.ModelMessage]:
    history: list[theirs.ModelMessage] = []
    asking: list[theirs.ModelRequestPart] = []
    open_calls: dict[str | None, theirs.ToolCallPart] = {}
    used_ids: set[str] = set()
    for message in strict_order(messages):
        if message.role != "assistant":
            asking.append(_request_part(message, open_calls))
            continue
        open_calls = {call.id: _call_part(call, used_ids) for call in message.tool_calls}
        kept = message.provider_fields.get(PARTS_FIELD, {})
        parts = list(_response_parts(kept.get("parts", []), as_text(message), list(open_calls.values())))
        history += [
            theirs.ModelRequest(parts=asking),
            theirs.ModelResponse(parts=parts, **kept.get("origin", {})),
        ]
        asking = []
    return [*history, theirs.ModelRequest(parts=asking)] if asking else history


def _request_part(
    message: Message, open_calls: dict[str | None, theirs.ToolCallPart]
) -> theirs.ModelRequestPart:
    text = as_text(message)
    if message.role == "system":
        return theirs.SystemPromptPart(text)
    content: str | list[str | theirs.BinaryContent] = text
    if message.images:
        images = [theirs.BinaryContent(image.data, media_type=image.media_type) for image in message.images]
        content = [text, *images] if text else [*images]
    if message.role == "user":
        return theirs.UserPromptPart(content)
    call = open_calls[message.call_id]
    return theirs.ToolReturnPart(call.tool_name, content, call.tool_call_id)


def _call_part(call: ToolCall, used_ids: set[str]) -> theirs.ToolCallPart:
    """The provider's own ID goes back, unless it has used it before: Anthropic refuses one twice."""
    marks = dict(call.provider_fields.get(PARTS_FIELD, {}))
    call_id = marks.pop("tool_call_id", None) or wire_id(call.id)
    while call_id in used_ids:
        call_id = wire_id(f"{call_id} again")
    used_ids.add(call_id)
    return theirs.ToolCallPart(call.name, neutralise(dumps(call.arguments)), call_id, **marks)


def _response_parts(
    outline: list[JsonObject], text: str, calls: list[theirs.ToolCallPart]
) -> Iterator[theirs.ModelResponsePart]:
    """Fill the outline with the text and the calls. If the text has changed, it goes in the first place."""
    lengths = [part["length"] for part in outline if part["kind"] == "text"]
    as_written = sum(lengths) == len(text)
    if text and not lengths:
        first_call = next((at for at, part in enumerate(outline) if part["kind"] == "call"), len(outline))
        outline = [*outline[:first_call], {"kind": "text", "length": 0}, *outline[first_call:]]
    for part in outline:
        marks = {name: part[name] for name in _MARKS if name in part}
        if part["kind"] == "thinking":
            yield theirs.ThinkingPart(part["content"], signature=part.get("signature"), **marks)
        elif part["kind"] == "call" and calls:
            yield calls.pop(0)
        elif part["kind"] == "text" and (text or (as_written and marks)):
            length = part["length"] if as_written else len(text)
            piece, text = text[:length], text[length:]
            if piece.strip() or marks:  # Anthropic refuses a block that is blank
                yield theirs.TextPart(piece, **marks)
    yield from calls
