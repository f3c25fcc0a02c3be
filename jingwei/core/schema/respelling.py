"""Reading a value that is misspelt but has one possible meaning, such as `"2"` for an integer.

Only the spelling changes. Nothing is added, and what could mean two things is left for validation to refuse.
"""

import re

from jingwei.core.data import Json, JsonObject, digest
from jingwei.core.schema.guide import Guide, unions
from jingwei.core.strict_json import loads

# "1.000" is one in some countries, and a thousand in others.
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.000")


class Respelling:
    """One pass over one value."""

    def __init__(self, guide: Guide) -> None:
        self._guide = guide
        # Without this, unions inside unions take exponential time. An entry holds the value that it is for,
        # so that the value's id is not used again.
        self._done: dict[tuple[int, ...], tuple[Json, Json]] = {}

    def read(self, schemas: list[Json], value: Json) -> Json:
        key = (id(value), *map(id, schemas))
        if key not in self._done:
            self._done[key] = value, self._read(schemas, value)
        return self._done[key][1]

    def _read(self, schemas: list[Json], value: Json) -> Json:
        if not isinstance(value, str | dict | list) or self._guide.fits(schemas, value):
            return value
        if isinstance(value, str):
            return value if self._takes_strings(schemas) else self._decoded(schemas, value)
        nodes = self._guide.unconditional(schemas)
        for node in nodes:
            for branches in unions(node):
                value = self._read_union(branches, value)
        if isinstance(value, list):
            return [self.read(self._guide.of_item(nodes, index), item) for index, item in enumerate(value)]
        return {
            name: self.read(self._guide.of_field(nodes, name), item)
            for name, item in value.items()
            if not (item is None and self._null_means_absent(nodes, name))
        }

    def _decoded(self, schemas: list[Json], text: str) -> Json:
        """What a string holds, when it is the JSON of something other than a string."""
        if text.strip().lower() in ("true", "false"):
            return text.strip().lower() == "true"
        if _MAYBE_THOUSANDS.fullmatch(text.strip()):
            return text
        try:
            value = loads(text)
        except ValueError:
            return text
        if isinstance(value, str) or (value is None and not self._guide.fits(schemas, None)):
            return text
        return self.read(schemas, value)

    def _read_union(self, branches: list[Json], value: Json) -> Json:
        if any(self._guide.fits([branch], value) for branch in branches):
            return value
        readings = [(branch, self.read([branch], value)) for branch in branches]
        meanings = {
            digest(reading): reading for branch, reading in readings if self._guide.fits([branch], reading)
        }
        return meanings.popitem()[1] if len(meanings) == 1 else value

    def _null_means_absent(self, nodes: list[JsonObject], name: str) -> bool:
        declared = any(name in node.get("properties", ()) for node in nodes)
        required = any(name in node.get("required", ()) for node in nodes)
        return declared and not required and not self._guide.fits(self._guide.of_field(nodes, name), None)

    def _takes_strings(self, schemas: list[Json]) -> bool:
        """Whether some string might be valid, in which case a string may have been meant as one."""
        for node in self._guide.unconditional(schemas):
            types = node.get("type", "string")
            options = [node["const"]] if "const" in node else node.get("enum", [""])
            if "string" not in types or not any(isinstance(option, str) for option in options):
                return False
            if not all(
                any(self._takes_strings([branch]) for branch in branches) for branches in unions(node)
            ):
                return False
        return True
