"""JSON Schema: checked once, applied in bounded time, embedded in other schemas, simplified for servers.

All of it works on a schema's flat form: draft 2020-12, where every `$ref` is `#/$defs/NAME` at the root.
jsonschema is imported on first use, because it is slow to load.
"""

import graphlib
import json
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

from jingwei.core.data import Json, JsonObject, clip, dumps
from jingwei.core.errors import ConfigError

_DEFS = "#/$defs/"
_ONE = {"not", "if", "then", "else", "items", "contains", "propertyNames", "additionalProperties"}
_ONE |= {"unevaluatedItems", "unevaluatedProperties"}
_LIST = {"allOf", "anyOf", "oneOf", "prefixItems"}
_MAP = {"properties", "patternProperties", "dependentSchemas"}
_SAME_VALUE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"}
_ADDRESSING = {"$defs", "definitions", "$id", "$schema", "$anchor", "$dynamicAnchor", "$recursiveAnchor"}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


def _map(node: JsonObject, change: Callable[[Json], Json]) -> JsonObject:
    """A copy of `node` with `change` applied to each schema directly inside it."""
    copy = dict(node)
    for key, value in node.items():
        if key in _ONE:
            copy[key] = change(value)
        elif key in _LIST and isinstance(value, list):
            copy[key] = [change(item) for item in value]
        elif key in _MAP and isinstance(value, dict):
            copy[key] = {name: change(item) for name, item in value.items()}
    return copy


def _nodes(node: Json, through: set[str] = _ONE | _LIST | _MAP) -> Iterator[JsonObject]:
    if isinstance(node, dict):
        yield node
        children: list[Json] = []
        _map({key: value for key, value in node.items() if key in through}, children.append)
        for child in children:
            yield from _nodes(child, through)


def _modern(node: JsonObject) -> JsonObject:
    """Respell the keywords of drafts 4 to 2019-09 that 2020-12 reads differently or ignores."""
    node = {key: value for key, value in node.items() if key not in _ADDRESSING}
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)
    for name, need in node.pop("dependencies", {}).items():
        key = "dependentRequired" if isinstance(need, list) else "dependentSchemas"
        node[key] = {**node.get(key, {}), name: need}
    return node


