import enum
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import partial, wraps
from typing import Annotated

import pytest
from pydantic import BaseModel, ConfigDict, Field, field_validator

from jingwei.core.errors import ConfigError
from jingwei.host.signatures import call_hook
from jingwei.host.tools import Tool, ToolContext, tool

CONTEXT = ToolContext("key", 1, "session", "task", "turn", "agent", "tool", {"user": "ada"})


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Line:
    title: str
    size: Size


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    due: date
    lines: list[Line] = []
    stock: dict[str, int] = {}
    code: str = "A"

    @field_validator("code")
    @classmethod
    def starts_with_a(cls, code):
        if not code.startswith("A"):
            raise ValueError(f"{code} is wrong")
        return code


def test_a_schema_is_compact_and_leaves_the_context_out():
    @tool
    def search(
        title: "Annotated[str, Field(description='From the hint.')]",
        context: "ToolContext",
        limit: int = Field(5, ge=1),
    ) -> "OnlyForTypeCheckers":  # noqa: F821
        """查找 a book.

        Args:
            title: From the docstring.
            limit: How many.
        """

    assert (search.name, search.description, search.effect) == ("search", "查找 a book.", "write")
    assert search.definition.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["title"],
        "properties": {
            "title": {"type": "string", "description": "From the hint."},
            "limit": {"type": "integer", "minimum": 1, "default": 5, "description": "How many."},
        },
    }


def test_nested_types_lose_their_titles_but_not_a_field_called_title():
    @tool
    def place(order: Order): ...

    definitions = place.parameters["$defs"]
    assert [name for name, part in definitions.items() if "title" in part] == []
    assert definitions["Line"]["properties"]["title"] == {"type": "string"}
    assert definitions["Line"]["additionalProperties"] is False


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city: The\n        place.",
        "Parameters\n----------\ncity : str\n    The place.",
        ":param city: The place.",
    ],
)
def test_each_docstring_style_describes_parameters(section):
    def weather(city: str): ...

    weather.__doc__ = f"Forecast.\n\n{section}\n"
    made = tool(weather)
    assert made.description == "Forecast."
    assert made.parameters["properties"]["city"]["description"] == "The place."


async def test_arguments_arrive_as_their_annotated_types():
    shared, received = [], []

    @tool
    def place(
        order: Order, /, schema: Size, _id: int = Field(7), *, context: ToolContext, log: list = shared
    ):
        received.extend([order, schema, _id, context])
        log.append("used")

    arguments = {
        "order": {"due": "2030-01-02", "lines": [{"title": "茶", "size": "small"}]},
        "schema": "large",
    }
    await place.start(arguments, CONTEXT)
    assert received == [Order(due=date(2030, 1, 2), lines=[Line("茶", Size.SMALL)]), Size.LARGE, 7, CONTEXT]
    assert shared == ["used"]


@pytest.mark.parametrize(
    ("order", "start"),
    [
        ({"due": "secret"}, "order.due is not valid"),
        ({"due": "2030-01-02", "code": "secret"}, "order.code is not valid"),
        ({"due": "2030-01-02", "stock": {"secret": "secret"}}, "order.stock is not valid"),
    ],
)
def test_a_problem_names_the_field_and_never_the_value(order, start):
    @tool
    def place(order: Order): ...

    problem = place.problem({"order": order})
    assert problem.startswith(start)
    assert "secret" not in problem
    assert place.problem({"order": {"due": "2030-01-02"}}) is None


async def test_methods_partials_and_wrapped_functions_become_tools():
    class Shop:
        async def price(self, connection, item: "Size", tenant: str = "any"):
            """Price an item."""
            return f"{connection} {item} {tenant}"

    made = tool(partial(Shop().price, "db", tenant="ours"))
    assert (made.name, made.description, made.interruptible) == ("price", "Price an item.", True)
    assert list(made.parameters["properties"]) == ["item"]
    assert made.problem({"item": "small", "tenant": "theirs"})
    assert (await made.start({"item": "small"}, CONTEXT)).text == "db Size.SMALL ours"

    async def double(number: int):
        return number * 2

    wrapped = tool(name="twice")(wraps(double)(lambda *args, **kwargs: double(*args, **kwargs)))
    assert int((await wrapped.start({"number": 2}, CONTEXT)).text) == await wrapped(2) == 4


async def test_a_schema_tool_gets_keywords_and_a_context_that_the_model_cannot_forge():
    def run(context: ToolContext, **arguments):
        return context is CONTEXT, arguments

    made = Tool("echo", parameters={"type": "object"}, run=run)
    assert (await made.start({"a-b": 1, "context": "forged"}, CONTEXT)).text == '[true,{"a-b":1}]'


def unhinted(fine: int, culprit): ...
def opaque(fine: int, culprit: socket.socket): ...
def undefined(fine: int, culprit: "Missing"): ...  # noqa: F821
def starred(fine: int, *culprit: int): ...
def double_starred(fine: int, **culprit: int): ...
def callback(fine: int, culprit: Callable[[], int]): ...


@pytest.mark.parametrize("function", [unhinted, opaque, undefined, starred, double_starred, callback])
def test_a_signature_with_no_schema_names_the_tool_and_the_parameter(function):
    with pytest.raises(ConfigError, match=f"Tool '{function.__name__}': parameter 'culprit'"):
        tool(function)


async def test_a_hook_gets_as_many_arguments_as_it_takes_and_a_sync_one_leaves_the_loop_free():
    async def both(arguments, context):
        return arguments, context

    assert await call_hook(both, 1, 2) == (1, 2)
    assert await call_hook(lambda arguments: arguments, 1, 2) == 1
    assert await call_hook(lambda *everything: everything, 1, 2) == (1, 2)
    assert await call_hook(partial(both, 0), 1, 2) == (0, 1)
    assert await call_hook(lambda: threading.get_ident(), 1, 2) != threading.get_ident()


async def test_a_hook_is_inspected_once_even_if_it_cannot_be_hashed(monkeypatch):
    @dataclass
    class Ceiling:
        most: int

        def __call__(self, number):
            return number <= self.most

    hook = Ceiling(5)
    assert await call_hook(hook, 5, CONTEXT)
    monkeypatch.setattr("jingwei.host.signatures._parameters", None)
    assert not await call_hook(hook, 6, CONTEXT)
