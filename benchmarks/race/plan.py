"""Who races, on what, and where."""

from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.race.model import Order


@dataclass(frozen=True)
class Entrant:
    file: Path
    """It has an async context manager `runner()`, which gives `run_turn(prompt) -> answer`."""
    label: str
    pins: tuple[str, ...] = ()
    """What its own environment holds. Without any, it runs in the project's."""
    on_temporal: bool = True

    @property
    def name(self) -> str:
        return self.file.stem


_HOME = Path(__file__).with_name("entrants")
_TEMPORAL = "temporalio==1.38.0"
_AGENTS_SDK = ("openai-agents==0.22.3", "temporalio-openai-agents==1.1.0", "openai==3.20.0", _TEMPORAL)

OURS = Entrant(_HOME.parents[1] / "entrant.py", "Jingwei")
PYDANTIC_AI = Entrant(
    _HOME / "temporal_pydantic_ai.py",
    "pydantic-ai",
    ("pydantic-ai-slim[openai,temporal]==2.85.0", "openai==3.77.0", _TEMPORAL),
)
AGENTS_SDK = Entrant(_HOME / "temporal_openai_agents.py", "OpenAI Agents SDK", _AGENTS_SDK)
TUNED = Entrant(_HOME / "temporal_openai_agents_tuned.py", "OpenAI Agents SDK, tuned", _AGENTS_SDK)
LANGGRAPH = Entrant(
    _HOME / "sqlite_langgraph.py",
    "LangGraph, in process",
    ("langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0", "langchain-openai==1.8.11", "openai==3.77.0"),
    on_temporal=False,
)
DEFAULT_PEERS = (PYDANTIC_AI, AGENTS_SDK)
ENTRANTS = (OURS, TUNED, LANGGRAPH, *DEFAULT_PEERS)


@dataclass(frozen=True)
class Workload:
    order: Order
    turns: int
    at_once: int = 1

    @property
    def seconds(self) -> float | None:
        """Turns that run one at a time are timed one by one, so a slow entrant may stop after this long."""
        return 3 if self.at_once == 1 else None

    @property
    def warm_up(self) -> Order:
        return self.order.model_copy(update={"steps": min(self.order.steps, 2), "delay": 0})

    def shrunk(self) -> "Workload":
        order = self.order.model_copy(update={"steps": min(self.order.steps, 3)})
        return replace(self, order=order, turns=min(self.turns, 2))


_SEVEN_STEPS = Order(steps=7, size=1000)

WORKLOADS = {
    "answer": Workload(Order(), turns=30),
    "steps": Workload(_SEVEN_STEPS, turns=12),
    "load": Workload(_SEVEN_STEPS, turns=64, at_once=32),
    "long": Workload(Order(steps=100, size=2000), turns=3),
    "slow-model": Workload(Order(steps=3, size=1000, delay=0.5), turns=128, at_once=64),
}


@dataclass(frozen=True)
class Setup:
    """Where a race is run, and who runs what there unless the command line says otherwise."""

    title: str
    workloads: tuple[str, ...]
    entrants: tuple[Entrant, ...] = (OURS, TUNED)
    rounds: int = 1
    tuned: bool = False
    distance: float = 0
    """Seconds for a round trip to Temporal and to the journal, which is then in PostgreSQL."""


SETUPS = {
    "stock": Setup("A stock Temporal server", tuple(WORKLOADS), ENTRANTS, rounds=3),
    "tuned": Setup("A tuned Temporal server", ("steps", "load", "slow-model"), tuned=True),
    "production": Setup(
        "A stock Temporal server and a PostgreSQL journal, each 2 ms away",
        ("answer", "steps", "load"),
        distance=0.002,
    ),
}