def _flatten(schema: Json, defs: JsonObject) -> Json:
    """The flat form of `schema`. What it refers to is added to `defs`, under names not yet in use."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    names: dict[int, str] = {}
    pending: list[tuple[str, Any]] = []

    def hoist(ref: str, resolver: Any) -> str:
        try:
            target = resolver.lookup(ref)
        except Unresolvable:
            cause = "points at nothing" if ref.startswith("#") else "is remote, and nothing is ever fetched"
            raise ConfigError(f"The schema's $ref {ref!r} {cause}. Define it under $defs.") from None
        if id(target.contents) not in names:
            name = stem = re.sub(r"[^A-Za-z0-9]", "", ref.rpartition("/")[2]) or "Root"
            number = len(defs)
            while name in defs:
                name, number = f"{stem}{number}", number + 1
            names[id(target.contents)], defs[name] = name, {}
            pending.append((name, target))
        return _DEFS + names[id(target.contents)]

    def visit(node: Json, resolver: Any, entered: bool = False) -> Json:
        if not isinstance(node, dict):
            return node
        if "$id" in node and not entered:
            resolver = resolver.in_subresource(DRAFT202012.create_resource(node))
        node = _map(_modern(node), lambda child: visit(child, resolver))
        refs = [hoist(node.pop(key), resolver) for key in _REFERENCES if key in node]
        if refs[1:]:
            node["allOf"] = [*node.get("allOf", []), *({"$ref": ref} for ref in refs[1:])]
        return {"$ref": refs[0], **node} if refs else node

    root = visit(schema, Registry().resolver_with_root(DRAFT202012.create_resource(schema)), entered=True)
    while pending:
        name, target = pending.pop()
        defs[name] = visit(target.contents, target.resolver, entered=True)
    return root


class Schema:
    """A schema that is known to be valid. Make one with `compile_schema`."""

    def __init__(self, schema: Json) -> None:
        self.defs: JsonObject = {}
        root = _flatten(schema, self.defs)
        self.root: JsonObject = root if isinstance(root, dict) else {"allOf": [root]}
        whole = {**self.root, "$defs": self.defs}
        _check_keywords(whole)
        _check_loops(self.defs)
        nodes = [node for top in (self.root, *self.defs.values()) for node in _nodes(top)]
        _check_patterns(nodes)
        self._fields = {name for node in nodes for name in node.get("properties", ())}
        self._validator = _validator_class()(whole)

    def problem(self, value: Json) -> str | None:
        """None if `value` is valid, else a short phrase in the schema's own words, never the value's."""
        token = _RUN.set(_Run(self.defs))
        try:
            error = next(self._validator.iter_errors(value), None)
            if error is None:
                return None
            path, phrase = _explain(error)
        except Exception:  # a slow pattern, a huge number, the stack: what is unchecked is not valid
            return "the value is too complex to check"
        finally:
            _RUN.reset(token)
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
    root = _flatten(schema, defs)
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
        _DEFS + name: [node["$ref"] for node in _nodes(body, _SAME_VALUE) if "$ref" in node]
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
            _regex(pattern)
        except Exception as error:
            raise ConfigError(f"The schema's pattern {pattern!r} is not valid: {error}.") from None


# jsonschema's own versions of the keywords below take exponential or quadratic time on some values.


@dataclass
class _Run:
    defs: JsonObject
    verdicts: dict[tuple[str, int], tuple[Json, Any]] = field(default_factory=dict)
    matches: int = 0


_RUN: ContextVar[_Run] = ContextVar("jingwei.schema")


@lru_cache(maxsize=1024)
def _regex(pattern: str) -> Any:
    import regex

    return regex.compile(pattern)


def _matches(pattern: str, text: str) -> bool:
    run = _RUN.get()
    run.matches += 1  # the allowance shrinks, so that many slow matches cannot add up to a hang
    return bool(_regex(pattern).search(text, timeout=max(0.5 / run.matches, 0.02), concurrent=False))


def _error(**details: Any) -> Any:
    from jsonschema import ValidationError

    return ValidationError("", **details)


def _ref(validator: Any, ref: str, value: Json, _: JsonObject) -> Iterator[Any]:
    run, key = _RUN.get(), (ref, id(value))
    if key not in run.verdicts:  # the entry holds the value, so that its id is not used again
        run.verdicts[key] = value, next(validator.descend(value, run.defs[ref.removeprefix(_DEFS)]), None)
    if (error := run.verdicts[key][1]) is not None:
        yield type(error).create_from(error)


def _pattern(_: Any, pattern: str, value: Json, __: JsonObject) -> Iterator[Any]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield _error()


def _pattern_properties(validator: Any, schemas: JsonObject, value: Json, _: JsonObject) -> Iterator[Any]:
    for key in value if isinstance(value, dict) else ():
        for pattern, schema in schemas.items():
            if _matches(pattern, key):
                yield from validator.descend(value[key], schema, path=key)


def _additional(validator: Any, schema: Json, value: Json, node: JsonObject) -> Iterator[Any]:
    known, patterns = node.get("properties", ()), node.get("patternProperties", ())
    for key in value if isinstance(value, dict) else ():
        if key not in known and not any(_matches(pattern, key) for pattern in patterns):
            yield from [_error()] if schema is False else validator.descend(value[key], schema, path=key)


def _unique(_: Any, wanted: bool, value: Json, __: JsonObject) -> Iterator[Any]:
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield _error()


def _hashable(value: Json) -> object:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return ("list", *map(_hashable, value))
    return isinstance(value, bool), value


@cache
def _validator_class() -> Any:
    from jsonschema import Draft202012Validator, validators

    keywords = {
        "$ref": _ref,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional,
        "uniqueItems": _unique,
    }
    return validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]


def _explain(error: Any) -> tuple[list[str | int], str]:
    """Where an error lies, and what the schema wants there."""
    path, wanted = list(error.relative_path), error.validator_value
    match error.validator:
        case "anyOf" | "oneOf" if error.context:
            deeper, phrase = _explain_union(error.context)
            return path + deeper, phrase
        case "required":
            name = next(name for name in wanted if name not in error.instance)
            return path, f"must have the field {name}"
        case "type":
            return path, f"must be {wanted if isinstance(wanted, str) else ' or '.join(wanted)}"
        case "const" | "enum":
            options = wanted if error.validator == "enum" else [wanted]
            return path, f"must be {' or '.join(map(dumps, options))}"
        case "additionalProperties":
            return (
                path,
                f"may only have the fields: {', '.join(error.schema.get('properties', ())) or 'none'}",
            )
        case None:
            return path, "holds something that is not allowed"
        case keyword:
            return path, f"must satisfy {keyword}" + ("" if isinstance(wanted, dict | list) else f" {wanted}")


def _explain_union(errors: list[Any]) -> tuple[list[str | int], str]:
    """Explain the one branch that the value's type or tag selects, or else list the types or tags."""
    first: dict[int, Any] = {}
    ruled_out: dict[int, Any] = {}
    for error in errors:
        branch, depth = error.relative_schema_path[0] if error.relative_schema_path else -1, len(error.path)
        first.setdefault(branch, error)
        if (error.validator == "type" and depth == 0) or (error.validator == "const" and depth <= 1):
            ruled_out.setdefault(branch, error)
    if meant := [error for branch, error in first.items() if branch not in ruled_out]:
        return _explain(meant[0])
    reasons = [_explain(error) for error in ruled_out.values()]
    path = max((path for path, _ in reasons), key=len)
    options = dict.fromkeys(phrase.removeprefix("must be ") for where, phrase in reasons if where == path)
    return path, f"must be {' or '.join(options)}"


