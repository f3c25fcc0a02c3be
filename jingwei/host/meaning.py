"""Arguments as a tool gets them, in one spelling, so that a repeat is known however the model wrote it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

from pydantic import BaseModel, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from jingwei.core.data import Json, digest

_EVERY_DIGIT = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)


def one_spelling(value: object) -> Json:
    """Raises `ValueError` for a value that has no spelling in JSON."""
    match value:
        case Decimal():
            return str(value.normalize(_EVERY_DIGIT))
        case datetime() if value.utcoffset() is not None:
            return value.astimezone(UTC).isoformat()
        case SecretStr() | SecretBytes():
            return one_spelling(value.get_secret_value())
        case BaseModel():
            return one_spelling(dict(value))
        case Mapping():
            return {digest(one_spelling(name)): one_spelling(item) for name, item in value.items()}
        case set() | frozenset():
            return sorted(digest(one_spelling(item)) for item in value)
        case list() | tuple():
            return [one_spelling(item) for item in value]
        case _ if hasattr(value, "__dataclass_fields__"):
            return one_spelling({name: getattr(value, name) for name in value.__dataclass_fields__})
        case _:
            return to_jsonable_python(value, bytes_mode="hex")
