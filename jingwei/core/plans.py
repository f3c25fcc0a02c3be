"""An agent's settings as data. A Turn gets them as it opens, so editing an agent cannot break a replay."""

from typing import Literal

from pydantic import Field

from jingwei.core.budget import NOTHING, Usage
from jingwei.core.data import Frozen, Json

Effect = Literal["read_only", "idempotent", "write"]


class ToolPlan(Frozen):
    effect: Effect = "write"
    pool: str | None = None
    timeout: float = 60
    retries: int = 2
    repeat_limit: int | None = None
    reconciles: bool = False
    agent: str | None = None
    """Set when the tool is a sub-agent."""
    go_on: bool = False
    """If that sub-agent stops, its parent is told and goes on."""


class Plan(Frozen):
    max_steps: int = 8
    max_corrections: int = 2
    repeat_limit: int = 3
    model_timeout: float = 600
    model_retries: int = 2
    model_pool: str | None = None
    fallbacks: int = 0
    """How many models stand behind the first."""
    checkpoint_each_step: bool = False
    checks_completion: bool = False
    wait_timeout: float | None = None
    custom: bool = False
    """A function of the host's runs in place of the reference loop."""
    typed: bool = False
    """That function's answer is typed output, even when it is a string."""
    budget: dict[str, float] = {}
    """What it may spend as a sub-agent."""
    tools: dict[str, ToolPlan] = {}


class Reminders(Frozen):
    """Present if the agent has a hook that tells someone of a wait."""

    every: float | None = None


class Frame(Frozen):
    """Where an agent is entered again after a wait or a stop."""

    state: Json = Field(default=None, repr=False)
    cursor: int = 0
    """How many operations came before the saved state."""
    trail: str = ""
    """A short digest of each operation since then."""
    message: str = Field(default="", repr=False)
    reply: str | None = Field(default=None, repr=False)
    baseline: Usage = NOTHING
    """What the Task had spent when this sub-agent began, less what it had been granted."""
