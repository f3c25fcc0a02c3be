"""JSON from a model, read so that it has exactly one meaning and can be stored and sent again."""

import json
import math
import re

from jingwei.core.data import Json, JsonObject

MAX_DEPTH = 64

_TOO_DEEP = f"JSON is nested more than {MAX_DEPTH} deep"
_MAYBE_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")


def loads(text: str) -> Json:
    """Parse `text`, or raise a ValueError that does not quote it.

    Refused: broken JSON, numbers that are not finite, duplicate keys, lone surrogates, deep nesting.
    """
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"JSON is broken at character {error.pos}") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if text.count("[") + text.count("{") > MAX_DEPTH and too_deep(value):
        raise ValueError(_TOO_DEEP)
    if _MAYBE_SURROGATE.search(text):
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise ValueError("JSON holds a lone surrogate") from None
    return value


def too_deep(value: Json) -> bool:
    """Whether arrays and objects nest more than `MAX_DEPTH` deep."""
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            if isinstance(node, dict | list)
            for child in (node.values() if isinstance(node, dict) else node)
        ]
        if not level:
            return False
    return any(isinstance(node, dict | list) for node in level)


def _object(pairs: list[tuple[str, Json]]) -> JsonObject:
    value = dict(pairs)
    if len(value) != len(pairs):
        raise ValueError("JSON has a duplicate key")
    return value


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("JSON holds a number that is not finite")
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
