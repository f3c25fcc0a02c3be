"""Who races, and on what."""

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
OURS_READ_ONLY = Entrant(_HOME / "entrant_read_only.py", "Jingwei")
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
PEERS = (*DEFAULT_PEERS, TUNED)


@dataclass(frozen=True)
class Workload:
    order: Order
    turns: int
    at_once: int = 1
    entrants: tuple[Entrant, ...] = (OURS, *PEERS)

    def shrunk(self) -> "Workload":
        order = self.order.model_copy(update={"steps": min(self.order.steps, 3)})
        return replace(self, order=order, turns=min(self.turns, 2))


_SEVEN_STEPS = Order(steps=7, size=1000)

WORKLOADS = {
    "answer": Workload(Order(), turns=30),
    "steps": Workload(_SEVEN_STEPS, turns=12),
    # The peers run every tool alike, so one lap of each stands against both kinds of ours.
    "load": Workload(_SEVEN_STEPS, turns=64, at_once=32, entrants=(OURS, *PEERS, OURS_READ_ONLY, LANGGRAPH)),
    "long": Workload(Order(steps=100, size=2000), turns=1),
    "slow-model": Workload(Order(steps=3, size=1000, delay=0.5), turns=128, at_once=64),
}
