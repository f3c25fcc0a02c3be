"""Walking a schema, and rewriting its references to one flat set of definitions."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from jingwei.core.data import Json, JsonObject
from jingwei.core.errors import ConfigError

DEFS = "#/$defs/"
_ONE = {"not", "if", "then", "else", "items", "contains", "propertyNames", "additionalProperties"}
_ONE |= {"unevaluatedItems", "unevaluatedProperties"}
LIST = {"allOf", "anyOf", "oneOf", "prefixItems"}
_MAP = {"properties", "patternProperties", "dependentSchemas"}
SAME_VALUE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"}
_ADDRESSING = {"$defs", "definitions", "$id", "$schema", "$anchor", "$dynamicAnchor", "$recursiveAnchor"}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


def map_parts(node: JsonObject, change: Callable[[Json], Json]) -> JsonObject:
    """A copy of `node` with `change` applied to each schema directly inside it."""
    copy = dict(node)
    for key, value in node.items():
        if key in _ONE:
            copy[key] = change(value)
        elif key in LIST and isinstance(value, list):
            copy[key] = [change(item) for item in value]
        elif key in _MAP and isinstance(value, dict):
            copy[key] = {name: change(item) for name, item in value.items()}
    return copy


def walk(node: Json, through: set[str] = _ONE | LIST | _MAP) -> Iterator[JsonObject]:
    if isinstance(node, dict):
        yield node
        children: list[Json] = []
        map_parts({key: value for key, value in node.items() if key in through}, children.append)
        for child in children:
            yield from walk(child, through)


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


def flatten(schema: Json, defs: JsonObject) -> Json:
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
        return DEFS + names[id(target.contents)]

    def visit(node: Json, resolver: Any, entered: bool = False) -> Json:
        if not isinstance(node, dict):
            return node
        if "$id" in node and not entered:
            resolver = resolver.in_subresource(DRAFT202012.create_resource(node))
        node = map_parts(_modern(node), lambda child: visit(child, resolver))
        refs = [hoist(node.pop(key), resolver) for key in _REFERENCES if key in node]
        if refs[1:]:
            node["allOf"] = [*node.get("allOf", []), *({"$ref": ref} for ref in refs[1:])]
        return {"$ref": refs[0], **node} if refs else node

    root = visit(schema, Registry().resolver_with_root(DRAFT202012.create_resource(schema)), entered=True)
    while pending:
        name, target = pending.pop()
        defs[name] = visit(target.contents, target.resolver, entered=True)
    return root