_GRAMMAR = {"$ref", "type", "const", "enum", "properties", "required", "additionalProperties", "items"}
_GRAMMAR |= _LIST | {"title", "description", "default"}
_SHAPES = {"$ref", "type", "const", "enum", "properties", "items", "prefixItems", "anyOf", "oneOf"}
_ANY = ["object", "array", "string", "number", "boolean", "null"]
_REPEATS = {"minLength", "maxLength", "minItems", "maxItems"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}


def simplify(schema: Json, *, grammar: bool = True) -> JsonObject:
    """A looser schema that local servers can take. It is cached: do not change it.

    Without `grammar` it stays closer to the original, for a tool's parameters, which a model reads.
    """
    return _simplified(compile_schema(schema), grammar)


@lru_cache(maxsize=1024)
def _simplified(schema: Schema, grammar: bool) -> JsonObject:
    def loosen(node: Json) -> JsonObject:
        kept = _map(_supported(node), loosen)
        if isinstance(node, dict) and isinstance(node.get("additionalProperties"), bool):
            kept["additionalProperties"] = node["additionalProperties"]
        if isinstance(node, dict) and "patternProperties" in node:
            kept["additionalProperties"] = True
        return _one_shape(kept) if grammar else kept

    root, defs = loosen(schema.root), {name: loosen(body) for name, body in schema.defs.items()}
    if "$ref" in root and "properties" not in root:  # servers look for a tool's fields at the root
        root = {**defs[root.pop("$ref").removeprefix(_DEFS)], **root}
    return {**root, "$defs": defs} if defs else root


def _supported(node: Json) -> JsonObject:
    if not isinstance(node, dict):
        return {}
    kept = {key: value for key, value in node.items() if _grammar_takes(key, value)}
    if "prefixItems" in kept:  # a grammar would apply `items` to the prefix too
        kept.pop("items", None)
    return kept


def _one_shape(node: JsonObject) -> JsonObject:
    """A grammar follows one keyword of a schema and ignores the rest, and it needs one to follow."""
    parts = node.pop("allOf", ())
    if len(parts) == 1 and not node.keys() & _SHAPES:
        node = parts[0] | node
    for key in ("anyOf", "oneOf"):
        if "properties" in node or any(branch.get("type") == _ANY for branch in node.get(key, ())):
            node.pop(key, None)
    return node if node.keys() & _SHAPES else node | {"type": _ANY}


def _grammar_takes(key: str, value: Json) -> bool:
    if key in _REPEATS:  # a grammar spells each repetition out, and servers cap its size
        return bool(value <= 64)
    if key in _BOUNDS:
        return isinstance(value, int) and abs(value) < 2**31
    return key in _GRAMMAR or (key == "format" and value in ("date", "time", "date-time", "uuid"))
