"""A request as Chat Completions bytes. Each message and constraint is encoded and weighed only once."""

import hashlib
import weakref
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from jingwei.core import strict_json, tokens
from jingwei.core.data import MIB, JsonObject, dumps, well_formed
from jingwei.core.errors import ConfigError
from jingwei.core.generation import (
    JsonSchema,
    Message,
    ModelError,
    NativeTools,
    Request,
    Text,
    ToolCall,
    ToolDefinition,
)
from jingwei.core.images import IMAGE_LIMIT, Image
from jingwei.core.schema import simplify
from jingwei.models.control_tokens import neutralise
from jingwei.models.model import LOCAL_SERVERS, Model
from jingwei.models.ordering import images_after_results, strict_order

REQUEST_LIMIT = 8 * MIB
"""For all of a request but its images."""
IMAGES_LIMIT = 5 * IMAGE_LIMIT
"""For the images of one request together."""

_LOGPROBS = b',"logprobs":true,"top_logprobs":5'

_Key = TypeVar("_Key")
_Encoded = TypeVar("_Encoded")


class Piece(NamedTuple):
    data: bytes
    narrow: float = 0.0
    wide: float = 0.0


def _piece(encoded: str, in_prompt: str, overhead: int) -> Piece:
    narrow, wide = tokens.weigh(in_prompt)
    return Piece(well_formed(encoded).encode(), narrow + overhead, wide)


def _once(encode: Callable[[_Key], _Encoded]) -> Callable[[_Key], _Encoded]:
    """Remember the result for as long as the argument lives. Hashing it would cost as much as encoding."""
    known: dict[int, tuple[_Encoded, object]] = {}

    def cached(value: _Key) -> _Encoded:
        try:
            return known[id(value)][0]
        except KeyError:
            key = id(value)
        try:
            piece = encode(value)
        except ConfigError as error:
            raise ModelError("invalid_request", str(error)) from None
        except (TypeError, ValueError, RecursionError):
            raise ModelError("invalid_request", "The request holds a value that is not JSON.") from None
        known[key] = piece, weakref.ref(value, lambda _: known.pop(key, None))
        return piece

    return cached


def _wire_id(call_id: str) -> str:
    """Nine letters and digits, the one form that every server takes."""
    if len(call_id) == 9 and call_id.isascii() and call_id.isalnum():
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def _call(call: ToolCall) -> JsonObject:
    function = {"name": call.name, "arguments": dumps(call.arguments)}
    return {**call.provider_fields, "id": _wire_id(call.id), "type": "function", "function": function}


def _message_piece(message: Message) -> Piece:
    content = message.content or ""
    if len(content) > REQUEST_LIMIT:  # too large to send, so not worth a close look
        return Piece(bytes(REQUEST_LIMIT + 1), len(content))
    if message.role != "system":
        content = neutralise(content)
    rest = {key: value for key, value in message.provider_fields.items() if key not in ("role", "content")}
    if message.tool_calls:
        rest["tool_calls"] = [_call(call) for call in message.tool_calls]
    if message.call_id is not None:
        rest["tool_call_id"] = _wire_id(message.call_id)
    tail = "," + neutralise(dumps(rest))[1:] if rest else "}"
    if message.images:
        text = dumps(
            [*map(_image_part, message.images), *([{"type": "text", "text": content}] if content else [])]
        )
    else:
        text = "null" if message.tool_calls and not content else dumps(content)
    return _piece(f'{{"role":"{message.role}","content":{text}{tail}', content + tail, tokens.MESSAGE_TOKENS)


def _image_part(image: Image) -> JsonObject:
    return {"type": "image_url", "image_url": {"url": f"data:{image.media_type};base64,{image.as_base64()}"}}


def tool_list(constraint: NativeTools) -> list[JsonObject]:
    return [{"type": "function", "function": _function(tool)} for tool in constraint.tools]


def _function(tool: ToolDefinition) -> JsonObject:
    parameters = {"type": "object", "properties": {}} | simplify(tool.parameters, grammar=False)
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


class Prompt(NamedTuple):
    messages: list[Piece]
    constraint: Piece
    weight: tokens.Weight
    """What is sure to be in the prompt."""
    bound: tokens.Weight
    """That, and an output schema which the server may or may not add to it."""
    images: list[Image]
    logprobs: bool


