"""Tools: what the model may ask for, and the terms on which the host lets it run."""

import asyncio
import copy
import math
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import (
    Any,
    Generic,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    overload,
    runtime_checkable,
)

from jingwei.core.data import MIB, Json, JsonObject, digest
from jingwei.core.errors import ConfigError
from jingwei.core.generation import ToolDefinition
from jingwei.core.plans import Effect
from jingwei.core.schema import compile_schema
from jingwei.core.sources import sources_in, without_sources
from jingwei.host.calling import Uncancellable, innermost, is_async
from jingwei.host.hook_arguments import hook_arguments
from jingwei.host.meaning import one_spelling
from jingwei.host.results import encode_result
from jingwei.host.signatures import Signature, ToolContext, TypedSignature
from jingwei.host.tool_body import run_body
from jingwei.host.unsure import when_unsure

__all__ = ["Effect", "FunctionTool", "Tool", "ToolContext", "Toolset", "encode_result", "tool"]

P = ParamSpec("P")
R = TypeVar("R")

Hook = Callable[..., Any]
"""Called as `hook(arguments, context)` or `hook(arguments)`, sync or async."""

ErrorTypes = type[BaseException] | tuple[type[BaseException], ...]

_YEAR = 365 * 86400
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NAME_RULE = "1 to 64 ASCII letters, digits, '_' or '-'"


class Terms(TypedDict, total=False):
    """The options of `Tool` other than its effect."""

    timeout: float
    approval: bool | Hook
    guards: Sequence[Hook]
    reconcile: Hook | None
    pool: str | None
    groups: Sequence[str]
    max_output: int
    retries: int
    repeat_limit: int | None
    repeatable: bool
    retry_on: ErrorTypes


class Options(Terms, total=False):
    effect: Effect


class Tool:
    """A tool from a JSON Schema and a callable, which gets the arguments as keywords."""

    def __init__(
        self,
        name: str,
        *,
        description: str = "",
        parameters: JsonObject,
        run: Callable[..., Any],
        effect: Effect = "write",
        timeout: float = 60,
        approval: bool | Hook = False,
        guards: Sequence[Hook] = (),
        reconcile: Hook | None = None,
        pool: str | None = None,
        groups: Sequence[str] = (),
        max_output: int = 4 * MIB,
        retries: int = 2,
        repeat_limit: int | None = None,
        repeatable: bool = False,
        retry_on: ErrorTypes = (),
    ) -> None:
        self.name = name
        self.description = description
        self.run = run
        self.effect: Effect = effect
        self.timeout = timeout
        self.approval = approval
        self.guards: tuple[Hook, ...] = _several(guards)
        self.reconcile = reconcile
        self.pool = pool
        self.groups: tuple[str, ...] = _several(groups)
        self.max_output = max_output
        self.retries = retries
        self.repeat_limit = repeat_limit
        self.repeatable = repeatable
        self.retry_on: tuple[type[BaseException], ...] = _several(retry_on)
        self._check_options()
        self.parameters = self._checked_schema(parameters)
        self.schema = compile_schema(self.parameters)
        self.schema_digest = digest(self.parameters)[:8]
        self.schema = compile_schema(self.parameters)
        self.sources = sources_in(self.schema)
        shown = without_sources(self.parameters) if self.sources else self.parameters
        self.definition = ToolDefinition(name=name, description=description, parameters=shown)
        self.interruptible = is_async(run)
        """Whether cancelling the future from `start` stops the body."""
        self._signature = Signature(run, self.parameters)

    def __repr__(self) -> str:
        return f"Tool({self.name!r}, effect={self.effect!r})"

    def problem(self, arguments: JsonObject) -> str | None:
        """Why arguments that fit the schema still do not fit the function's types. It quotes no value."""
        return self._signature.problem(arguments)

    def hook_arguments(self, arguments: JsonObject) -> JsonObject:
        return hook_arguments(self._signature, self.parameters, arguments)

    def meaning(self, arguments: JsonObject) -> Json:
        """The same for arguments that would give the function equal values. None if that cannot be told."""
        try:
            return one_spelling(self._signature.typed(arguments))
        except Exception:  # A validator's fault shows when the tool runs.
            return None

    def start(self, arguments: JsonObject, context: ToolContext) -> asyncio.Future[Any]:
        """Start the body. The future is done only once the body has exited.

        Unless the tool is interruptible, the future refuses to be cancelled. To stop waiting for it,
        use `asyncio.wait` with a timeout.
        """
        body = partial(self._signature.invoke, copy.deepcopy(arguments), context)
        # A write is left to finish after its timeout, so that its late result can settle what happened.
        seconds = None if self.effect == "write" else self.timeout
        running = run_body(body, threaded=not is_async(self.run), limit=self.max_output, seconds=seconds)
        task = asyncio.create_task(running, name=f"tool {self.name}")
        return task if self.interruptible else Uncancellable(task)

    def _check_options(self) -> None:
        rules = {
            "name": (_is_name(self.name), _NAME_RULE),
            "description": (isinstance(self.description, str), "text"),
            "run": (callable(self.run), "a function"),
            "effect": (self.effect in get_args(Effect), "'read_only', 'idempotent' or 'write'"),
            "timeout": (
                is_duration(self.timeout) and self.timeout <= _YEAR,
                "a finite number of seconds above 0, up to a year",
            ),
            "approval": (
                isinstance(self.approval, bool)
                or (callable(self.approval) and self.approval is not when_unsure),
                "a bool, a function, or when_unsure() with its parentheses",
            ),
            "guards": (all(map(callable, self.guards)), "functions"),
            "reconcile": (self.reconcile is None or callable(self.reconcile), "a function"),
            "pool": (self.pool is None or _is_name(self.pool), _NAME_RULE),
            "groups": (all(isinstance(group, str) and group for group in self.groups), "names"),
            "max_output": (_within(self.max_output, 1, math.inf), "a whole number of bytes above 0"),
            "retries": (_within(self.retries, 0, 16), "a whole number from 0 to 16"),
            "repeat_limit": (
                self.repeat_limit is None or _within(self.repeat_limit, 2, 1024),
                "a whole number from 2 to 1024",
            ),
            "repeatable": (isinstance(self.repeatable, bool), "True or False"),
            "retry_on": (all(map(_is_error_type, self.retry_on)), "an exception type, or a tuple of them"),
        }
        for option, (holds, rule) in rules.items():
            if not holds:
                given = getattr(self, option)
                raise ConfigError(f"Tool {self.name!r}: {option} must be {rule}; got {given!r}.")
        if self.retry_on and self.effect == "write":
            raise ConfigError(
                f"Tool {self.name!r}: retry_on would run a write twice. If that is safe, declare its effect "
                "as 'read_only' or 'idempotent'."
            )

    def _checked_schema(self, parameters: JsonObject) -> JsonObject:
        if not isinstance(parameters, dict) or parameters.get("type", "object") != "object":
            raise ConfigError(f'Tool {self.name!r}: parameters must be a JSON Schema with "type": "object".')
        schema = {"type": "object", **copy.deepcopy(parameters)}
        try:
            sources_in(compile_schema(schema))
        except ConfigError as error:
            raise ConfigError(f"Tool {self.name!r}: parameters: {error}") from None
        return schema


