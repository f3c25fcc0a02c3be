"""Fuzz one of our own parsers with atheris (`pip install atheris`). This is not part of CI.

    python benchmarks/fuzz.py json|whole|stream|schema -max_total_time=600

A target fails when it raises anything but its documented error, hangs, or breaks an assertion below.
"""

import json
import sys
from contextlib import suppress

import atheris
import jsonschema

with atheris.instrument_imports(include=["jingwei"]):
    from jingwei.core import strict_json
    from jingwei.core.data import dumps
    from jingwei.core.errors import ConfigError
    from jingwei.core.generation import ModelError, Response
    from jingwei.core.schema import compile_schema, embed, simplify
    from jingwei.models.assembly import Assembly
    from jingwei.models.fragments import Fragments
    from jingwei.models.refusals import is_complaint, refusal

# Random bytes are almost never JSON, so the input picks pieces, and mutation explores their order.
JSON_PIECES = [
    *'{}[]",: \\0-.e1a\0\n',
    "NaN",
    "1e999",
    "null",
    "\\ud83d",
    "\\ude00",
    "中",
    '"a":',
    "[" * 32,
    "]" * 32,
]
TEXTS = [
    "",
    " ",
    "a",
    "b",
    "{",
    "}",
    '{"a":',
    "1}",
    '"',
    "\\",
    "{}",
    "NaN",
    "<think>",
    "</think>",
    "</th",
    "ink>",
]
TEXTS += ["\n", "<", "中", "\0"]
REPLY_KEYS = ["choices", "message", "delta", "content", "reasoning", "reasoning_content", "reasoning_details"]
REPLY_KEYS += [
    "tool_calls",
    "function",
    "id",
    "name",
    "arguments",
    "index",
    "finish_reason",
    "usage",
    "error",
]
REPLY_KEYS += ["prompt_tokens", "extra_content", "refusal", "code", "text"]
TYPES = ["object", "array", "string", "integer", "number", "null", "boolean"]
REFS = [
    "#",
    "#/$defs/a",
    "#/$defs/b",
    "#/properties/a",
    "#/anyOf/0",
    "#/const",
    "#/anyOf/x",
    "#a",
    "other.json",
]
PATTERNS = ["^a", "(a+)+$", "(a|aa)+$", "(", "\\d"]


class Source:
    def __init__(self, data: bytes) -> None:
        self.bytes = iter(data)

    def pick(self, options):
        return options[next(self.bytes, 0) % len(options)]

    def some(self, make, most=3):
        return [make() for _ in range(self.pick(range(most + 1)))]

    def value(self, keys, depth=4):
        kind = self.pick(range(4 if depth else 2))
        if kind == 0:
            return self.pick([None, True, False, 0, 1, -1, 1.0, 2.5, 10**400, "a" * 40 + "!"])
        if kind == 1:
            return self.pick(TEXTS)
        items = self.some(lambda: self.value(keys, depth - 1))
        return items if kind == 2 else {self.pick(keys): item for item in items}

    def mostly(self, good):
        return self.value(REPLY_KEYS) if self.pick(range(24)) == 23 else good

    def text(self):
        return self.mostly("".join(self.some(lambda: self.pick(TEXTS))))

    def call(self):
        function = self.mostly({"name": self.text(), "arguments": self.text()})
        return self.mostly(
            {"index": self.mostly(self.pick([None, 0, 1])), "id": self.text(), "function": function}
        )

    def reply(self, part):
        message = {"content": self.text(), "tool_calls": self.mostly(self.some(self.call))}
        message[self.pick(REPLY_KEYS)] = self.text()
        finish = self.mostly(self.pick([None, "stop", "tool_calls", "length", "odd"]))
        choice = self.mostly({part: self.mostly(message), "finish_reason": finish})
        return self.mostly({"choices": [choice], self.pick(REPLY_KEYS[1:]): self.value(REPLY_KEYS)})

    def schema(self, depth=3):
        if not depth:
            return self.pick([{}, True, False, {"type": "string"}, {"$ref": "#"}])

        def inner():
            return self.schema(depth - 1)

        makers = {
            "type": lambda: self.pick(TYPES),
            "$ref": lambda: self.pick(REFS),
            "pattern": lambda: self.pick(PATTERNS),
            "patternProperties": lambda: {self.pick(PATTERNS): inner()},
            "required": lambda: ["a"],
            "uniqueItems": lambda: True,
            **dict.fromkeys(["items", "not", "additionalProperties", "if", "then", "contains"], inner),
            **dict.fromkeys(["unevaluatedProperties", "propertyNames"], inner),
            **dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [inner(), inner()]),
            **dict.fromkeys(["properties", "$defs"], lambda: {"a": inner(), "b": inner()}),
            **dict.fromkeys(
                ["const", "enum", "maxLength", "minimum", "multipleOf"], lambda: self.value("ab", 1)
            ),
        }
        return {key: makers[key]() for key in self.some(lambda: self.pick(list(makers)))}


def fuzz_json(data: bytes) -> None:
    for text in (
        data.decode(errors="surrogateescape"),
        "".join(JSON_PIECES[b % len(JSON_PIECES)] for b in data),
    ):
        try:
            value = strict_json.loads(text)
        except ValueError:
            continue
        assert value == json.loads(text) == strict_json.loads(dumps(value).encode().decode())


def assemble(replies, part, on_delta=None) -> None:
    assembly = Assembly(on_delta)
    with suppress(ModelError):
        for reply in replies:
            if is_complaint(reply):
                raise refusal(200, reply, "http://server", ["key"])
            assembly.add(reply, part)
        response = assembly.response()
        assert Response.model_validate_json(response.model_dump_json()) == response
        ids = [call.id for call in response.tool_calls]
        assert all(ids) and len(set(ids)) == len(ids)


def fuzz_whole(data: bytes) -> None:
    assemble([Source(data).reply("message")], "message")


def fuzz_stream(data: bytes) -> None:
    source, fragments = Source(data), Fragments()
    assemble(source.some(lambda: source.reply("delta"), most=12), "delta", fragments.add)
    fragments.response().model_dump_json()


def fuzz_schema(data: bytes) -> None:
    source = Source(data)
    schema, value = source.schema(), source.value(["a", "b", "private"])
    try:
        problem = compile_schema(schema).problem(value)
    except ConfigError:
        return
    assert "private" not in (problem or "")
    compile_schema(simplify(schema))
    if problem == "the value is too complex to check":
        assert "multipleOf" in dumps(schema) or "+$" in dumps(schema)
        return
    defs = {"a": {"type": "null"}, "Root": False}
    outer = {"properties": {"x": embed(schema, defs)}, "$defs": defs}
    assert (compile_schema(outer).problem({"x": value}) is None) == (problem is None)
    if "+$" not in dumps(schema) and "multipleOf" not in dumps(schema):  # the reference would hang or raise
        assert jsonschema.Draft202012Validator(schema).is_valid(value) == (problem is None)


if __name__ == "__main__":
    targets = {"json": fuzz_json, "whole": fuzz_whole, "stream": fuzz_stream, "schema": fuzz_schema}
    atheris.Setup(
        [sys.argv[0], "-timeout=20", "-len_control=0", "-max_len=400", *sys.argv[2:]], targets[sys.argv[1]]
    )
    atheris.Fuzz()
