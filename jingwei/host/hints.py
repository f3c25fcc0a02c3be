"""Type hints as people write them, made fit for pydantic."""

import builtins
import dataclasses
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated, Any, Generic, NotRequired, Required, get_args, get_origin, get_type_hints

import typing_extensions
from pydantic import Field, GetCoreSchemaHandler

from jingwei.host.calling import innermost


class Scope:
    """The names that a function's hints may use, for hints that are strings or are postponed.

    Make it while the function is being decorated: a type that is local to the enclosing function can be
    found only while that function is running.
    """

    def __init__(self, function: Callable[..., Any], fallbacks: dict[str, Any]) -> None:
        source = inspect.unwrap(innermost(function))
        owner = source if inspect.isclass(source) else type(getattr(source, "__self__", source))
        if not inspect.isroutine(source):  # a class, or an object that can be called
            source = inspect.unwrap(owner.__init__ if source is owner else owner.__call__)
        module = sys.modules.get(owner.__module__)
        self._globals = fallbacks | (getattr(source, "__globals__", None) or getattr(module, "__dict__", {}))
        nested = {
            name: kind
            for base in owner.__mro__[::-1]
            for name, kind in vars(base).items()
            if inspect.isclass(kind)
        }
        self.locals: dict[str, Any] = {
            name: value
            for name, value in (_enclosing_names(source) | nested).items()
            if not self._hides_a_type(name, value)
        }

    def _hides_a_type(self, name: str, value: Any) -> bool:
        """A local variable that happens to be called `date` or `list` is not what a hint means by that."""
        outer = self._globals.get(name, getattr(builtins, name, None))
        return inspect.isclass(outer) and not (inspect.isclass(value) or get_origin(value))

    def resolve(self, annotation: Any) -> Any:
        """Resolve one annotation alone, so that another which exists only for type checkers does no harm."""
        holder = types.SimpleNamespace(__annotations__={"hint": annotation})
        return get_type_hints(holder, self._globals, self.locals, include_extras=True)["hint"]


def _enclosing_names(function: Any) -> dict[str, Any]:
    """The local names of the running functions that `function` was defined in."""
    names: dict[str, Any] = {}
    qualified = getattr(function, "__qualname__", "")
    frame = inspect.currentframe() if "<locals>" in qualified else None
    while frame is not None:
        same_module = frame.f_globals is getattr(function, "__globals__", None)
        if same_module and qualified.startswith(f"{frame.f_code.co_qualname}.<locals>."):
            names = dict(frame.f_locals) | names
        frame = frame.f_back
    return names


def described(hint: Any) -> str:
    """The description in a hint such as `Annotated[int, "In cents"]`, which may be optional. Or nothing."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        notes = [getattr(note, "documentation", note) for note in parts[1:]]  # a `Doc`, or a plain string
        return " ".join(note.strip() for note in notes if isinstance(note, str)) or described(parts[0])
    if origin in (typing.Union, types.UnionType, Required, NotRequired):
        return " ".join(filter(None, map(described, parts)))
    return ""


def accept_typed_dicts(hint: Any, local_names: dict[str, Any] | None = None) -> None:
    """Let pydantic take each `typing.TypedDict` in `hint`, at any depth.

    On Python 3.11 it takes only the `TypedDict` of typing_extensions, and it never reads a field's plain
    description. So each class is given pydantic's own hook, which answers with a twin that has both.
    """
    for record, fields in _records(hint, local_names or {}, set()):
        if typing.is_typeddict(record) and not hasattr(record, "__get_pydantic_core_schema__"):
            record.__get_pydantic_core_schema__ = _hook_for(_twin(record, fields))


def _records(hint: Any, local_names: dict[str, Any], seen: set[type]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each TypedDict, dataclass and named tuple in `hint`, with the hints of its fields."""
    parts = list(get_args(hint))
    kind = get_origin(hint) or hint
    if isinstance(kind, typing_extensions.TypeAliasType):
        parts.append(kind.__value__)
    if isinstance(kind, type) and kind not in seen and _is_record(kind):
        seen.add(kind)
        names = local_names | {kind.__name__: kind}
        fields: dict[str, Any] = {}
        if typing.is_typeddict(kind):
            fields = get_type_hints(kind, localns=names, include_extras=True)
        else:
            with suppress(NameError):  # pydantic may yet find the name, and reports it if not
                fields = get_type_hints(kind, localns=names)
        yield kind, fields
        parts += fields.values()
    for part in parts:
        yield from _records(part, local_names, seen)


def _is_record(kind: type) -> bool:
    return typing_extensions.is_typeddict(kind) or dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


def _twin(original: Any, fields: dict[str, Any]) -> Any:
    annotations: dict[str, Any] = {}
    for name, hint in fields.items():
        # A postponed `Required` or `NotRequired` is missing from the class's own lists of keys.
        if name in original.__optional_keys__ and not _says_if_required(hint):
            hint = NotRequired[hint]
        description = described(hint)
        annotations[name] = Annotated[hint, Field(description=description)] if description else hint
    body = {"__annotations__": annotations, "__module__": original.__module__, "__doc__": original.__doc__}
    parameters = getattr(original, "__parameters__", ())
    bases = (typing_extensions.TypedDict, *([Generic[parameters]] if parameters else []))  # type: ignore[index]
    twin = types.new_class(original.__name__, bases, exec_body=lambda namespace: namespace.update(body))
    if config := getattr(original, "__pydantic_config__", None):
        twin.__pydantic_config__ = config  # type: ignore[attr-defined]
    return twin


def _says_if_required(hint: Any) -> bool:
    while get_origin(hint) in (Annotated, typing_extensions.ReadOnly):
        hint = get_args(hint)[0]
    return get_origin(hint) in (Required, NotRequired)


def _hook_for(twin: Any) -> Any:
    def core_schema(source: Any, handler: GetCoreSchemaHandler) -> Any:
        return handler.generate_schema(twin[get_args(source)] if get_args(source) else twin)

    return staticmethod(core_schema)
