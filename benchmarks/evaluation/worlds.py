"""Small, model-written sets of tools for the multi-step tasks. Each refuses a name or an ID that it lacks."""

from dataclasses import dataclass
from typing import Any

from .cases import Function, Refusal

_TYPES = {str: "string", int: "integer"}


@dataclass(frozen=True)
class Id:
    """A parameter that takes one field of a lookup's results."""

    lookup: Function
    field: str
    known: tuple[Any, ...]


class Lookup:
    """A read-only tool over a table. By name, it ignores letter case and any words around the name."""

    def __init__(self, name: str, description: str, key: str, rows: dict[Any, Any], by: Id | None = None):
        self.key, self.rows, self.by = key, rows, by
        self.function = _function(name, description, {key: by or str}, self._find, writes=False)

    def __getitem__(self, field: str) -> Id:
        return Id(self.function, field, tuple(row[field] for row in self.rows.values()))

    def _find(self, **arguments: Any) -> Any:
        wanted = arguments[self.key]
        for known, row in self.rows.items():
            if known == wanted or (self.by is None and known.lower() in wanted.lower()):
                return row
        raise Refusal(f"Unknown {self.key}: {wanted!r}.")


def write(name: str, description: str, /, **fields: type | Id) -> Function:
    def body(**arguments: Any) -> dict[str, str]:
        for field, kind in fields.items():
            if isinstance(kind, Id) and arguments[field] not in kind.known:
                raise Refusal(f"Unknown {field}: {arguments[field]!r}.")
        return {"status": "done"}

    return _function(name, description, fields, body, writes=True)


def _function(name: str, description: str, fields: dict[str, type | Id], body: Any, writes: bool) -> Function:
    ids = {field: kind for field, kind in fields.items() if isinstance(kind, Id)}
    types = fields | {field: type(kind.known[0]) for field, kind in ids.items()}
    parameters = {
        "type": "object",
        "properties": {field: {"type": _TYPES[kind]} for field, kind in types.items()},
        "required": list(fields),
        "additionalProperties": False,
    }
    sources = {field: (kind.lookup.name, kind.field) for field, kind in ids.items()}
    return Function(name, description, parameters, body, writes, sources)
