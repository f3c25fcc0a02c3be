"""Turn what a tool returned into the text that is recorded."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterator, Mapping, Set
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from jingwei.core.data import Json, dumps, well_formed

_ADVICE = "Return text, or data that JSON can hold."


def encode_result(value: Any) -> tuple[str, bool]:
    """The text of a result and whether it is JSON. Raises ValueError for what JSON cannot hold."""
    if isinstance(value, str):
        return well_formed(_plain(value)), False
    try:
        return well_formed(dumps(_plain(value))), True
    except RecursionError:
        kind = type(value).__name__
        raise ValueError(
            f"The result, a {kind}, contains itself or is nested too deeply. {_ADVICE}"
        ) from None


def _plain(value: Any) -> Json:
    # pydantic alone would drain a generator, guess that bytes are text, and let NaN through.
    match value:
        case Enum():
            return _plain(value.value)
        case float() if not math.isfinite(value):
            raise ValueError(f"The result holds a float that is NaN or infinite. {_ADVICE}")
        case None | str() | int() | float():
            return value
        case Mapping():
            return {_key(key): _plain(item) for key, item in value.items()}
        case list() | tuple() | Set() | deque():
            return [_plain(item) for item in value]
        case bytes() | bytearray() | Iterator() | type():
            raise _not_json(value)
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    try:  # a model has its own JSON form, with its own rules for bytes and NaN
        converted = (
            value.model_dump(mode="json") if isinstance(value, BaseModel) else to_jsonable_python(value)
        )
    except ValueError:
        raise _not_json(value) from None
    return _plain(converted)


def _key(key: Any) -> Json:
    plain = _plain(key)
    if isinstance(plain, list | dict):
        raise ValueError(f"The result has a {type(key).__name__} as a key. {_ADVICE}")
    return plain


def _not_json(value: Any) -> ValueError:
    return ValueError(
        f"The result holds a value of type {type(value).__name__}, which is not JSON. {_ADVICE}"
    )
