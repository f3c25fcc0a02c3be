"""The deltas of one call: kept for diagnosis, and buffered for a reader who may be slow."""

import asyncio

from jingwei.core.data import well_formed
from jingwei.core.generation import Delta, IncompleteCall, Response
from jingwei.models.checks import CALL_LIMIT, RESPONSE_LIMIT, too_large, too_many_calls

BUFFER_LIMIT = 256


class Fragments:
    """Everything streamed so far, within the limits of a response."""

    def __init__(self) -> None:
        self._size = 0
        self._text: dict[str, list[str]] = {"text": [], "reasoning": []}
        self._calls: dict[int, list[str]] = {}
        self._names: dict[int, str] = {}

    def add(self, delta: Delta) -> None:
        self._size += len(delta.text.encode(errors="replace")) or 1
        if self._size > RESPONSE_LIMIT:
            raise too_large()
        if delta.kind != "tool_call":
            self._text[delta.kind].append(delta.text)
            return
        if delta.index not in self._calls and len(self._calls) == CALL_LIMIT:
            raise too_many_calls()
        self._calls.setdefault(delta.index, []).append(delta.text)
        self._names[delta.index] = delta.name or self._names.get(delta.index, "")

    def response(self) -> Response:
        calls = (
            IncompleteCall(id="", name=self._names[index], arguments=_joined(parts))
            for index, parts in self._calls.items()
        )
        text, reasoning = _joined(self._text["text"]), _joined(self._text["reasoning"])
        return Response(text=text or None, reasoning=reasoning or None, incomplete_calls=tuple(calls))


def _joined(parts: list[str]) -> str:
    return well_formed("".join(parts))


class Buffer:
    """Unread deltas. Once it is full, new ones join the latest of their kind, so no text is lost."""

    def __init__(self) -> None:
        self.changed = asyncio.Event()
        self._groups: list[list[Delta]] = []
        self._latest: dict[tuple[str, int], list[Delta]] = {}

    def put(self, delta: Delta) -> None:
        key = (delta.kind, delta.index if delta.kind == "tool_call" else 0)
        if len(self._groups) < BUFFER_LIMIT or key not in self._latest:
            self._latest[key] = []
            self._groups.append(self._latest[key])
        self._latest[key].append(delta)
        self.changed.set()

    def take(self) -> list[Delta]:
        groups, self._groups, self._latest = self._groups, [], {}
        self.changed.clear()
        return [
            group[-1].model_copy(update={"text": "".join(d.text for d in group)}) if group[1:] else group[0]
            for group in groups
        ]
