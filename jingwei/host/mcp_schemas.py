"""Mend the slips that MCP servers make in a tool's schema, where it is plain what was meant."""

from collections.abc import Iterator
from copy import deepcopy
from urllib.parse import quote, unquote

from jingwei.core.data import Json, JsonObject, digest
from jingwei.core.errors import ConfigError
from jingwei.core.schema import embed
from jingwei.core.schema.tree import DEFS, walk

_DEFINITIONS = ("$defs", "definitions")
_COMBINATIONS = ("anyOf", "oneOf", "allOf")


def mended(schema: Json) -> JsonObject:
    """A schema of an object. Raises ConfigError for one that cannot be made so."""
    if schema in (None, True, []):
        return {"type": "object"}
    if not isinstance(schema, dict):
        raise ConfigError("its inputSchema is not a JSON Schema.")
    schema = deepcopy(schema)
    places = list(_places(schema, "#"))
    for _, node in places:
        _mend_keywords(node)
    moved = _mend_references(places)
    if isinstance(schema.get("type"), list) and "object" in schema["type"]:
        schema["type"] = "object"
    combined = any(keyword in schema for keyword in _COMBINATIONS)
    if moved or combined:
        defs: JsonObject = {}
        schema = embed(schema, defs)
        schema = _with_fields_at_the_root(schema, defs) | ({"$defs": defs} if defs else {})
    return {"type": "object", **schema}


def _places(node: Json, pointer: str) -> Iterator[tuple[str, JsonObject]]:
    """Each schema in `node`, definitions included, with the `$ref` that would reach it."""
    pointers = dict(_pointers(node, pointer))
    pending = [node]
    for top in pending:
        for part in walk(top):
            yield pointers[id(part)], part
            for keyword in _DEFINITIONS:
                if isinstance(part.get(keyword), dict):
                    pending += part[keyword].values()


def _pointers(value: Json, pointer: str) -> Iterator[tuple[int, str]]:
    if isinstance(value, dict | list):
        yield id(value), pointer
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _pointers(item, f"{pointer}/{quote(str(key).replace('~', '~0').replace('/', '~1'))}")


def _mend_keywords(node: JsonObject) -> None:
    for keyword in [key for key, value in node.items() if value is None and key not in ("default", "const")]:
        del node[keyword]
    if node.get("properties") == []:  # PHP writes an empty object as an array
        node["properties"] = {}
    # The third draft said `"required": true` on the field itself. Parents come first, and read it here.
    if isinstance(node.get("required"), bool):
        del node["required"]
    if isinstance(fields := node.get("properties"), dict):
        for name, field in fields.items():
            if isinstance(field, dict) and field.get("required") is True:
                required = node.setdefault("required", [])
                if isinstance(required, list) and name not in required:
                    required.append(name)


def _mend_references(places: list[tuple[str, JsonObject]]) -> bool:
    """Point each `#/$defs/NAME` that finds nothing at the root to where NAME is. Return whether any moved.

    This happens when a server puts one model's whole schema, `$defs` and all, inside another.
    """
    by_pointer = dict(places)
    definitions: dict[str, list[tuple[str, str]]] = {}
    for pointer in by_pointer:
        owner, keyword, name = ["", "", *pointer.rsplit("/", 2)][-3:]
        if unquote(keyword) in _DEFINITIONS:
            definitions.setdefault(unquote(name), []).append((owner, pointer))
    existing = {unquote(pointer) for pointer in by_pointer}
    moved = False
    for pointer, node in places:
        ref = node.get("$ref")
        if not isinstance(ref, str) or not ref.startswith("#/") or unquote(ref) in existing:
            continue
        candidates = definitions.get(unquote(ref.rpartition("/")[2]), [])
        around = [target for owner, target in candidates if f"{pointer}/".startswith(f"{owner}/")]
        if around:
            node["$ref"], moved = max(around, key=len), True
        elif len({digest(by_pointer[target]) for _, target in candidates}) == 1:
            node["$ref"], moved = candidates[0][1], True
    return moved


def _with_fields_at_the_root(schema: JsonObject, defs: JsonObject) -> JsonObject:
    """Hosted models refuse a whole request if one tool has `anyOf` or its kin at the root of its schema.

    So the root lists the fields of every branch, and the exact rule moves under `then`, where it still holds.
    """
    combinations = {keyword: schema[keyword] for keyword in _COMBINATIONS if keyword in schema}
    if not combinations or "if" in schema:
        return schema
    shapes: dict[str, dict[str, Json]] = {}
    required = list(schema.get("required", ()))
    for keyword, branches in combinations.items():
        branches = [branch for branch in branches if isinstance(branch, dict)]
        branches = [defs[one["$ref"].removeprefix(DEFS)] if "$ref" in one else one for one in branches]
        branches = [branch for branch in branches if isinstance(branch, dict)]
        for branch in branches:
            for name, field in branch.get("properties", {}).items():
                shapes.setdefault(name, {})[digest(field)] = field
            for name in branch.get("required", ()):
                if keyword == "allOf" or all(name in other.get("required", ()) for other in branches):
                    required.append(name)
    fields = {name: _any_of(list(shape.values())) for name, shape in shapes.items()}
    root = {keyword: value for keyword, value in schema.items() if keyword not in combinations}
    root["properties"] = fields | schema.get("properties", {})
    root["required"] = list(dict.fromkeys(required))
    return root | {"if": True, "then": combinations}


def _any_of(schemas: list[Json]) -> Json:
    return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
