"""What a model can decide in one step."""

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
    confidence: float | None = None
    """How sure the model was of this call, from 0 to 1, if that is known."""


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