class Encoder:
    """Encodes requests in one model's dialect."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.prompt = _once(self._prompt)
        self._message = _once(self._encode_message)
        self._constraint = _once(self._encode_constraint)
        sampling = {} if model.temperature is None else {"temperature": model.temperature}
        self.settings: JsonObject = {"model": model.name, **(model.options or {}), **sampling}
        self._head = dumps(self.settings)[:-1].encode() + f',"{model.max_tokens_field}":'.encode()
        usage = b',"stream_options":{"include_usage":true}' if model.stream_usage else b""
        self._streamed = b',"stream":true' + usage

    def _prompt(self, request: Request) -> Prompt:
        images = [image for message in request.messages for image in message.images]
        if sum(len(image.data) for image in images) > IMAGES_LIMIT:
            limit = f"{IMAGES_LIMIT // MIB} MiB"
            raise ModelError("invalid_request", f"The request's images are over {limit} in all. Send fewer.")
        ordered = strict_order(images_after_results(request.messages) if images else request.messages)
        messages = list(map(self._message, ordered))
        constraint = self._constraint(request.constraint)
        narrow = sum([piece.narrow for piece in messages]) + tokens.TEMPLATE_TOKENS
        wide = sum([piece.wide for piece in messages])
        bound = tokens.Weight(narrow + constraint.narrow, wide + constraint.wide)
        weight = bound if request.constraint.kind == "native_tools" else tokens.Weight(narrow, wide)
        # A local server turns an output schema into a grammar, and keeps it out of the prompt.
        if self._model.server in LOCAL_SERVERS:
            bound = weight
        return Prompt(messages, constraint, weight, bound, images, request.logprobs and self._model.logprobs)

    def _encode_message(self, message: Message) -> Piece:
        return _message_piece(message.for_model(self._model.name))

    def check_size(self, prompt: Prompt) -> None:
        size = len(self._head) + len(prompt.constraint.data) + sum([len(p.data) for p in prompt.messages])
        in_base64 = sum(len(image.data) for image in prompt.images) * 4 // 3
        if size - in_base64 > REQUEST_LIMIT:
            raise ModelError("invalid_request", "The request is over the limit of 8 MiB. Send less.")

    def body(self, prompt: Prompt, max_tokens: int, stream: bool) -> bytes:
        mode = self._streamed if stream else b',"stream":false'
        if prompt.logprobs:
            mode += _LOGPROBS
        messages = b",".join([piece.data for piece in prompt.messages])
        start = b'%b%d%b%b,"messages":[' % (self._head, max_tokens, mode, prompt.constraint.data)
        return b"".join((start, messages, b"]}"))

    def unwrap(self, request: Request, text: str) -> str:
        """Undo the wrapping of a schema, if the model went along with it."""
        if not (isinstance(request.constraint, JsonSchema) and self._wraps(request.constraint)):
            return text
        try:
            value = strict_json.loads(text)
        except ValueError:
            return text
        return dumps(value["value"]) if isinstance(value, dict) and value.keys() == {"value"} else text

    def _wraps(self, constraint: JsonSchema) -> bool:
        if self._model.schema_format != "wrapped":
            return False
        schema = simplify(constraint.definition)
        return schema.get("type") != "object" or any(key in schema for key in ("anyOf", "oneOf", "allOf"))

    def _encode_constraint(self, constraint: Text | NativeTools | JsonSchema) -> Piece:
        match constraint:
            case Text():
                return Piece(b"")
            case NativeTools():
                fields, overhead = self._tool_fields(constraint), tokens.TOOLS_TOKENS
            case JsonSchema():
                fields, overhead = {"response_format": self._format(constraint)}, 0
        encoded = "," + dumps(fields)[1:-1]
        return _piece(encoded, encoded, overhead)

    def _tool_fields(self, constraint: NativeTools) -> JsonObject:
        names = {tool.name for tool in constraint.tools}
        if not names or "" in names or len(names) < len(constraint.tools):
            raise ConfigError("Native tools need at least one tool, and a different name for each.")
        if constraint.named not in (names if constraint.choice == "named" else {None}):
            raise ConfigError('choice="named" and `named` go together, and must name one of the tools.')
        named = {"type": "function", "function": {"name": constraint.named}}
        fields: JsonObject = {"tools": tool_list(constraint)}
        fields["tool_choice"] = named if constraint.named else constraint.choice
        if self._model.parallel_tool_calls is not None:
            fields["parallel_tool_calls"] = constraint.parallel or self._model.parallel_tool_calls
        return fields

    def _format(self, constraint: JsonSchema) -> JsonObject:
        schema = simplify(constraint.definition)
        if self._model.schema_format == "json_object":
            return {"type": "json_object"}
        if self._wraps(constraint):
            inner = dict(schema)
            schema = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
            schema |= {"type": "object", "properties": {"value": inner}, "required": ["value"]}
            schema["additionalProperties"] = False
        described = {"name": constraint.name, "strict": False, "schema": schema}
        return {"type": "json_schema", "json_schema": described}
