"""The conversation as messages. Each entry renders alone, so a server can reuse what it has read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from jingwei.core.actions import ActionProtocol
from jingwei.core.data import clip, digest, dumps
from jingwei.core.generation import Message, ToolCall
from jingwei.core.images import Image
from jingwei.core.messages import PREVIEW_BYTES, Call, Entry, Exchange, ImageReference, Said, Speech, Step
from jingwei.core.protocol import accounts, wording
from jingwei.core.protocol.wording import spaced

Detail = Literal["whole", "preview", "reference"]
"""How much of a step's results is shown."""

_SHORTER_THAN_A_REFERENCE = 64


@dataclass(frozen=True)
class Renderer:
    protocol: ActionProtocol
    images: Mapping[str, Image] | None = None
    """By digest. None if the model cannot be shown any."""

    def entry(self, entry: Entry, detail: Detail = "whole") -> tuple[Message, ...]:
        """One message for something said; for a step, the closed group of its calls and their results."""
        if isinstance(entry, Speech):
            return (self._speech(entry),)
        return self._json_step(entry, detail) if self.protocol == "json" else self._native_step(entry, detail)

    def statement(self, text: str) -> Message:
        """Words of the runtime's, in the agent's place."""
        return Message(role="assistant", content=self._agents_words(Said(role="answer", text=text)))

    def _speech(self, speech: Speech) -> Message:
        said = speech.said
        if said.role == "request":
            return self._with_images(said.images, role="user", content=said.text)
        if said.role == "reply":
            link = {"type": "reference_reply_v1", "task_id": said.task_id, "reply_to": said.reply_to}
            return Message(role="user", content=dumps({**link, "answer": said.text}))
        # Provider fields that came with a call to a control tool do not fit the text that it becomes.
        is_as_written = speech.response is not None and not speech.response.tool_calls
        return Message(role="assistant", content=self._agents_words(said), **_origin(speech, is_as_written))

    def _agents_words(self, said: Said) -> str:
        if self.protocol == "native":
            return said.text
        if said.role == "question":
            return spaced({"action": "ask_user", "question": said.text})
        if said.typed:
            return f'{{"action": "final", "output": {said.text}}}'
        return spaced({"action": "final", "text": said.text})

    def _json_step(self, step: Step, detail: Detail) -> tuple[Message, ...]:
        calls = [{"name": call.name, "arguments": call.arguments} for call in step.calls]
        if len(calls) == 1:
            written = spaced({"action": "call_tool", **calls[0]})
        else:
            written = spaced({"action": "call_tools", "calls": calls})
        results = "\n".join(_outcome(call, detail) for call in step.calls)
        images = tuple(image for call in step.calls for image in _images(call, detail))
        return (
            Message(role="assistant", content=written, **_origin(step)),
            self._with_images(images, role="user", content=results),
        )

    def _native_step(self, step: Step, detail: Detail) -> tuple[Message, ...]:
        as_sent = step.response.tool_calls if step.response else ()
        calls, results = [], []
        for index, call in enumerate(step.calls):
            call_id = digest(call.key)[:9]  # Mistral's templates accept only nine letters and digits.
            fields = as_sent[index].provider_fields if index < len(as_sent) else {}
            calls.append(
                ToolCall(id=call_id, name=call.name, arguments=call.arguments, provider_fields=fields)
            )
            content = _outcome(call, detail)
            results.append(
                self._with_images(_images(call, detail), role="tool", content=content, call_id=call_id)
            )
        beside = step.response.text if step.response and as_sent else None
        return Message(role="assistant", content=beside, tool_calls=tuple(calls), **_origin(step)), *results

    def _with_images(self, references: tuple[ImageReference, ...], *, content: str, **fields: Any) -> Message:
        if not references:
            return Message(content=content, **fields)
        if self.images is None:
            return Message(content=f"{content} {accounts.IMAGES_NOT_SHOWN}", **fields)
        images = tuple(self.images[reference.digest] for reference in references)
        return Message(content=content, images=images, **fields)


def with_remark(messages: tuple[Message, ...], remark: str) -> tuple[Message, ...]:
    """Put it last, where it costs a server only its own tokens.

    It joins the last message if that is a user's or a tool's, because some templates refuse a user's
    message after either. A result is one JSON value, so the remark cannot be taken for a part of it.
    """
    if messages and messages[-1].role in ("user", "tool"):
        last = messages[-1]
        return (*messages[:-1], last.model_copy(update={"content": f"{last.content}\n\n{remark}"}))
    return (*messages, Message(role="user", content=remark))


def _origin(entry: Entry, with_fields: bool = True) -> dict[str, Any]:
    response = entry.response
    if response is None or not (response.reasoning or response.provider_fields or response.tool_calls):
        return {}
    fields = response.provider_fields if with_fields else {}
    return {"reasoning": response.reasoning, "provider_fields": fields, "model": entry.model}


def _images(call: Call, detail: Detail) -> tuple[ImageReference, ...]:
    return call.exchange.images if call.exchange and detail != "reference" else ()


def _outcome(call: Call, detail: Detail) -> str:
    if call.exchange:
        outcome = wording.result(call.name, _result(call.exchange, detail))
    else:
        effects = (
            accounts.effect_within(made.name, made.arguments, is_certain=made.end == "returned")
            for made in call.effects_within.values()
        )
        outcome = " ".join((f"Result of {call.name}: {call.account}", *effects))
    return f"{outcome} {accounts.EDITED}" if call.edited else outcome


def _result(exchange: Exchange, detail: Detail) -> str:
    """A result is one JSON value, so nothing in it can pass for the text around it."""
    if detail == "reference" and len(exchange.view) > _SHORTER_THAN_A_REFERENCE:
        return dumps({"reference": exchange.reference})
    if not exchange.whole or (detail == "preview" and exchange.size > PREVIEW_BYTES):
        preview = clip(exchange.view, PREVIEW_BYTES)
        return dumps({"preview": preview, "bytes": exchange.size, "reference": exchange.reference})
    return exchange.view if exchange.is_json else dumps(exchange.view)
