"""Arguments that have to come from another tool's results.

A schema marks such an argument with the keyword `SOURCES`. `Seen` collects what the named tools have
returned in a Session, and says whether a value is among it.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from jingwei.core.actions import CallTool, Mistake
from jingwei.core.data import Frozen, Json, JsonObject, dumps
from jingwei.core.errors import ConfigError
from jingwei.core.schema import Schema
from jingwei.core.schema.tree import walk
from jingwei.core.schema.validator import SOURCES
from jingwei.core.strict_json import loads


class Source(Frozen):
    tool: str
    field: str | None = None
    """A key at any depth of the tool's result. None stands for the whole result."""


def sources_in(schema: Schema) -> set[Source]:
    nodes = (node for top in (schema.root, *schema.defs.values()) for node in walk(top))
    try:
        return {Source(**mark) for node in nodes for mark in node.get(SOURCES, ())}
    except (TypeError, ValueError):
        raise ConfigError(f"{SOURCES} is not valid. Write it with From(...).mark(schema).") from None


def without_sources(schema: Json) -> Json:
    """The schema as a model is shown it. Some services refuse a keyword that they do not know."""
    if isinstance(schema, dict):
        return {key: without_sources(part) for key, part in schema.items() if key != SOURCES}
    return [without_sources(part) for part in schema] if isinstance(schema, list) else schema


@dataclass
class _Result:
    """What one result offers to one source."""

    values: set[str]
    prose: str
    """The result, if it is plain text and so has no values to compare with."""
    asked: list[str]
    """The call's own arguments. A result that only repeats one has not found it."""

    def gives(self, text: str) -> bool:
        if text not in self.values and not _mentions(self.prose, text):
            return False
        return not any(_mentions(argument, text.casefold()) for argument in self.asked)


@dataclass
class Seen:
    sources: frozenset[Source]
    _results: dict[Source, list[_Result]] = field(default_factory=dict)

    def add(self, tool: str, arguments: JsonObject, result: Json) -> None:
        """Note the whole result of a call that succeeded."""
        result = _decoded(result)
        for source in self.sources:
            if source.tool != tool:
                continue
            if source.field is None:
                asked = [text.casefold() for text in _scalars(arguments)]
                offered = _Result(set(_scalars(result)), result if isinstance(result, str) else "", asked)
            else:
                offered = _Result(set(_scalars(list(_under(source.field, result)))), "", [])
            self._results.setdefault(source, []).append(offered)

    def mistake(self, schema: Schema, call: CallTool) -> Mistake | None:
        """The correction for a call that is valid under `schema`, if one of its values has no source."""
        problem = schema.problem(call.arguments, self._has)
        return Mistake(category="unsourced", detail=problem) if problem else None

    def is_premature(self, schema: Schema) -> bool:
        """Whether every call is bound to fail, because a required argument's lookup has not been made."""
        properties = schema.root.get("properties", {})
        required = [properties.get(name) for name in schema.root.get("required", ())]
        return any(
            not any(self._results_of(node[SOURCES]))
            for node in required
            # An empty list or a null needs no source.
            if isinstance(node, dict)
            and SOURCES in node
            and node.get("type") in ("string", "integer", "number")
        )

    def _has(self, marks: list[JsonObject], value: Json) -> bool:
        return all(any(result.gives(text) for result in self._results_of(marks)) for text in _scalars(value))

    def _results_of(self, marks: Iterable[JsonObject]) -> Iterator[_Result]:
        for mark in marks:
            yield from self._results.get(Source(**mark), ())


def _decoded(result: Json) -> Json:
    """Many tools, MCP's above all, return their JSON as text."""
    if isinstance(result, str) and result.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return loads(result)
    return result


def _scalars(value: Json) -> Iterator[str]:
    """Each string, number and boolean in `value`, as text, so that 42, 42.0 and "42" are one value."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _scalars(item)
    elif isinstance(value, str):
        yield value
    elif isinstance(value, float) and value.is_integer():
        yield str(int(value))
    elif value is not None:
        yield dumps(value)


def _under(key: str, value: Json) -> Iterator[Json]:
    if isinstance(value, dict) and key in value:
        yield value[key]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _under(key, item)


def _mentions(prose: str, text: str) -> bool:
    """Whether `text` stands whole in `prose`: "B-90" does in "It is B-90.", but "B-9" and "90" do not."""
    if not text.strip() or text not in prose:
        return False
    whole = rf"(?<!\w)(?<!\w[-.@/]){re.escape(text)}(?![-.@/]?\w)"
    return re.search(whole, prose, re.ASCII) is not None  # ASCII, since Chinese puts no spaces around an ID
