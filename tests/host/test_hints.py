from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Annotated, Generic, NotRequired, Required, TypedDict, TypeVar

import pytest
from pydantic import BaseModel, Field
from typing_extensions import Doc

from jingwei.core.errors import ConfigError
from jingwei.core.schema import compile_schema
from jingwei.host.signatures import TypedSignature
from jingwei.host.tools import tool

if TYPE_CHECKING:
    from decimal import Decimal

T = TypeVar("T")


class Line(TypedDict):
    item: Annotated[str, "As on the shelf."]
    due: NotRequired[date]
    parts: NotRequired[list[Line]]


class Filter(TypedDict, total=False):
    shop: Required[str]
    open: bool


class Page(TypedDict, Generic[T]):
    items: list[T]


@dataclass
class Basket:
    lines: list[Line]


def test_a_string_in_annotated_describes_its_parameter():
    @tool
    def tip(
        cents: Annotated[int, "In cents.", Field(ge=1)],
        to: Annotated[str, "A first name."] | None,
        why: Annotated[str, Doc("A reason.")],
        day: Annotated[date, "Not this.", Field(description="When.")],
        words: list[Annotated[str, "One word."]],
    ):
        """Tip.

        Args:
            cents: Not this.
        """

    described = [part.get("description") for part in tip.parameters["properties"].values()]
    assert described == ["In cents.", "A first name.", "A reason.", "When.", None]
    assert tip.parameters["properties"]["cents"]["minimum"] == 1


def test_a_typed_dict_from_typing_works_at_any_depth():
    def order(basket: Basket, page: Page[date], where: Filter | None = None): ...

    signature = TypedSignature("order", order)
    given = {"item": "tea", "parts": [{"item": "tin", "due": "2030-01-02"}]}
    meant = {"item": "tea", "parts": [{"item": "tin", "due": date(2030, 1, 2)}]}
    arguments = {"basket": {"lines": [given]}, "page": {"items": ["2030-01-03"]}, "where": {"shop": "Ely"}}
    assert compile_schema(signature.schema).problem(arguments) is None
    assert signature.typed(arguments) == {
        "basket": Basket([meant]),
        "page": {"items": [date(2030, 1, 3)]},
        "where": {"shop": "Ely"},
    }
    definitions = signature.schema["$defs"]
    assert (definitions["Line"]["required"], definitions["Filter"]["required"]) == (["item"], ["shop"])
    assert definitions["Line"]["properties"]["item"]["description"] == "As on the shelf."


def test_postponed_hints_may_use_the_names_of_the_enclosing_function():
    most = 4

    class Guest(BaseModel):
        name: str

    class Wish(TypedDict):
        guest: Guest

    @dataclass
    class Table:
        wishes: list[Wish]

    def make(date):
        def seat(table: Table, seats: Annotated[int, Field(le=most)], day: date): ...

        return TypedSignature("seat", seat)

    signature = make("a variable, and not the type")
    typed = signature.typed(
        {"table": {"wishes": [{"guest": {"name": "Ada"}}]}, "seats": 4, "day": "2030-01-02"}
    )
    assert typed == {"table": Table([{"guest": Guest(name="Ada")}]), "seats": 4, "day": date(2030, 1, 2)}
    assert signature.schema["properties"]["seats"]["maximum"] == 4


class Hotel:
    class Stay(BaseModel):
        nights: int

    def book(self, stay: Stay): ...

    def __call__(self, stay: Stay, day: date): ...


@pytest.mark.parametrize("function", [Hotel().book, Hotel()])
def test_a_methods_postponed_hints_may_name_a_class_inside_its_own(function):
    assert "Stay" in tool(function).parameters["$defs"]


def test_a_type_that_only_type_checkers_see_is_named_with_the_cause():
    def pay(amount: Decimal): ...

    with pytest.raises(ConfigError, match=r"'amount'.*'Decimal'.*__future__.*TYPE_CHECKING"):
        tool(pay)
