"""The words of an answer or a question, taken out of a response while it streams."""

import json
import re

from jingwei.core.data import well_formed
from jingwei.core.generation import Delta
from jingwei.core.protocol.json_text import FENCE_OPENING
from jingwei.core.protocol.prompt import ASK_USER, Prompt

# The second form is for servers that do not keep the schema's key order: in an action,
# only an answer has `text` at the top level, and only a question has `question`.
_OPENING = re.compile(
    rf"\s*(?:{FENCE_OPENING}\s*)?"
    r'\{\s*(?:"step"\s*:\s*\{\s*)?(?:"action"\s*:\s*"(?:final|ask_user)"\s*,\s*)?"(?:text|question)"\s*:\s*"'
)
_OPENING_LIMIT = 256
# Whole characters of a JSON string. The first half of a surrogate pair waits for what follows it.
_WHOLE = re.compile(
    r"""(?:[^"\\]+|\\["\\/bfnrt]|\\u(?![dD][89abAB])[0-9a-fA-F]{4}"""
    r"""|\\u[dD][89abAB][0-9a-fA-F]{2}(?:\\u[dD][c-fC-F][0-9a-fA-F]{2}|(?=[^\\]|\\[^u]|\\u[0-9a-fA-F]{4})))*+"""
)
_LONGEST_ESCAPE = len(r"\ud83d\ude00")


class AnswerText:
    """Feed it the deltas of one response. What it gives is for display, and proves nothing."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._string = _LeadingString()
        self._asking: int | None = None

    def feed(self, delta: Delta) -> str:
        """The text that `delta` makes visible, which is often none."""
        if delta.kind == "text":
            if self._prompt.protocol == "json":
                return self._string.feed(delta.text)
            return delta.text if self._prompt.output is None else ""
        if delta.kind == "tool_call" and self._prompt.protocol == "native":
            if delta.name == ASK_USER and self._asking is None:
                self._asking = delta.index
            if delta.index == self._asking:
                return self._string.feed(delta.text)
        return ""


class _LeadingString:
    """Decodes the string that follows `_OPENING`. It holds back only an unfinished escape."""

    def __init__(self) -> None:
        self._held = ""
        self._open = False
        self._done = False

    def feed(self, fragment: str) -> str:
        if self._done:
            return ""
        text = self._held + fragment
        if not self._open:
            opening = _OPENING.match(text, 0, _OPENING_LIMIT)
            if opening is None:
                self._held, self._done = text, len(text) >= _OPENING_LIMIT
                return ""
            self._open, text = True, text[opening.end() :]
        whole = _WHOLE.match(text)
        assert whole is not None  # it matches the empty string
        self._held = text[whole.end() :]
        self._done = self._held.startswith('"') or len(self._held) >= _LONGEST_ESCAPE
        return well_formed(json.loads(f'"{whole[0]}"', strict=False))
