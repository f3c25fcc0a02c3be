"""The parts of a request that surround the conversation."""

from collections.abc import Collection

from pydantic import Field, ValidationError

from jingwei.core.actions import ActionProtocol, Mistake
from jingwei.core.data import Frozen, JsonObject, dumps
from jingwei.core.generation import Constraint, JsonSchema, Message, Request, Text
from jingwei.core.protocol import accounts, wording
from jingwei.core.protocol.messages import with_remark


class Prefix(Frozen):
    """What stays the same from step to step. A Session's journal holds each one once."""

    protocol: ActionProtocol
    system: Message | None
    constraint: Constraint = Field(repr=False)
    max_tokens: int
    reminder: str = ""
    after_a_write: str = ""
    writes: tuple[str, ...] = ()
    """The tools whose results `after_a_write` follows."""
    logprobs: bool = False

    def request(
        self,
        conversation: tuple[Message, ...],
        *,
        after_request: bool,
        after_tools: Collection[str] = (),
        prompt: str | None = None,
        hint: Mistake | None = None,
    ) -> Request:
        """`after_request` says that the model has not yet acted on the user's latest request.

        `after_tools` are those whose results the conversation ends with.
        """
        messages = (self.system, *conversation) if self.system else conversation
        if self.reminder and after_request:
            messages = with_remark(messages, self.reminder)
        if self.after_a_write and not hint and any(name in self.writes for name in after_tools):
            messages = with_remark(messages, self.after_a_write)
        if prompt is not None:
            if messages and messages[-1].role == "tool":
                messages = (*messages, Message(role="assistant", content=accounts.NOTED))
            messages = with_remark(messages, own_prompt(prompt, hint))
        elif hint:
            messages = with_remark(messages, wording.hint(self.protocol, hint))
        return Request(
            messages=messages, constraint=self.constraint, max_tokens=self.max_tokens, logprobs=self.logprobs
        )


def own_prompt(prompt: str, hint: Mistake | None) -> str:
    return f"{prompt}\n\nYour last answer was not usable ({hint.detail}). Answer again." if hint else prompt


def own_prefix(
    protocol: ActionProtocol, instructions: str, output: JsonObject | None, max_tokens: int
) -> Prefix:
    """For a custom agent's own prompt. A server's grammar does not show the model its schema, so we do."""
    if output is not None:
        instructions += f"\n\nAnswer with JSON that fits this schema: {dumps(output)}"
    return Prefix(
        protocol=protocol,
        system=Message(role="system", content=instructions.strip()) if instructions.strip() else None,
        constraint=Text() if output is None else JsonSchema(definition=output),
        max_tokens=max_tokens,
    )


def bad_output(error: ValidationError) -> Mistake:
    """A validator's own message may quote the value, so only its type is passed on."""
    return Mistake(category="bad_output", detail=error.errors()[0]["type"].replace("_", " "))
