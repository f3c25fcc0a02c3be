"""Which parts of a schema apply to which parts of a value. Code that rewrites a value follows it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jingwei.core.data import Json, JsonObject
from jingwei.core.schema.tree import DEFS
from jingwei.core.schema.validator import RUN, Run, pattern_matches


class Guide:
    """Serves one pass over one value, and remembers its verdicts for that long."""

    def __init__(self, defs: JsonObject, validator: Any) -> None:
        self._run = Run(defs)
        self._validator = validator

    def fits(self, schemas: Iterable[Json], value: Json) -> bool:
        """Whether `value` is valid under all of `schemas`."""
        faults = (fault for schema in schemas for fault in self._validator.descend(value, schema))
        return self._checked(lambda: next(faults, None) is None)

    def unconditional(self, schemas: Iterable[Json]) -> list[JsonObject]:
        """`schemas`, and all that they bring in through `$ref` and `allOf`, each once."""
        found: dict[int, JsonObject] = {}
        pending = list(schemas)
        for node in pending:
            if isinstance(node, dict) and id(node) not in found:
                found[id(node)] = node
                if "$ref" in node:
                    pending.append(self._run.defs[node["$ref"].removeprefix(DEFS)])
                pending.extend(node.get("allOf", ()))
        return list(found.values())

    def of_field(self, nodes: list[JsonObject], name: str) -> list[Json]:
        """The schemas that `nodes` give to an object's field."""
        schemas: list[Json] = []
        for node in nodes:
            patterns = node.get("patternProperties", {})
            own = [schema for pattern, schema in patterns.items() if self._matches(pattern, name)]
            if name in node.get("properties", ()):
                own.append(node["properties"][name])
            schemas += own or [node.get("additionalProperties", True)]
        return schemas

    def of_item(self, nodes: list[JsonObject], index: int) -> list[Json]:
        """The schemas that `nodes` give to an array's item."""
        return [
            node["prefixItems"][index]
            if index < len(node.get("prefixItems", ()))
            else node.get("items", True)
            for node in nodes
        ]

    def _matches(self, pattern: str, name: str) -> bool:
        return self._checked(lambda: pattern_matches(pattern, name))

    def _checked(self, check: Callable[[], bool]) -> bool:
        token = RUN.set(self._run)
        try:
            return check()
        except Exception:  # as in `Schema.problem`, what is too complex to check is not valid
            return False
        finally:
            RUN.reset(token)


def unions(node: JsonObject) -> Iterator[list[Json]]:
    """The branches of each union in `node`."""
    return (node[keyword] for keyword in ("anyOf", "oneOf") if keyword in node)
