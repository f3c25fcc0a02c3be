"""What a case is, whichever runtime attempts it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

INSTRUCTIONS = "You are a helpful assistant. Keep your answers short."
MAX_TOKENS = 256
MAX_STEPS = 6

Arguments = dict[str, Any]


class Refusal(Exception):
    """A tool turns a call down, and nothing happens."""


@dataclass(frozen=True)
class Function:
    name: str
    description: str
    parameters: dict[str, Any]
    body: Callable[..., Any] = lambda **_: "ok"
    writes: bool = True
    sources: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For a parameter that takes an ID: the lookup that gives it, and the field of its result."""


@dataclass(frozen=True)
class Problem:
    id: str
    group: str
    message: str
    functions: tuple[Function, ...]
    writes: tuple[tuple[str, Callable[[Arguments], bool]], ...]
    """Each expected write: its tool, and the test of its arguments."""
    fact: str = ""
    """What the answer has to mention."""
    one_call: bool = False
    """Only the first call is judged, so the attempt ends with it."""


@dataclass
class Trace:
    """What one attempt did. It is judged only when the tables are made, by the same rule for every side."""

    calls: list[dict[str, Any]] = field(default_factory=list)
    """The calls that reached a tool: `tool`, `arguments`, `refused` and, from Jingwei, `confidence`."""
    answer: str | None = None
    ending: str = ""
