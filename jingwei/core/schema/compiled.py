"""Checking a schema once, so that values can be validated against it cheaply."""

import graphlib
import json
from functools import lru_cache

from jingwei.core.data import Json, JsonObject, clip, dumps
from jingwei.core.errors import ConfigError
from jingwei.core.schema.defaults import fill_defaults
from jingwei.core.schema.guide import Guide
from jingwei.core.schema.respelling import Respelling
from jingwei.core.schema.tree import DEFS, SAME_VALUE, flatten, walk
from jingwei.core.schema.validator import RUN, IsSourced, Run, explain_fault, regex, validator_class


class Schema:
    """A schema that is known to be valid. Make one with `compile_schema`."""

    def __init__(self, schema: Json) -> None:
        self.defs: JsonObject = {}
        root = flatten(schema, self.defs)
        self.root: JsonObject = root if isinstance(root, dict) else {"allOf": [root]}
        whole = {**self.root, "$defs": self.defs}
        _check_keywords(whole)
        _check_loops(self.defs)
        nodes = [node for top in (self.root, *self.defs.values()) for node in walk(top)]
        _check_patterns(nodes)
        self._fields = {name for node in nodes for name in node.get("properties", ())}
        self._has_defaults = any("default" in node for node in nodes)
        self._validator = validator_class()(whole)

    def with_defaults(self, value: Json) -> Json:
        """A copy of `value` with defaults filled in at every depth. With no defaults, `value` itself."""
        if not self._has_defaults:
            return value
        return fill_defaults(Guide(self.defs, self._validator), [self.root], value)

    def as_meant(self, value: Json) -> Json:
        """`value`, with each misspelling that has one possible meaning put right. It may still be invalid."""
        try:
            return Respelling(Guide(self.defs, self._validator)).read([self.root], value)
        except RecursionError:
            return value

    def problem(self, value: Json, is_sourced: IsSourced | None = None) -> str | None:
        """None if `value` is valid, else a short phrase in the schema's own words, never the value's."""
        token = RUN.set(Run(self.defs, is_sourced))
        try:
            error = next(self._validator.iter_errors(value), None)
            if error is None:
                return None
            path, phrase = explain_fault(error)
        except Exception:  # a slow pattern, a huge number, the stack: what is unchecked is not valid
            return "the value is too complex to check"
        finally:
            RUN.reset(token)
        steps = ("[]" if isinstance(s, int) else f".{s}" if s in self._fields else ".*" for s in path)
        return clip(f"{''.join(steps).removeprefix('.') or 'the value'} {phrase}", 240)


def compile_schema(schema: Json) -> Schema:
    """Check a schema, or raise a ConfigError that says what is wrong with it."""
    try:
        return _compile(dumps(schema))
    except ConfigError:
        raise
    except RecursionError:
        raise ConfigError("The schema is nested too deeply. Flatten it with $defs.") from None
    except (TypeError, ValueError, AttributeError, LookupError) as error:
        raise ConfigError(f"The schema is not valid JSON Schema: {error}.") from None


@lru_cache(maxsize=1024)
def _compile(text: str) -> Schema:
    return Schema(json.loads(text.encode()))


def embed(schema: Json, defs: JsonObject) -> JsonObject:
    """`schema`, fit to sit inside another one whose root `$defs` is `defs`, which this adds to."""
    compile_schema(schema)
    root = flatten(schema, defs)
    return root if isinstance(root, dict) else {"allOf": [root]}


def _check_keywords(whole: JsonObject) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(whole, format_checker=None)  # type: ignore[arg-type]
    except SchemaError as error:
        where = "/".join(map(str, error.absolute_path))
        raise ConfigError(f"The schema is not valid at /{where}: {clip(error.message, 200)}.") from None


def _check_loops(defs: JsonObject) -> None:
    """A cycle of references that never steps into the value would be followed for ever."""
    graph = {
        DEFS + name: [node["$ref"] for node in walk(body, SAME_VALUE) if "$ref" in node]
        for name, body in defs.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        raise ConfigError(f"The schema has a $ref loop: {' -> '.join(error.args[1])}. Break it.") from None


def _check_patterns(nodes: list[JsonObject]) -> None:
    keyed = [pattern for node in nodes for pattern in node.get("patternProperties", ())]
    if keyed and any("unevaluatedProperties" in node for node in nodes):
        raise ConfigError(
            "A schema with both patternProperties and unevaluatedProperties cannot be checked in "
            "bounded time. Use additionalProperties."
        )
    for pattern in keyed + [node["pattern"] for node in nodes if "pattern" in node]:
        try:
            regex(pattern)
        except Exception as error:
            raise ConfigError(f"The schema's pattern {pattern!r} is not valid: {error}.") from None
