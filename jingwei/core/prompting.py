"""The parts of a request that surround the conversation."""

from pydantic import Field, ValidationError

from jingwei.core.actions import TEXT_LIMIT, ActionProtocol, Exchange, Final, Mistake, Said
from jingwei.core.data import Frozen, JsonObject, dumps
from jingwei.core.generation import Constraint, JsonSchema, Message, Request, Response, Text
from jingwei.core.protocol import with_remark, wording
from jingwei.core.schema import compile_schema
from jingwei.core.strict_json import loads


class Prefix(Frozen):
    """What stays the same from step to step. A Session's journal holds each one once."""

    protocol: ActionProtocol
    system: Message | None
    constraint: Constraint = Field(repr=False)
    max_tokens: int
    reminder: str = ""

    def request(
        self,
        conversation: tuple[Message, ...],
        last: Said | Exchange | None,
        prompt: str | None,
        hint: Mistake | None,
    ) -> Request:
        """`last` is what the conversation ends with."""
        messages = (self.system, *conversation) if self.system else conversation
        if self.reminder and isinstance(last, Said) and last.role == "request":
            messages = with_remark(messages, self.reminder)
        if prompt is not None:
            advice = f"\n\nYour last answer was not usable ({hint.detail}). Answer again." if hint else ""
            messages = (*messages, Message(role="user", content=prompt + advice))
        elif hint:
            messages = with_remark(messages, wording.hint(self.protocol, hint))
        return Request.model_construct(
            messages=messages, constraint=self.constraint, max_tokens=self.max_tokens
        )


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


def read_own(output: JsonObject | None, response: Response) -> Final | Mistake:
    text = response.text or ""
    if not text.strip():
        return Mistake(category="empty_text", detail="it was empty")
    if len(text.encode()) > TEXT_LIMIT:
        return Mistake(category="bad_format", detail="it was too long")
    if output is None:
        return Final(text=text)
    try:
        value = loads(text)
    except ValueError:
        return Mistake(category="bad_format", detail="it was not JSON")
    if problem := compile_schema(output).problem(value):
        return Mistake(category="bad_output", detail=problem)
    return Final(text=dumps(value), output=value)
