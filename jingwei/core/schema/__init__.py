"""JSON Schema: checked once, applied in bounded time, embedded in other schemas, simplified for servers.

All of it works on a schema's flat form: draft 2020-12, where every `$ref` is `#/$defs/NAME` at the root.
jsonschema is imported on first use, because it is slow to load.
"""

from jingwei.core.schema.compiled import Schema, compile_schema, embed
from jingwei.core.schema.grammar import simplify

__all__ = ["Schema", "compile_schema", "embed", "simplify"]
