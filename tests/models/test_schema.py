import pytest
from pydantic import BaseModel

from jingwei.core import strict_json
from jingwei.core.errors import ConfigError
from jingwei.core.schema import compile_schema, embed, simplify


class Node(BaseModel):
    cents: int | None
    kids: list["Node"] = []
    tags: dict[str, int] = {}


def tagged(tag, **fields):
    return {"type": "object", "properties": {"op": {"const": tag}, **fields}, "required": ["op"]}


@pytest.mark.parametrize(
    "text",
    ["", "{", "1 2", "NaN", "-Infinity", "1e999", '{"a":1,"\\u0061":2}', '"\\ud800"', '{"\ud800":1}', '"\0"'],
    ids=ascii,
)
def test_json_without_one_clear_meaning_is_refused(text):
    with pytest.raises(ValueError, match="JSON"):
        strict_json.loads(text)


def test_json_may_nest_64_deep_and_no_more():
    assert strict_json.loads("[" * 64 + '"\\ud83d\\udc26[["' + "]" * 64)
    for depth in (65, 100_000):
        with pytest.raises(ValueError, match="nested"):
            strict_json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "text"}, "/type"),
        ({"$ref": "other.json"}, "remote"),
        ({"$ref": "#/$defs/gone"}, "points at nothing"),
        ({"anyOf": [{"type": "null"}, {"$ref": "#"}]}, "loop"),
        ({"pattern": "("}, "pattern"),
        ({"const": object()}, "not valid"),
        ([], "not valid"),
    ],
)
def test_a_bad_schema_is_refused_with_its_cause(schema, cause):
    with pytest.raises(ConfigError, match=cause):
        compile_schema(schema)


@pytest.mark.parametrize(
    ("schema", "value", "phrase"),
    [
        (Node.model_json_schema(), {"cents": 1, "kids": [{"cents": None}]}, None),
        (
            Node.model_json_schema(),
            {"cents": 1, "kids": [{"cents": "x"}]},
            "kids[].cents must be integer or null",
        ),
        (Node.model_json_schema(), {"cents": 1, "tags": {"private": "x"}}, "tags.* must be integer"),
        (Node.model_json_schema(), {}, "the value must have the field cents"),
        (
            tagged("a") | {"additionalProperties": False},
            {"op": "a", "x": 1},
            "the value may only have the fields: op",
        ),
        (
            {"oneOf": [tagged("a"), tagged("b", n={"minimum": 1})]},
            {"op": "b", "n": 0},
            "n must satisfy minimum 1",
        ),
        ({"oneOf": [tagged("a"), tagged("b")]}, {"op": "c"}, 'op must be "a" or "b"'),
        ({"items": [{"type": "null"}]}, [1], "[] must be null"),
        ({"minimum": 1, "exclusiveMinimum": True}, 1, "the value must satisfy exclusiveMinimum 1"),
        ({"uniqueItems": True}, [1, True, [1], {"a": 1}], None),
        ({"uniqueItems": True}, [{"a": 1}, {"a": 1.0}], "the value must satisfy uniqueItems True"),
    ],
)
def test_a_problem_is_told_in_the_schemas_own_words(schema, value, phrase):
    assert compile_schema(schema).problem(value) == phrase


def test_values_that_would_take_for_ever_are_settled():
    tree = {"op": "b"}
    for _ in range(50):
        tree = {"op": "b", "next": tree}
    assert compile_schema({"anyOf": [tagged(op, next={"$ref": "#"}) for op in "ab"]}).problem(tree) is None
    assert compile_schema({"uniqueItems": True}).problem([{"n": n} for n in range(30_000)]) is None
    assert "too complex" in compile_schema({"pattern": "^(a|aa)+$"}).problem("a" * 80 + "!")


def test_embedded_schemas_keep_their_meaning_when_their_names_clash():
    defs = {}
    other = {
        "$defs": {"Node": {"type": "string"}},
        "type": "array",
        "items": {"anyOf": [{"$ref": "#/$defs/Node"}, {"$ref": "#"}]},
    }
    outer = {
        "properties": {"a": embed(Node.model_json_schema(), defs), "b": embed(other, defs)},
        "$defs": defs,
    }
    for schema in map(compile_schema, (outer, simplify(outer))):
        assert schema.problem({"a": {"cents": 1, "kids": [{"cents": 2}]}, "b": ["x", ["y"]]}) is None
        assert schema.problem({"a": {"cents": 1, "kids": ["x"]}}) and schema.problem({"b": [[{"cents": 1}]]})


def test_fields_and_constants_that_look_like_keywords_are_left_alone():
    schema = {"properties": {"pattern": {"const": {"$ref": "x", "pattern": "("}}, "$ref": {"type": "null"}}}
    assert simplify(schema) == embed(schema, {}) == schema


def test_a_simplified_schema_gives_a_grammar_one_shape_to_follow():
    either = [{"required": ["a"]}, {"required": ["b"]}]
    simple = simplify(
        {"properties": {"a": {"description": "any"}, "b": {"allOf": [{"type": "null"}]}}, "anyOf": either}
    )
    assert "anyOf" not in simple and simple["properties"]["b"] == {"type": "null"}
    assert {"string", "object"} < set(simple["properties"]["a"]["type"])
