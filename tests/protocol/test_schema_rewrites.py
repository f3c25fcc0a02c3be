"""Filling in defaults, and respelling values."""

import copy

import pytest

from jingwei.core.schema import compile_schema

INTEGER, STRING, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def either(*branches):
    return {"anyOf": list(branches)}


CARD = fields("kind", kind={"const": "card"}, fee=INTEGER | {"default": 2})
CASH = fields("kind", kind={"const": "cash"}, change={"default": True})


@pytest.mark.parametrize(
    ("schema", "given", "filled"),
    [
        (fields(a={"default": 1}, b={"default": 2}), {"b": None}, {"a": 1, "b": None}),
        (fields(a=ref("A")) | {"$defs": {"A": {"default": 1}}}, {}, {"a": 1}),
        (fields(a=fields(b={"default": 1})), {}, {}),
        (fields(a=fields(b={"default": 1}) | {"default": {}}), {}, {"a": {"b": 1}}),
        ({"items": ref("A"), "$defs": {"A": CARD}}, [{"kind": "card"}], [{"kind": "card", "fee": 2}]),
        ({"prefixItems": [CARD], "items": CASH}, [{}, {}], [{"fee": 2}, {"change": True}]),
        ({"additionalProperties": {"allOf": [CARD]}}, {"x": {}}, {"x": {"fee": 2}}),
        (either(CARD, either(CASH, NULL)), {"kind": "cash"}, {"kind": "cash", "change": True}),
        (either(fields(a={"default": 1}), fields(b={"default": 2})), {}, {}),
        (fields(next={"$ref": "#", "default": {}}, a={"default": 1}), {}, {"a": 1}),
    ],
)
def test_defaults_are_filled_in_at_every_depth_and_only_once(schema, given, filled):
    compiled, before = compile_schema(schema), copy.deepcopy(given)
    assert compiled.with_defaults(given) == filled
    assert compiled.with_defaults(filled) == filled
    assert given == before


def test_changing_a_filled_value_does_not_change_the_default():
    schema = compile_schema(fields(tags={"default": [["new"]]}))
    schema.with_defaults({})["tags"][0].clear()
    assert schema.with_defaults({}) == {"tags": [["new"]]}


@pytest.mark.parametrize(
    ("schema", "given", "meant"),
    [
        (INTEGER, " -2", -2),
        ({"type": "number"}, "2.5", 2.5),
        ({"type": "boolean"}, "False", False),
        ({"enum": [1, 2]}, "2", 2),
        (either(INTEGER, NULL), "null", None),
        ({"type": "array", "items": INTEGER}, '["1", 2]', [1, 2]),
        (fields(a=either(fields(b=INTEGER), NULL)), {"a": {"b": "1"}}, {"a": {"b": 1}}),
        (either(CARD, CASH), {"kind": "card", "fee": "3"}, {"kind": "card", "fee": 3}),
        (fields(a=INTEGER, b=either(INTEGER, NULL)), {"a": None, "b": None}, {"b": None}),
        (fields(a=INTEGER, b=STRING), {"a": "1", "b": "1"}, {"a": 1, "b": "1"}),
    ],
)
def test_a_value_with_one_meaning_is_respelt(schema, given, meant):
    assert repr(compile_schema(schema).as_meant(given)) == repr(meant)


@pytest.mark.parametrize(
    ("schema", "given"),
    [
        *(
            (INTEGER, text)
            for text in ("", "two", "2 kg", "1,000", "1.000", "007", "2.5", "true", "1e999", "null")
        ),
        ({"type": "boolean"}, "yes"),
        ({"type": "boolean"}, "1"),
        (STRING, 2),
        ({"type": "array"}, "[1, 2"),
        ({"type": "array"}, "tea"),
        (either(INTEGER, STRING | {"maxLength": 1}), "22"),
        (fields("a", a=INTEGER), {"a": None}),
        (fields() | {"additionalProperties": False}, {"unknown": None}),
        (either(fields(a=INTEGER, b=STRING), fields(a=STRING, b=INTEGER)), {"a": "1", "b": "2"}),
    ],
)
def test_a_value_that_would_need_a_guess_stays_invalid(schema, given):
    compiled = compile_schema(schema)
    assert compiled.problem(compiled.as_meant(given))


def test_unions_inside_unions_do_not_take_exponential_time():
    branches = [fields(next=ref("Node"), size=INTEGER | {"default": 0}) | {"title": name} for name in "ab"]
    schema = compile_schema(ref("Node") | {"$defs": {"Node": either(*branches)}})
    given, meant = {"size": "1"}, {"size": 1}
    for _ in range(40):
        given, meant = {"next": given}, {"next": meant}
    assert schema.as_meant(given) == meant
    assert schema.with_defaults(meant) == meant
