"""Servers tokenize a prompt after templating it, so a message that spells a control token becomes one."""

import re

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
    rf"<(?=[|｜][^\s<>]|/?(?:{_TAGS})>|/?SYS>>|[a-z_]{{1,32}}\|>|(?:function|parameter)=)",
)
_SQUARE = re.compile(rf"\[(?=/?(?:{_BRACKETS})\]|\|[a-z]{{1,32}}\|\]|e~\[)")


def neutralise(text: str) -> str:
    """Put a zero-width space inside whatever looks like a control token, so that it stays text.

    Safe on serialised JSON too, where these shapes can only occur inside strings.
    """
    if "<" in text:
        text = _ANGLE.sub("<\u200b", text)
    return _SQUARE.sub("[\u200b", text) if "[" in text else text
