"""The part of a schema that a local server's grammar can take."""

from functools import lru_cache

from jingwei.core.data import Json, JsonObject
from jingwei.core.schema.compiled import Schema, compile_schema
from jingwei.core.schema.tree import DEFS, LIST, map_parts

_GRAMMAR = {"$ref", "type", "const", "enum", "properties", "required", "additionalProperties", "items"}
_GRAMMAR |= LIST | {"title", "description", "default"}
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
        kept = map_parts(_supported(node), loosen)
        if isinstance(node, dict) and isinstance(node.get("additionalProperties"), bool):
            kept["additionalProperties"] = node["additionalProperties"]
        if isinstance(node, dict) and "patternProperties" in node:
            kept["additionalProperties"] = True
        return _one_shape(kept) if grammar else kept

    root, defs = loosen(schema.root), {name: loosen(body) for name, body in schema.defs.items()}
    if "$ref" in root and "properties" not in root:  # servers look for a tool's fields at the root
        root = {**defs[root.pop("$ref").removeprefix(DEFS)], **root}
    return {**root, "$defs": defs} if defs else root


def with_items(schema: JsonObject) -> JsonObject:
    """A simplified schema in which every array says what its items are, as hosted services demand."""
    filled = map_parts(schema, lambda part: with_items(part) if isinstance(part, dict) else part)
    if "$defs" in schema:
        filled["$defs"] = {name: with_items(body) for name, body in schema["$defs"].items()}
    kinds = filled.get("type", ())
    if "items" not in filled and ("prefixItems" in filled or "array" in kinds):
        members = filled.get("prefixItems", [])
        different = [member for index, member in enumerate(members) if member not in members[:index]]
        filled["items"] = {"anyOf": different} if different[1:] else next(iter(different), {})
    return filled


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
