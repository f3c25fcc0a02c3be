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
    Response,
    Text,
    ToolCall,
    ToolDefinition,
)
from jingwei.core.images import IMAGE_LIMIT, Image
from jingwei.core.schema import simplify
from jingwei.core.schema.grammar import with_items
from jingwei.models.control_tokens import keep_spaces, neutralise
from jingwei.models.dialect import Dialect
from jingwei.models.model import LOCAL_SERVERS, Model
from jingwei.models.ordering import images_after_results, strict_order

REQUEST_LIMIT = 8 * MIB
"""For all of a request but its images."""
IMAGES_LIMIT = 5 * IMAGE_LIMIT
"""For the images of one request together."""

PARTS_FIELD = "pydantic_ai"
"""The provider field that is kept for the other APIs, and means nothing to Chat Completions."""

_NOT_PROVIDER_FIELDS = ("role", "content", PARTS_FIELD)
_NOT_GEMINIS_CALL = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""The value that Google documents for a call that Gemini did not make."""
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


def wire_id(call_id: str) -> str:
    """Nine letters and digits, the one form that every server takes."""
    if len(call_id) == 9 and call_id.isascii() and call_id.isalnum():
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def as_text(message: Message) -> str:
    """A message's content, in which only the host's own instructions can spell a control token."""
    content = message.content or ""
    return keep_spaces(content) if message.role == "system" else neutralise(content)


def _own_fields(provider_fields: JsonObject) -> JsonObject:
    """Signed fields go back byte for byte. Plain reasoning is text like any other."""
    fields = {key: value for key, value in provider_fields.items() if key not in _NOT_PROVIDER_FIELDS}
    if isinstance(reasoning := fields.get("reasoning_content"), str):
        fields["reasoning_content"] = neutralise(reasoning)
    return fields


def _call(call: ToolCall) -> JsonObject:
    function = {"name": call.name, "arguments": neutralise(dumps(call.arguments))}
    return {
        **_own_fields(call.provider_fields),
        "id": wire_id(call.id),
        "type": "function",
        "function": function,
    }


def _message_piece(message: Message, dialect: Dialect) -> Piece:
    if len(message.content or "") > REQUEST_LIMIT:  # too large to send, so not worth a close look
        return Piece(bytes(REQUEST_LIMIT + 1), len(message.content or ""))
    content, rest = as_text(message), _own_fields(message.provider_fields)
    if message.role == "assistant" and "reasoning_on_every_message" in dialect:
        rest.setdefault("reasoning_content", neutralise(message.reasoning or ""))
    if message.tool_calls:
        rest["tool_calls"] = [_call(call) for call in message.tool_calls]
        if "signature_on_every_call" in dialect:
            rest["tool_calls"][0].setdefault("extra_content", _NOT_GEMINIS_CALL)
    if message.call_id is not None:
        rest["tool_call_id"] = wire_id(message.call_id)
    tail = "," + dumps(rest)[1:] if rest else "}"
    if message.images:
        caption = [{"type": "text", "text": content}] if content else []
        text = dumps([*map(_image_part, message.images), *caption])
    else:
        text = "null" if message.tool_calls and not content else dumps(content)
    # The other APIs send reasoning back too, and their requests are counted by way of this one.
    thought = (message.reasoning or "") if PARTS_FIELD in message.provider_fields else ""
    encoded = f'{{"role":"{message.role}","content":{text}{tail}'
    return _piece(encoded, content + thought + tail, tokens.MESSAGE_TOKENS)


def _image_part(image: Image) -> JsonObject:
    return {"type": "image_url", "image_url": {"url": f"data:{image.media_type};base64,{image.as_base64()}"}}


def tool_list(model: Model, constraint: NativeTools) -> list[JsonObject]:
    functions = (
        {"name": tool.name, "description": tool.description, "parameters": parameters(model, tool)}
        for tool in constraint.tools
    )
    return [{"type": "function", "function": function} for function in functions]


def parameters(model: Model, tool: ToolDefinition) -> JsonObject:
    schema = {"type": "object", "properties": {}} | simplify(tool.parameters, grammar=False)
    return schema if model.server in LOCAL_SERVERS else with_items(schema)


def output_schema(model: Model, constraint: JsonSchema) -> JsonObject:
    schema = simplify(constraint.definition)
    if model.server not in LOCAL_SERVERS:
        schema = with_items(schema)
    if not _wraps(model, constraint):
        return schema
    inner = dict(schema)
    wrapper = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
    wrapper |= {"type": "object", "properties": {"value": inner}, "required": ["value"]}
    return wrapper | {"additionalProperties": False}


def unwrap(model: Model, request: Request, response: Response) -> Response:
    """Undo the wrapping of a schema, if the model went along with it."""
    if not (isinstance(request.constraint, JsonSchema) and _wraps(model, request.constraint)):
        return response
    try:
        value = strict_json.loads(response.text or "")
    except ValueError:
        return response
    if isinstance(value, dict) and value.keys() == {"value"}:
        return response.model_copy(update={"text": dumps(value["value"])})
    return response


def _wraps(model: Model, constraint: JsonSchema) -> bool:
    if model.schema_format != "wrapped":
        return False
    schema = simplify(constraint.definition)
    return schema.get("type") != "object" or any(key in schema for key in ("anyOf", "oneOf", "allOf"))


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

    def __init__(
        self, model: Model, dialect: Dialect = frozenset(), sampling: JsonObject | None = None
    ) -> None:
        """`sampling` holds settings to send unless the host has chosen its own."""
        self._model, self.dialect, self.sampling = model, dialect, sampling or {}
        self.prompt = _once(self._prompt)
        self._message = _once(self._encode_message)
        self._constraint = _once(self._encode_constraint)
        temperature = {} if model.temperature is None else {"temperature": model.temperature}
        self.settings: JsonObject = {
            "model": model.name,
            **self.sampling,
            **(model.options or {}),
            **temperature,
        }
        self.cap_field = (
            "max_completion_tokens" if "max_completion_tokens" in dialect else model.max_tokens_field
        )
        self._head = dumps(self.settings)[:-1].encode() + f',"{self.cap_field}":'.encode()
        self._streamed = b',"stream":true'
        if model.stream_usage and "no_stream_options" not in dialect:
            self._streamed += b',"stream_options":{"include_usage":true}'
        self._logprobs = model.logprobs and "no_logprobs" not in dialect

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
        return Prompt(messages, constraint, weight, bound, images, request.logprobs and self._logprobs)

    def _encode_message(self, message: Message) -> Piece:
        return _message_piece(message.for_model(self._model.name), self.dialect)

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
        fields: JsonObject = {"tools": tool_list(self._model, constraint), "tool_choice": "auto"}
        if "no_forced_tool_choice" not in self.dialect:
            named = {"type": "function", "function": {"name": constraint.named}}
            fields["tool_choice"] = named if constraint.named else constraint.choice
        if self._model.parallel_tool_calls is not None and "no_parallel_tool_calls" not in self.dialect:
            fields["parallel_tool_calls"] = constraint.parallel or self._model.parallel_tool_calls
        if "no_reasoning_with_tools" in self.dialect and "reasoning_effort" not in self.settings:
            fields["reasoning_effort"] = "none"
        return fields

    def _format(self, constraint: JsonSchema) -> JsonObject:
        # `strict` is left out. True makes OpenAI refuse most schemas, and false may turn a grammar off.
        described = {"name": constraint.name, "schema": output_schema(self._model, constraint)}
        if self._model.schema_format == "json_object":
            return {"type": "json_object"}
        return {"type": "json_schema", "json_schema": described}
