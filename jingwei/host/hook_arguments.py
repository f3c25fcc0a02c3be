"""A call's arguments, as guards, approval predicates and reconcile hooks get them."""

import operator
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from jingwei.core.data import Json, JsonObject
from jingwei.core.schema import compile_schema
from jingwei.host.signatures import Signature, TypedSignature


class HookArguments(dict[str, Any]):
    """A private copy of the call's JSON, with defaults filled in."""

    def __init__(self, json: JsonObject, make_typed: Callable[[], dict[str, Any]]) -> None:
        super().__init__(json)
        self._make_typed = make_typed

    @cached_property
    def typed(self) -> dict[str, Any]:
        """The same arguments as the types that the tool gets, such as `date` or a pydantic model."""
        return self._make_typed()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a plain dict."""
        return dict, (dict(self),)


def hook_arguments(signature: Signature, parameters: JsonObject, arguments: JsonObject) -> HookArguments:
    """`parameters` is the tool's schema, and `arguments` is the call as the model gave it."""
    filled = compile_schema(parameters).with_defaults(arguments)
    if not isinstance(signature, TypedSignature):
        return HookArguments(deepcopy(filled), lambda: deepcopy(filled))
    json = deepcopy(filled)
    if signature.has_decimals:
        with suppress(ValidationError):  # a reconcile hook may be asked about a call that older code made
            json = _mark_decimals(json, signature.typed(arguments))
    return HookArguments(json, lambda: signature.typed(arguments))


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[str, Any], bool]:
    def method(text: str, other: Any) -> bool:
        if isinstance(other, int | float | Decimal | DecimalText):
            return compare(Decimal(text), Decimal(str(other)) if isinstance(other, str | float) else other)
        return compare(str(text), other)

    return method


class DecimalText(str):
    """A Decimal that the model spelled as a string. It is that string, but compares with numbers as one.

    A Decimal's schema takes both `1500` and `"1500"`, and a rule such as `amount > 1000` must hold for both.
    """

    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)
    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __hash__ = str.__hash__


def _mark_decimals(json: Json, typed: Any) -> Json:
    """`json`, with a `DecimalText` for each string that stands where `typed` has a Decimal."""
    match json, typed:
        case str(), Decimal():
            return DecimalText(json)
        case list(), list() | tuple() if len(json) == len(typed):
            return [_mark_decimals(item, twin) for item, twin in zip(json, typed, strict=True)]
        case dict(), dict():
            return {name: _mark_decimals(item, typed.get(name)) for name, item in json.items()}
        case dict(), _:
            return {name: _mark_decimals(item, getattr(typed, name, None)) for name, item in json.items()}
    return json
