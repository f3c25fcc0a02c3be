"""What a model can decide in one step, and what a conversation is made of."""

from typing import Annotated, Literal

from pydantic import Field

from jingwei.core.data import KIB, Frozen, Json, JsonObject

TEXT_LIMIT = 64 * KIB
"""The most that a message, a reply, a question, an answer or a call's arguments may hold."""

ActionProtocol = Literal["native", "json"]


class CallTool(Frozen):
    action: Literal["call_tool"] = "call_tool"
    name: str
    arguments: JsonObject = Field(repr=False)


class CallTools(Frozen):
    """Two or more different calls from one response, in the model's order. All of them are valid."""

    action: Literal["call_tools"] = "call_tools"
    calls: tuple[CallTool, ...]


class Final(Frozen):
    action: Literal["final"] = "final"
    text: str = Field(repr=False)
    """For typed output, the compact JSON of `output`."""
    output: Json = Field(default=None, repr=False)


class AskUser(Frozen):
    action: Literal["ask_user"] = "ask_user"
    question: str = Field(repr=False)


MistakeCategory = Literal[
    "bad_format",
    "empty_text",
    "multiple_actions",
    "bad_arguments",
    "bad_output",
    "call_as_text",  # under native tools, a call was written out as if it were the answer
    "misspelt_tool",  # `detail` is the right name
    "cannot_ask",  # a question, from an agent that has nobody to ask
    "rejected",  # the host's completion check said no, and `detail` is its reason
    "unparsed_call",  # the server could not parse the call
    "unsourced",  # `detail` names the lookup tool to call first
]


class Mistake(Frozen):
    """A response that ran nothing and may be corrected."""

    action: Literal["mistake"] = "mistake"
    category: MistakeCategory
    detail: str = ""
    """Words from the schema or the host, such as `cents must be integer`. Never the model's own."""


class HiddenTool(Frozen):
    """A call to a tool that the model was not shown. It is never corrected."""

    action: Literal["hidden_tool"] = "hidden_tool"
    name: str = ""
    """What the model called it, cut short and safe to print."""


Decision = Annotated[
    CallTool | CallTools | Final | AskUser | Mistake | HiddenTool, Field(discriminator="action")
]


class Said(Frozen):
    """One message. The user sends a `request` or a `reply`; the agent an `answer` or a `question`."""

    role: Literal["request", "reply", "answer", "question"]
    text: str = Field(repr=False)
    typed: bool = False
    """An answer whose text is the JSON of typed output."""
    reply_to: str | None = None
    task_id: str | None = None


class Exchange(Frozen):
    """A confirmed tool call, with the view of its result that a model is shown."""

    call_key: str
    name: str
    arguments: JsonObject = Field(repr=False)
    view: str = Field(repr=False)
    """The result as text (a string as it is, anything else as JSON), or the start of it."""
    is_json: bool
    size: int
    """Bytes in the whole result."""
    whole: bool
    reference: str
    message_fields: JsonObject = Field(default={}, repr=False)
    call_fields: JsonObject = Field(default={}, repr=False)
    """Provider fields of the assistant message and of its call, to be sent back."""
