"""The base of every record, and the few operations on JSON and text that all layers share."""

import hashlib
import json
import re
from typing import Any, TypeAlias

from pydantic import BaseModel, ConfigDict, ValidationError

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

KIB = 1024
MIB = 1024 * KIB

_SURROGATE = re.compile("[\ud800-\udfff]")
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)
_SORTED = json.JSONEncoder(sort_keys=True)


class Frozen(BaseModel):
    """An immutable record. Its errors never quote the input, which may be sensitive."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True)


def dumps(value: Json) -> str:
    """Compact JSON that keeps key order and does not escape non-ASCII text."""
    return _COMPACT.encode(value)


def digest(*values: Json) -> str:
    """A fingerprint of JSON values that ignores key order."""
    return hashlib.sha256(_SORTED.encode(values).encode()).hexdigest()[:32]


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def clip(text: str, size: int) -> str:
    """The longest start of `text` that fits in `size` bytes of UTF-8."""
    return text[:size].encode()[:size].decode(errors="ignore")


def explain(error: ValidationError) -> str:
    """The first few faults in a record, without the values."""
    faults = [
        ": ".join(filter(None, (".".join(map(str, fault["loc"]))[:80], fault["msg"])))
        for fault in error.errors(include_input=False)[:3]
    ]
    return well_formed("; ".join(faults).replace("Value error, ", ""))


def describe_error(error: BaseException) -> str:
    return clip(well_formed(f"{type(error).__name__}: {error}".removesuffix(": ")), 500)
