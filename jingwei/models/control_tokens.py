"""Servers tokenize a prompt after templating it, so a message that spells a control token becomes one.

On the way out, a zero-width space goes after the opening bracket of such a token. A model copies that
space, so on the way back one invisible character after any opening bracket is taken out. Where the
text already had one there, it is given a second on the way out, and so comes back as it was.
"""

import re

_INVISIBLE = "\u200b\u200c\u200d\u2060\ufeff"
"""A model that copies the zero-width space may write any of these for it."""
_TAGS = (
    "s|bos|eos|pad|unk|mask|sop|eop|think|tools?|function_calls?|endoftext|end_of_text|"
    "(?:start|end)_(?:of_[a-z]+|function_[a-z]+)|(?:begin|end)Of[A-Za-z]+|"
    "tool_(?:calls?|responses?|result|outputs?)|arg_(?:key|value)|"
    r"(?:unused|extra_id_|SPECIAL_|reserved_)\d+|(?:seed|minimax):[a-z_]+"
)
_BRACKETS = (
    "INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_(?:CALLS|RESULTS|CONTENT)|ARGS|CALL_ID|THINK|IMG|"
    "PREFIX|MIDDLE|SUFFIX|[gs]?MASK|BOS|EOS"
)
_ANGLE = re.compile(
    rf"<(?=[{_INVISIBLE}]|[|｜][^\s<>]|/?(?:{_TAGS})>|/?SYS>>|[a-z_]{{1,32}}\|>|(?:function|parameter)=)",
)
_SQUARE = re.compile(rf"\[(?=[{_INVISIBLE}]|/?(?:{_BRACKETS})\]|\|[a-z]{{1,32}}\|\]|e~\[)")
_ALREADY_SPACED = re.compile(rf"[<\[](?=[{_INVISIBLE}])")

# Each matches a bracket and then either what was surely added, or an escape that may have been.
_ESCAPE = r"(?P<escape>\\{1,2}u200[bB])(?=(?P<rest>[^\\\u200b-\u200d]{1,48}))"
_ADDED = re.compile(rf"(?P<bracket>[<\[])(?:[{_INVISIBLE}]|{_ESCAPE})")
_ADDED_IN_JSON = re.compile(rf"(?P<bracket>[<\[])(?:[{_INVISIBLE}]|\\u(?i:200[bcd]|2060|feff)|{_ESCAPE})")
_UNFINISHED = re.compile(r"[<\[](?:\\(?:u[0-9a-fA-F]{0,3})?)?\Z")


def neutralise(text: str) -> str:
    """Put a zero-width space inside whatever looks like a control token, so that it stays text.

    Safe on serialised JSON too, where these shapes can only occur inside strings.
    """
    if "<" in text:
        text = _ANGLE.sub("<\u200b", text)
    return _SQUARE.sub("[\u200b", text) if "[" in text else text


def keep_spaces(text: str) -> str:
    """For the host's own text, whose control tokens are meant: only guard it against `restore`."""
    return text if text.isascii() else _ALREADY_SPACED.sub("\\g<0>\u200b", text)


def restore(text: str, is_json: bool = False) -> str:
    """Undo `neutralise` in what a model wrote. In JSON, the space may be written as an escape."""
    if text.isascii() and "\\u" not in text:
        return text
    return (_ADDED_IN_JSON if is_json else _ADDED).sub(_without_space, text)


def _without_space(found: re.Match[str]) -> str:
    """An escape in prose, or one that is escaped again, is the model's own unless it splits a token."""
    bracket = found["bracket"]
    if found["escape"] and not neutralise(bracket + found["rest"]).startswith(bracket + "\u200b"):
        return found[0]
    return bracket


class Restorer:
    """`restore` for text that arrives in fragments, which may end between a bracket and its space."""

    def __init__(self, is_json: bool) -> None:
        self._is_json = is_json
        self.held = ""

    def feed(self, fragment: str) -> str:
        text = self.held + fragment
        unfinished = _UNFINISHED.search(text, max(len(text) - 6, 0))
        ready = unfinished.start() if unfinished else len(text)
        self.held = text[ready:]
        return restore(text[:ready], self._is_json)
