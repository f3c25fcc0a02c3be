"""Read a Python function as a tool: its JSON Schema, its description, and how to hand it arguments."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache, partial
from inspect import Parameter
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from referencing.jsonschema import DRAFT202012

from jingwei.core.data import JsonObject, dumps
from jingwei.core.errors import ConfigError
from jingwei.core.schema import compile_schema
from jingwei.host.calling import call, innermost, is_async
from jingwei.host.hints import Scope, accept_typed_dicts, described

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class ToolContext:
    """Which call this is. A tool gets it through a parameter of this type, which the model never sees."""

    call_key: str
    """The same for every attempt at one call: use it as an idempotency key."""
    attempt: int
    """Counted from 1."""
    session_id: str
    task_id: str
    turn_id: str
    agent: str
    tool: str
    values: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What the host passed with the Turn."""
    approved_by: str | None = None
    """Who approved this call, if it needed approval and they gave a name."""
    confidence: float | None = None
    """How sure the model was of this call, from 0 to 1, if that was measured."""


async def call_hook(hook: Callable[..., Any], *args: Any) -> Any:
    """Call `hook` with as many of the leading `args` as it takes. A sync hook runs in a thread."""
    style = _calling_style(_ByIdentity(hook))
    return await call(partial(hook, *args[: style.takes]), threaded=style.threaded)


class _CallingStyle(NamedTuple):
    takes: int | None
    """How many positional arguments, or None for any number."""
    threaded: bool


class _ByIdentity:
    """A cache key for any callable. Some, such as a dataclass with `__call__`, cannot be hashed."""

    def __init__(self, hook: Callable[..., Any]) -> None:
        self.hook = hook

    def __hash__(self) -> int:
        return id(self.hook)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.hook is self.hook


@lru_cache(maxsize=1024)
def _calling_style(key: _ByIdentity) -> _CallingStyle:
    kinds = [parameter.kind for parameter in _parameters(key.hook)]
    takes = None if Parameter.VAR_POSITIONAL in kinds else sum(kind in _POSITIONAL for kind in kinds)
    return _CallingStyle(takes, threaded=not is_async(key.hook))


class Signature:
    """How to call a function whose schema the host wrote: the arguments go in as keywords, unchanged."""

    def __init__(self, function: Callable[..., Any], schema: JsonObject | None = None) -> None:
        self.function = function
        self.schema = schema or {}
        self._contexts = _context_parameters(function)

    def problem(self, arguments: JsonObject) -> str | None:
        return None

    def typed(self, arguments: JsonObject) -> dict[str, Any]:
        """The arguments that the model can see, defaults included, as the types that the tool gets."""
        filled: JsonObject = compile_schema(self.schema).with_defaults(arguments)
        return deepcopy(filled)

    def invoke(self, arguments: JsonObject, context: ToolContext) -> Any:
        return self.function(**arguments | dict.fromkeys(self._contexts, context))


class TypedSignature(Signature):
    """The schema and description that a function's type hints and docstring give."""

    def __init__(self, tool: str, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # What a partial fixes is the host's choice, so the model must not be able to override it.
        fixed = function.keywords if isinstance(function, partial) else {}
        self._parameters = [p for p in _parameters(function) if p.name not in fixed]
        visible = [p for p in self._parameters if p.name not in self._contexts]
        scope = _scope(function)
        try:
            self._model, self.schema = _model_and_schema(scope, visible)
        except Exception as error:
            raise _blame(tool, scope, visible, error) from error
        self.has_decimals = _mentions_decimal(self._model.__pydantic_core_schema__)
        self.description, notes = _documentation(function)
        for parameter in visible:
            note = described(scope.resolve(parameter.annotation)) or notes.get(parameter.name)
            if note and parameter.name in self.schema["properties"]:
                self.schema["properties"][parameter.name].setdefault("description", note)

    def problem(self, arguments: JsonObject) -> str | None:
        try:
            self._model.model_validate_json(dumps(arguments))
        except ValidationError as error:
            # A validator's message may quote the value, and a location may hold a key that the model chose.
            first = error.errors()[0]
            known = {name for part in _parts(self.schema) for name in part.get("properties", ())}
            path = ".".join(str(step) for step in first["loc"] if step in known)
            return f"{path or 'the input'} is not valid ({first['type'].replace('_', ' ')})"
        return None

    def typed(self, arguments: JsonObject) -> dict[str, Any]:
        parsed = self._model.model_validate_json(dumps(arguments))
        visible = [p for p in self._parameters if p.name not in self._contexts]
        return {parameter.name: getattr(parsed, _field_name(parameter)) for parameter in visible}

    def invoke(self, arguments: JsonObject, context: ToolContext) -> Any:
        parsed = self._model.model_validate_json(dumps(arguments))
        values: dict[str, Any] = {}
        for parameter in self._parameters:
            key = _field_name(parameter)
            if parameter.name in self._contexts:
                values[parameter.name] = context
            elif key in parsed.model_fields_set or not _has_plain_default(parameter):
                values[parameter.name] = getattr(parsed, key)
            else:  # the function's own object, where pydantic would give a copy
                values[parameter.name] = parameter.default
        leading = [values.pop(p.name) for p in self._parameters if p.kind is Parameter.POSITIONAL_ONLY]
        return self.function(*leading, **values)


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}