class FunctionTool(Tool, Generic[P, R]):
    """A tool made by `@tool`. Calling it calls the function directly, with none of the tool's checks."""

    def __init__(
        self, function: Callable[P, R], name: str | None, description: str | None, options: Options
    ) -> None:
        if not callable(function):
            raise ConfigError(f"tool() takes a function; got {function!r}. To name one, use @tool(name=...).")
        source = innermost(function)
        if name is None:
            name = getattr(source, "__name__", type(source).__name__)
        signature = TypedSignature(name, function)
        if description is None:
            description = signature.description
        super().__init__(name, description=description, parameters=signature.schema, run=function, **options)
        self._signature = signature
        self.__wrapped__ = function
        self.__name__ = name
        self.__doc__ = source.__doc__

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[Options],
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[Options]
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[Options],
) -> FunctionTool[P, R] | Callable[[Callable[P, R]], FunctionTool[P, R]]:
    """Make a tool of a function, from its type hints and docstring. The options are those of `Tool`."""

    def decorate(function: Callable[P, R]) -> FunctionTool[P, R]:
        return FunctionTool(function, name, description, options)

    return decorate if function is None else decorate(function)


@runtime_checkable
class Toolset(Protocol):
    """Tools that exist only while something is open. A worker opens each of its toolsets as it starts."""

    pool: str | None

    def open(self) -> AbstractAsyncContextManager[Sequence[Tool]]: ...


def is_duration(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf


def _within(value: Any, low: float, high: float) -> bool:
    return type(value) is int and low <= value <= high


def _is_error_type(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and _NAME.fullmatch(value) is not None


def _several(value: Any) -> tuple[Any, ...]:
    """One item stands for a list of one, so that a group's name is not read as its letters."""
    return tuple(value) if isinstance(value, list | tuple | set | frozenset) else (value,)
