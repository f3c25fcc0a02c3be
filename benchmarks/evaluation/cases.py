"""What a case is, and what one attempt at it leaves behind."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Call = tuple[str, dict[str, Any]]

INSTRUCTIONS = "You are a helpful assistant. Keep your answers short."
MAX_TOKENS = 256
MAX_STEPS = 6
MAX_CORRECTIONS = 2


@dataclass(frozen=True)
class Function:
    name: str
    description: str
    parameters: dict[str, Any]
    body: Callable[..., Any] = lambda **_: "ok"


@dataclass
class Attempt:
    calls: list[Call] = field(default_factory=list)
    """The calls whose body ran."""
    answer: str | None = None
    steps: int = 0
    invalid_steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    ending: str = ""

    def recording(self, function: Function) -> Callable[..., Any]:
        async def run(**arguments: Any) -> Any:
            self.calls.append((function.name, arguments))
            return function.body(**arguments)

        return run


@dataclass(frozen=True)
class Score:
    correct: bool
    wrong_calls: int


@dataclass(frozen=True)
class Case:
    id: str
    group: str
    message: str
    functions: tuple[Function, ...]
    score: Callable[[Attempt], Score]
    one_call: bool = False
    """The attempt ends once a tool has run, since only the first decision is judged."""
