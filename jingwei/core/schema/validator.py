"""A validator whose time is bounded, and whose complaints never quote the value.

jsonschema's own versions of the keywords here take exponential or quadratic time on some values.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

from jingwei.core.data import Json, JsonObject, dumps
from jingwei.core.schema.tree import DEFS

SOURCES = "x-jingwei-from"
"""Our own keyword. It lists the tools from whose results a value has to come."""

IsSourced = Callable[[list[JsonObject], Json], bool]


@dataclass
class Run:
    defs: JsonObject
    is_sourced: IsSourced | None = None
    """Without it, sources are not checked."""
    verdicts: dict[tuple[str, int], tuple[Json, Any]] = field(default_factory=dict)
    matches: int = 0


RUN: ContextVar[Run] = ContextVar("jingwei.schema")


@lru_cache(maxsize=1024)
def regex(pattern: str) -> Any:
    import regex

    return regex.compile(pattern)


def pattern_matches(pattern: str, text: str) -> bool:
    run = RUN.get()
    run.matches += 1  # the allowance shrinks, so that many slow matches cannot add up to a hang
    return bool(regex(pattern).search(text, timeout=max(0.5 / run.matches, 0.02), concurrent=False))


def _error(**details: Any) -> Any:
    from jsonschema import ValidationError

    return ValidationError("", **details)


def _ref(validator: Any, ref: str, value: Json, _: JsonObject) -> Iterator[Any]:
    run, key = RUN.get(), (ref, id(value))
    if key not in run.verdicts:  # the entry holds the value, so that its id is not used again
        run.verdicts[key] = value, next(validator.descend(value, run.defs[ref.removeprefix(DEFS)]), None)
    if (error := run.verdicts[key][1]) is not None:
        yield type(error).create_from(error)


def _pattern(_: Any, pattern: str, value: Json, __: JsonObject) -> Iterator[Any]:
    if isinstance(value, str) and not pattern_matches(pattern, value):
        yield _error()


def _pattern_properties(validator: Any, schemas: JsonObject, value: Json, _: JsonObject) -> Iterator[Any]:
    for key in value if isinstance(value, dict) else ():
        for pattern, schema in schemas.items():
            if pattern_matches(pattern, key):
                yield from validator.descend(value[key], schema, path=key)


def _additional(validator: Any, schema: Json, value: Json, node: JsonObject) -> Iterator[Any]:
    known, patterns = node.get("properties", ()), node.get("patternProperties", ())
    for key in value if isinstance(value, dict) else ():
        if key not in known and not any(pattern_matches(pattern, key) for pattern in patterns):
            yield from [_error()] if schema is False else validator.descend(value[key], schema, path=key)


def _unique(_: Any, wanted: bool, value: Json, __: JsonObject) -> Iterator[Any]:
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield _error()


def _sources(_: Any, sources: list[JsonObject], value: Json, __: JsonObject) -> Iterator[Any]:
    is_sourced = RUN.get().is_sourced
    if is_sourced and not is_sourced(sources, value):
        yield _error()


def _hashable(value: Json) -> object:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return ("list", *map(_hashable, value))
    return isinstance(value, bool), value


@cache
def validator_class() -> Any:
    from jsonschema import Draft202012Validator, validators

    keywords = {
        "$ref": _ref,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional,
        "uniqueItems": _unique,
        SOURCES: _sources,
    }
    return validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]


def explain_fault(error: Any) -> tuple[list[str | int], str]:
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
        case keyword if keyword == SOURCES:
            return path, f"must come from {' or '.join(map(_place, wanted))}"
        case None:
            return path, "holds something that is not allowed"
        case keyword:
            return path, f"must satisfy {keyword}" + ("" if isinstance(wanted, dict | list) else f" {wanted}")


def _place(source: JsonObject) -> str:
    result = f"a result of {source['tool']}"
    return f"{source['field']} in {result}" if source.get("field") else result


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
        return explain_fault(meant[0])
    reasons = [explain_fault(error) for error in ruled_out.values()]
    path = max((path for path, _ in reasons), key=len)
    options = dict.fromkeys(phrase.removeprefix("must be ") for where, phrase in reasons if where == path)
    return path, f"must be {' or '.join(options)}"
