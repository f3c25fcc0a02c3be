"""Reasoning that a model writes inline, between think tags, kept apart from its answer."""

from collections.abc import Iterator
from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"


def split(text: str) -> tuple[str, str]:
    """The reasoning and the answer in a whole text."""
    thought, closed, answer = text.partition(_CLOSE)
    start = thought.lstrip()
    if start.startswith(_OPEN):
        return start.removeprefix(_OPEN).strip(), answer.lstrip()
    # Some templates write the opening tag themselves. A tag inside JSON, code or a sentence is only text.
    quoted = start.startswith(("{", "[", '"', "```")) or _OPEN in thought
    mentioned = thought[-1:] in tuple(" `'\"") and answer[:1] in tuple(" `'\".,")
    if closed and not quoted and not mentioned:
        return thought.strip(), answer.lstrip()
    return "", text


class Sorter:
    """Does the same for fragments as they arrive. It cannot foresee a closing tag with no opening one."""

    def __init__(self) -> None:
        self._state: Literal["start", "thinking", "after", "answer"] = "start"
        self.held = ""

    def feed(self, fragment: str) -> Iterator[tuple[Literal["text", "reasoning"], str]]:
        text, self.held = self.held + fragment, ""
        if self._state == "start":
            start = text.lstrip()
            if start.startswith(_OPEN):
                self._state, text = "thinking", start.removeprefix(_OPEN)
            elif _OPEN.startswith(start) and len(text) < 1024:
                self.held = text
                return
            else:
                self._state = "answer"
        if self._state == "thinking":
            thought, closed, text = text.partition(_CLOSE)
            if closed:
                self._state = "after"
            elif (at := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[at:]):
                thought, self.held = thought[:at], thought[at:]
            yield "reasoning", thought
        if self._state == "after" and (text := text.lstrip()):
            self._state = "answer"
        yield "text", text

    def flush(self) -> tuple[Literal["text", "reasoning"], str]:
        return "reasoning" if self._state == "thinking" else "text", self.held
