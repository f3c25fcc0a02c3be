"""What a Task may spend, and the arithmetic of what it has spent."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, ValidationError

from jingwei.core.data import MIB, Frozen, explain
from jingwei.core.errors import ConfigError

RESOURCES = (
    "steps",
    "model_requests",
    "tool_calls",
    "corrections",
    "input_tokens",
    "output_tokens",
    "tool_output_bytes",
    "active_seconds",
    "cost",
)

UNCAPPED_COST = 1e9
"""The default limit on cost. Prices have no fixed currency, so by default only tokens bound it."""

Limits = Mapping[str, float]
"""Amounts by resource. A resource that is left out is not restricted by these limits."""

_Count = Annotated[int, Field(ge=0, le=2**53, strict=True)]


class Budget(Frozen):
    """Limits for one Task, across all of its Turns. Zero forbids, and nothing is unlimited."""

    steps: _Count = 128
    model_requests: _Count = 128
    tool_calls: _Count = 128
    corrections: _Count = 32
    input_tokens: _Count = 4_000_000
    output_tokens: _Count = 1_000_000
    tool_output_bytes: _Count = 16 * MIB
    active_seconds: Annotated[float, Field(ge=0, le=365 * 86400, strict=True)] = 600
    cost: Annotated[float, Field(ge=0, le=UNCAPPED_COST, strict=True)] = UNCAPPED_COST
    """In the currency of the model's prices."""
    mode: Literal["soft", "hard"] = "soft"
    """Hard mode runs no inference whose token count is only an estimate."""

    if not TYPE_CHECKING:  # Type checkers keep the signature that the fields give.

        def __init__(self, **limits):
            try:
                super().__init__(**limits)
            except ValidationError as error:
                raise ConfigError(f"The budget is not valid: {explain(error)}.") from None

    def stated(self) -> dict[str, float]:
        """Only the limits that were written out, for a budget that tightens or raises another."""
        return {name: getattr(self, name) for name in RESOURCES if name in self.model_fields_set}


class Usage(Frozen):
    """An amount of each resource: a Task's totals, one charge, a ceiling, or what remains under it."""

    steps: int = 0
    model_requests: int = 0
    tool_calls: int = 0
    corrections: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    tool_output_bytes: int = 0
    active_seconds: float = 0
    cost: float = 0
    cached_tokens: int = 0
    """The part of `input_tokens` that servers reported as read from their cache."""
    reasoning_tokens: int = 0
    """The part of `output_tokens` that servers reported as reasoning."""
    unknown_usage: int = 0
    """Model requests that reported no usage, and were charged their whole reservation."""

    @classmethod
    def of(cls, amounts: Limits | Budget) -> "Usage":
        given = vars(amounts) if isinstance(amounts, Budget) else amounts
        return cls.model_validate({name: given[name] for name in RESOURCES if name in given})

    def __add__(self, other: "Usage") -> "Usage":
        theirs = vars(other)
        return Usage(**{name: amount + theirs[name] for name, amount in vars(self).items()})

    def __sub__(self, other: "Usage") -> "Usage":
        theirs = vars(other)
        return Usage(**{name: amount - theirs[name] for name, amount in vars(self).items()})

    def at_time(self, active_seconds: float) -> "Usage":
        return self.model_copy(update={"active_seconds": active_seconds})

    def capped(self, limits: Limits, *, above: "Usage | None" = None) -> "Usage":
        """This ceiling, lowered to allow no more than `limits` on top of `above`."""
        if not limits:
            return self
        other = Usage.of(limits) + (above or NOTHING)
        return self.model_copy(update={name: min(vars(self)[name], vars(other)[name]) for name in limits})


NOTHING = Usage()
MODEL_CALL = Usage(steps=1, model_requests=1)
TOOL_CALL = Usage(tool_calls=1)
CORRECTION = Usage(corrections=1)


def shortfall(ceiling: Usage, spent: Usage, active_seconds: float, need: Usage = NOTHING) -> str | None:
    """The first resource of which too little is left for `need`. All work needs some time."""
    allowed, used, wanted = vars(ceiling), vars(spent), vars(need)
    for name in RESOURCES:
        if used[name] + wanted[name] > allowed[name]:
            return name
    return "active_seconds" if active_seconds >= ceiling.active_seconds else None
