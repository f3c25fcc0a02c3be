"""What a model wrote, made ready for its readers in the same way whichever API carried it."""

import re
from typing import Literal

from jingwei.core import strict_json
from jingwei.core.data import JsonObject
from jingwei.core.generation import Delta, IncompleteCall, ToolCall
from jingwei.models import thinking
from jingwei.models.control_tokens import Restorer, restore
from jingwei.models.provider import OnDelta

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def read_text(text: str, reasoning: str, is_json: bool) -> tuple[str | None, str | None]:
    """The answer and the reasoning, which some models write at the start of the text."""
    if not reasoning or text.lstrip().startswith("<think>"):
        inline, text = thinking.split(text)
        reasoning += inline
    return restore(text, is_json) or None, restore(reasoning) or None


def read_call(
    call_id: str, name: str, arguments: str, fields: JsonObject, ended: bool
) -> ToolCall | IncompleteCall:
    """`ended` says that the response ended as the model meant it to. Nothing is repaired."""
    arguments = restore(arguments, is_json=True)
    try:
        value = strict_json.loads("{}" if ended and arguments.strip() in ("", "null") else arguments)
    except ValueError:
        value = None
    if isinstance(value, dict):
        return ToolCall(id=call_id, name=name, arguments=value, provider_fields=fields)
    return IncompleteCall(id=call_id, name=name, arguments=arguments, cut=not ended or _is_cut(arguments))


def _is_cut(arguments: str) -> bool:
    bare = _STRING.sub("", arguments)
    return bare.count("{") + bare.count("[") > bare.count("}") + bare.count("]")


class Deltas:
    """Does for the fragments of a stream what the functions above do for the whole."""

    def __init__(self, on_delta: OnDelta, is_json: bool) -> None:
        self._on_delta = on_delta
        self._sorter = thinking.Sorter()
        self._prose = {"text": Restorer(is_json), "reasoning": Restorer(False)}
        self._calls: dict[int, tuple[str, Restorer]] = {}

    def text(self, fragment: str) -> None:
        for kind, part in self._sorter.feed(fragment):
            self._emit(kind, self._prose[kind].feed(part))

    def reasoning(self, fragment: str) -> None:
        self._emit("reasoning", self._prose["reasoning"].feed(fragment))

    def call(self, index: int, name: str, fragment: str) -> None:
        restorer = self._calls[index][1] if index in self._calls else Restorer(True)
        self._calls[index] = name, restorer
        self._on_delta(Delta(kind="tool_call", text=restorer.feed(fragment), index=index, name=name))

    def flush(self) -> None:
        """Give out what was held back in case more followed."""
        kind, rest = self._sorter.flush()
        self._emit(kind, self._prose[kind].feed(rest))
        self._emit("reasoning", self._prose["reasoning"].held)
        self._emit("text", self._prose["text"].held)
        for index, (name, restorer) in self._calls.items():
            if restorer.held:
                self._on_delta(Delta(kind="tool_call", text=restorer.held, index=index, name=name))

    def _emit(self, kind: Literal["text", "reasoning"], text: str) -> None:
        if text:
            self._on_delta(Delta(kind=kind, text=text))
