from typing import Annotated, Literal

import pytest
from pydantic import BaseModel

from jingwei import ConfigError, tool
from jingwei.core.actions import CallTool
from jingwei.core.schema import compile_schema
from jingwei.core.sources import Seen, sources_in
from jingwei.host.sources import From

Code = Annotated[str, From("find", "code")]
Anything = Annotated[str, From("find")]


class Line(BaseModel):
    book: Code


def seen_by(hint, *results, asked="Emma", returned_by="find"):
    def renew(value): ...

    renew.__annotations__["value"] = hint
    schema = compile_schema(tool(renew).parameters)
    seen = Seen(frozenset(sources_in(schema)))
    for result in results:
        seen.add(returned_by, {"title": asked}, result)
    return seen, schema


def fault(hint, value, *results, **how):
    seen, schema = seen_by(hint, *results, **how)
    mistake = seen.mistake(schema, CallTool(name="renew", arguments={"value": value}))
    return mistake and mistake.detail


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (Code, "B-90", "Austen"),
        (Anything, "Austen", "code"),
        (Annotated[int, From("find")], 1815, 181),
        (Annotated[str, From("find", "year")], "1815", "B-90"),
        (Code | None, None, "B-9"),
        (Code | Literal["all"], "all", "b-90"),
        (list[Code], ["B-90"], ["B-90", "B-91"]),
        (Annotated[list[str], From("find", "code")], ["B-90"], ["B-90", "B-91"]),
        (list[Line], [{"book": "B-90"}], [{"book": "B-91"}]),
        (Annotated[str, From("other"), From("find", "code")], "B-90", "B-91"),
    ],
)
def test_a_source_holds_wherever_the_type_puts_it(hint, good, bad):
    result = {"hits": [{"code": "B-90", "author": "Austen", "year": 1815.0}]}
    assert fault(hint, good, result) is None
    assert "a result of find" in fault(hint, bad, result)


def test_the_correction_names_the_argument_and_the_lookup_but_not_the_value():
    assert fault(Code, "Emma") == "value must come from code in a result of find"


def test_another_tools_result_is_no_source():
    assert fault(Code, "B-90", {"code": "B-90"}, returned_by="other")


def test_a_result_that_repeats_what_it_was_asked_has_not_found_it():
    assert fault(Anything, "Emma", {"title": "Emma", "code": "B-90"}, asked="the book emma")
    assert fault(Anything, "Emma", "There is no book called Emma.")
    assert fault(Code, "B-90", {"code": "B-90"}, asked="B-90") is None  # a named field vouches for it


@pytest.mark.parametrize("text", ["Its code is B-90.", "编号是B-90。", '{"code": "B-90"}', "B-90\r\nB-12"])
def test_in_text_a_value_has_to_stand_whole(text):
    assert fault(Anything, "B-90", text) is None
    assert all(fault(Anything, part, text) for part in ("B-9", "90", "B", ""))


def test_json_that_a_tool_returns_as_text_has_fields():
    assert fault(Code, "B-90", '[{"code": "B-90"}]') is None


def test_a_call_is_premature_only_while_it_needs_a_lookup_that_has_not_been_made():
    def is_premature(*arguments):
        seen, schema = seen_by(*arguments)
        return seen.is_premature(schema)

    assert is_premature(Code)
    assert not any([is_premature(Code, []), is_premature(Code | None), is_premature(list[Code])])


@pytest.mark.parametrize("arguments", [("",), (3,), ("find", ""), ("find", 3)])
def test_a_source_that_names_nothing_is_refused(arguments):
    with pytest.raises(ConfigError, match="From"):
        From(*arguments)
