"""The JSON in a reply that holds nothing else. Words around it could change its meaning."""

import json
import re

from jingwei.core.data import Json
from jingwei.core.strict_json import loads

FENCE_OPENING = r"(?:`{3,}|~{3,})[ \t]*(?i:json[c5]?)?"
"""The pattern of what starts a Markdown code block of JSON."""

_OPENING = re.compile(rf"{FENCE_OPENING}\s*")
_CLOSING = re.compile(r"\s*(?:`{3,}|~{3,})")
_SPACE = re.compile(r"[\s\ufeff]*")
_MOST_VALUES = 64
_FINDER = json.JSONDecoder()


def json_values(text: str) -> list[Json]:
    """The whole JSON values that make up `text`, each bare or in a code fence. Else, a ValueError."""
    values: list[Json] = []
    fenced = False
    at = _after_space(text, 0)
    while at < len(text):
        if mark := (_CLOSING if fenced else _OPENING).match(text, at):
            fenced, end = not fenced, mark.end()
        else:
            end = _end_of_value(text, at)
            values.append(loads(text[at:end]))
        if len(values) > _MOST_VALUES:
            raise ValueError("the text holds too many JSON values")
        at = _after_space(text, end)
    if fenced or not values:
        raise ValueError("the text is not whole JSON")
    return values


def json_value(text: str) -> Json:
    """The one JSON value that makes up `text`. Else, a ValueError."""
    first, *others = json_values(text)
    if others:
        raise ValueError("the text holds more than one JSON value")
    return first


def _after_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _end_of_value(text: str, at: int) -> int:
    try:
        return _FINDER.raw_decode(text, at)[1]
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
