"""The model protocol: one request shape, three constraints, one response shape."""

from typing import Annotated, Literal

from pydantic import Field

from jingwei.core.data import Frozen, JsonObject
from jingwei.core.errors import JingweiError
from jingwei.core.images import Image


class ToolCall(Frozen):
    id: str
    name: str
    arguments: JsonObject = Field(repr=False)
    provider_fields: JsonObject = Field(default={}, repr=False)


class IncompleteCall(Frozen):
    """A call whose arguments are not one whole JSON object. It is never repaired or run."""

    id: str
    name: str
    arguments: str = Field(repr=False)
    cut: bool = True
    """False when the arguments arrived in full but are not acceptable JSON."""


class Message(Frozen):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | None = Field(default=None, repr=False)
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    provider_fields: JsonObject = Field(default={}, repr=False)
    """What the provider wants sent back with this message, such as reasoning or a signature."""
    images: tuple[Image, ...] = ()
    """Only on a user's or a tool's message."""
    reasoning: str | None = Field(default=None, repr=False)
    """What the model thought before an assistant message. It is sent back only to a server that wants it."""
    model: str | None = None
    """The model that wrote an assistant message. No other is sent its reasoning or provider fields."""

    def for_model(self, name: str) -> "Message":
        """This message without what only its own writer can read, if `name` is another model's."""
        if self.model is None or self.model == name:
            return self
        calls = tuple(call.model_copy(update={"provider_fields": {}}) for call in self.tool_calls)
        return self.model_copy(update={"provider_fields": {}, "reasoning": None, "tool_calls": calls})


class ToolDefinition(Frozen):
    name: str
    description: str = ""
    parameters: JsonObject


class Text(Frozen):
    kind: Literal["text"] = "text"


class NativeTools(Frozen):
    kind: Literal["native_tools"] = "native_tools"
    tools: tuple[ToolDefinition, ...]
    choice: Literal["auto", "required", "named"] = "auto"
    named: str | None = None
    parallel: bool = False
    """Whether several calls in one response are wanted."""


class JsonSchema(Frozen):
    kind: Literal["json_schema"] = "json_schema"
    name: str = "output"
    definition: JsonObject


Constraint = Annotated[Text | NativeTools | JsonSchema, Field(discriminator="kind")]


class Request(Frozen):
    messages: tuple[Message, ...]
    constraint: Constraint = Text()
    max_tokens: int | None = None
    logprobs: bool = False
    """Ask how likely each token was. It has no effect unless the model declares `logprobs`."""


class TokenUsage(Frozen):
    """None is unknown, which is not zero."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cached_tokens: int | None = None
    """The part of `input_tokens` that the server read from its cache."""
    reasoning_tokens: int | None = None
    """The part of `output_tokens` that was reasoning."""


class TokenChoice(Frozen):
    """A token that the model wrote or considered, and the natural logarithm of its probability."""

    token: str = Field(repr=False)
    logprob: float
    top: tuple["TokenChoice", ...] = ()
    """The likeliest tokens in this place, from before any grammar. They may or may not include this one."""


class Response(Frozen):
    text: str | None = Field(default=None, repr=False)
    reasoning: str | None = Field(default=None, repr=False)
    tool_calls: tuple[ToolCall, ...] = ()
    incomplete_calls: tuple[IncompleteCall, ...] = ()
    finish_reason: Literal["stop", "tool_calls", "length", "filtered", "unknown"] = "unknown"
    usage: TokenUsage = TokenUsage()
    provider_fields: JsonObject = Field(default={}, repr=False)
    logprobs: tuple[TokenChoice, ...] = Field(default=(), repr=False, exclude=True)
    """The tokens as the server reported them, reasoning included. They are too many to record."""


class Delta(Frozen):
    """A fragment of a streamed response. It is for display, and proves nothing."""

    kind: Literal["text", "reasoning", "tool_call"]
    text: str = Field(repr=False)
    index: int = 0
    name: str = ""


class TokenCount(Frozen):
    tokens: int
    verified: bool = False
    """True for a proven upper bound, false for an estimate."""


Failure = Literal[
    "invalid_request",  # our own request is malformed, too large, or has a bad schema
    "unsupported",  # the model does not declare this constraint
    "overloaded",  # the scheduler's queue is full
    "queue_timeout",
    "timeout",
    "cancelled",
    "transport",  # no connection, a dropped one, 429, 503 and their kin
    "server",  # the server refused, and would refuse again
    "context_overflow",  # the prompt is over the served window, or was cut to fit it
    "protocol",  # what came back is not a valid exchange
    "unparsed_call",  # the model wrote a tool call that the server could not parse
    "incomplete",  # cut by length, filtered, or ended for an unknown reason
    "rejected",  # complete, but it breaks its schema or the tool choice
]


class ModelError(JingweiError):
    """A failed generation. `response` holds what arrived, which the message never quotes."""

    def __init__(
        self,
        kind: Failure,
        message: str,
        *,
        response: Response | None = None,
        transient: bool = False,
        retry_after: float | None = None,
        unsent: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind: Failure = kind
        self.response = response
        self.transient = transient
        self.retry_after = retry_after
        self.unsent = unsent
        """True if the request is known never to have left, so that it cost nothing."""
