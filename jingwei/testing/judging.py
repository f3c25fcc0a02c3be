"""What a case expects, and how the calls that an agent made are judged against it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from jingwei.core.data import JsonObject
from jingwei.core.errors import ConfigError

Verdict = Literal["right", "wrong", "refused", "read"]


@dataclass(frozen=True)
class Expected:
    """A call that has to be made."""

    tool: str
    arguments: Mapping[str, Any] | Callable[[JsonObject], bool] = field(default_factory=dict)
    """The values of those arguments that matter, or a test of them all."""

    def is_met_by(self, call: "MadeCall") -> bool:
        if call.tool != self.tool:
            return False
        if callable(self.arguments):
            return self.arguments(call.arguments)
        wanted = to_jsonable_python(dict(self.arguments))
        return all(name in call.arguments and call.arguments[name] == wanted[name] for name in wanted)


@dataclass(frozen=True)
class Case:
    """A message, and the calls that it should lead to, in any order. Any other write is a wrong one."""

    message: str
    calls: Sequence[Expected] = ()
    mentions: str = ""
    """What the answer has to hold, in any letter case."""
    values: Mapping[str, Any] | None = None
    """As for `client.run`."""

    def __post_init__(self) -> None:
        if not isinstance(self.calls, Sequence) or not all(isinstance(call, Expected) for call in self.calls):
            raise ConfigError(f'Case {self.message!r}: calls must be a list of Expected("tool", {{...}}).')


@dataclass
class MadeCall:
    """A call that reached a tool, or its stub."""

    tool: str
    arguments: JsonObject
    writes: bool
    confidence: float | None = None
    refused: bool = False
    """It raised ToolError, so nothing took effect."""


@dataclass(frozen=True)
class Outcome:
    case: Case
    calls: tuple[MadeCall, ...]
    verdicts: tuple[Verdict, ...]
    """One for each call. `read` is a read that the case did not ask for, which does no harm."""
    missing: tuple[Expected, ...]
    answer: str | None
    ending: str
    """`completed`, the reason for a stop, or what the Turn was left waiting for."""

    @property
    def exact(self) -> bool:
        """Every expected call was made, and no wrong one."""
        return not self.missing and "wrong" not in self.verdicts

    @property
    def finished(self) -> bool:
        """It was exact, and ended with an answer that mentions what it should."""
        return (
            self.exact and self.answer is not None and self.case.mentions.casefold() in self.answer.casefold()
        )


def judge(case: Case, calls: Sequence[MadeCall], answer: str | None, ending: str) -> Outcome:
    taken: dict[int, int] = {}
    """Which expected call each made one stands for."""

    def assign(expected: int, tried: set[int]) -> bool:
        """A loose expectation gives its call up to a stricter one, if another call will do for it."""
        for index, call in enumerate(calls):
            if index not in tried and not call.refused and case.calls[expected].is_met_by(call):
                tried.add(index)
                if index not in taken or assign(taken[index], tried):
                    taken[index] = expected
                    return True
        return False

    missing = [expected for number, expected in enumerate(case.calls) if not assign(number, set())]
    verdicts = [_verdict(call, index in taken) for index, call in enumerate(calls)]
    return Outcome(case, tuple(calls), tuple(verdicts), tuple(missing), answer, ending)


def _verdict(call: MadeCall, is_expected: bool) -> Verdict:
    if call.refused:
        return "refused"
    if is_expected:
        return "right"
    return "wrong" if call.writes else "read"