def _model_and_schema(scope: Scope, parameters: list[Parameter]) -> tuple[type[BaseModel], JsonObject]:
    fields: dict[str, Any] = {}
    for parameter in parameters:
        if parameter.kind in _VARIADIC:
            raise TypeError("it takes any number of values")
        if parameter.annotation is Parameter.empty:
            raise TypeError("it has no type hint")
        resolved = scope.resolve(parameter.annotation)
        accept_typed_dicts(resolved, scope.locals)
        hint = Annotated[resolved, Field(alias=parameter.name)]  # type: ignore[valid-type]
        default = parameter.default
        fields[_field_name(parameter)] = hint if default is Parameter.empty else (hint, default)
    config = ConfigDict(extra="forbid", hide_input_in_errors=True)
    model = create_model("Arguments", __config__=config, **fields)
    model.model_rebuild(_types_namespace=scope.locals)  # for a local dataclass whose own hints are postponed
    schema = model.model_json_schema(schema_generator=_Generator)
    for part in _parts(schema):
        part.pop("title", None)
        part.pop("discriminator", None)
        if "properties" in part:
            part.setdefault("additionalProperties", False)
    return model, schema


def _blame(tool: str, scope: Scope, parameters: list[Parameter], error: Exception) -> ConfigError:
    """pydantic does not say which field it failed on, so try each alone."""
    subject = "the signature"
    for parameter in parameters:
        try:
            _model_and_schema(scope, [parameter])
        except Exception as own:
            subject, error = f"parameter {parameter.name!r}", own
            break
    if isinstance(error, NameError):
        return ConfigError(
            f"Tool {tool!r}: {subject} has a type hint that names {error.name!r}, which cannot be found. "
            "A hint in quotes, or under `from __future__ import annotations`, is looked up when the tool is "
            "made. Define or import the type before that, in the module and not under TYPE_CHECKING."
        )
    cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
    return ConfigError(
        f"Tool {tool!r}: {subject} has no JSON Schema: {cause}. Give it a type that JSON can hold, "
        "or fix its value with functools.partial. For a method, use tool(instance.method)."
    )


def _field_name(parameter: Parameter) -> str:
    """A parameter may be called `schema` or `_id`, which a pydantic field may not."""
    return f"argument_{parameter.name}"


def _has_plain_default(parameter: Parameter) -> bool:
    return parameter.default is not Parameter.empty and not isinstance(parameter.default, FieldInfo)


def _parts(schema: Any) -> Iterator[JsonObject]:
    if isinstance(schema, dict):
        yield schema
        for part in DRAFT202012.subresources_of(schema):
            yield from _parts(part)


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # some built-ins, such as bool, publish no signature
        return [Parameter("value", Parameter.POSITIONAL_ONLY)]


def _mentions_decimal(core_schema: Any) -> bool:
    if isinstance(core_schema, dict):
        is_decimal = isinstance(kind := core_schema.get("type"), str) and kind == "decimal"
        return is_decimal or any(map(_mentions_decimal, core_schema.values()))
    return isinstance(core_schema, list | tuple) and any(map(_mentions_decimal, core_schema))


def _scope(function: Callable[..., Any]) -> Scope:
    """`ToolContext` is understood even where it was imported only for type checkers."""
    return Scope(function, {"ToolContext": ToolContext})


def _context_parameters(function: Callable[..., Any]) -> list[str]:
    scope = _scope(function)
    return [parameter.name for parameter in _parameters(function) if _is_context(scope, parameter)]


def _is_context(scope: Scope, parameter: Parameter) -> bool:
    try:
        hint = scope.resolve(parameter.annotation)
    except Exception:  # reported later, if a schema is needed for it
        return False
    if get_origin(hint) is Annotated:
        hint = get_args(hint)[0]
    return hint in (ToolContext, ToolContext | None)


def _documentation(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    parsed = docstring_parser.parse(inspect.getdoc(innermost(function)) or "")
    notes = {note.arg_name: " ".join((note.description or "").split()) for note in parsed.params}
    return (parsed.description or "").strip(), notes
