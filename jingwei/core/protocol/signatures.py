"""Tools and types in a short notation, which a small model follows better than JSON Schema."""

import json

from jingwei.core.data import Json, JsonObject
from jingwei.core.generation import ToolDefinition
from jingwei.core.schema import Schema, compile_schema

# What the notation does not spell itself is shown as it stands, since a grammar may not enforce it.
_LIMITS = (
    *("format", "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
)


def spaced(value: Json) -> str:
    """JSON with a space after each colon and comma, as models were trained to write it."""
    return json.dumps(value, ensure_ascii=False)


def describe_tool(tool: ToolDefinition) -> str:
    """`- name(a: string, b?: integer): description`, then a line for each field that has more to say."""
    schema = compile_schema(tool.parameters)
    root = schema.root
    parameters = _fields(root) if "properties" in root or _type(root) == "object" else _type(root)
    head = f"- {tool.name}({parameters})" + (f": {tool.description}" if tool.description else "")
    return "\n".join([head, *_details(schema)])


def describe_type(definition: JsonObject) -> str:
    schema = compile_schema(definition)
    summary = [f"  {schema.root['description']}"] if "description" in schema.root else []
    return "\n".join([_type(schema.root), *summary, *_details(schema)])


def _details(schema: Schema) -> list[str]:
    """A named type is written once, so that the text grows with the schema and recursion ends."""
    lines = _notes(schema.root, "")
    for name, body in schema.defs.items():
        about = f": {body['description']}" if isinstance(body, dict) and "description" in body else ""
        lines += [f"  {name} = {_type(body)}{about}", *_notes(body, name)]
    return lines


def _notes(node: Json, path: str) -> list[str]:
    if not isinstance(node, dict):
        return []
    lines = []
    for name, field in node.get("properties", {}).items():
        inner = f"{path}.{name}" if path else name
        if isinstance(field, dict) and "description" in field:
            lines.append(f"  {inner}: {field['description']}")
        lines += _notes(field, inner)
    for key in ("anyOf", "oneOf", "allOf"):
        lines += [line for branch in node.get(key, ()) for line in _notes(branch, path)]
    return lines + _notes(node.get("items"), f"{path}[]")


def _fields(node: JsonObject) -> str:
    required = set(node.get("required", ()))
    return ", ".join(
        f"{name}{'' if name in required else '?'}: {_type(field)}{_default(field)}"
        for name, field in node.get("properties", {}).items()
    )


def _default(field: Json) -> str:
    value = field.get("default") if isinstance(field, dict) else None
    return "" if value is None else f" = {spaced(value)}"


def _type(node: Json) -> str:
    if not isinstance(node, dict):
        return "any" if node else "never"
    if "const" in node or "enum" in node:
        return " | ".join(map(spaced, [node["const"]] if "const" in node else node["enum"]))
    parts = [node["$ref"].rpartition("/")[2]] if "$ref" in node else []
    kinds = node.get("type", "object" if "properties" in node else [])
    if kinds:
        parts.append(" | ".join(_kind(kind, node) for kind in ([kinds] if isinstance(kinds, str) else kinds)))
    parts += [" | ".join(map(_type, node[key])) for key in ("anyOf", "oneOf") if key in node]
    parts += map(_type, node.get("allOf", ()))
    limits = ", ".join(f"{key} {spaced(node[key])}" for key in _LIMITS if key in node)
    return (" & ".join(parts) or "any") + (f" ({limits})" if limits else "")


def _kind(kind: str, node: JsonObject) -> str:
    if kind == "array" and "prefixItems" in node:
        return f"[{', '.join(map(_type, node['prefixItems']))}]"
    if kind == "array" and "items" in node:
        item = _type(node["items"])
        return f"array of ({item})" if " | " in item else f"array of {item}"
    if kind == "object" and node.get("properties"):
        return f"{{{_fields(node)}}}"
    if kind == "object" and isinstance(node.get("additionalProperties"), dict):
        return f"object of {_type(node['additionalProperties'])}"
    return kind
