"""What an agent and its sub-agents share while a Turn runs. All of their work passes through here."""

from collections import Counter
from dataclasses import dataclass
from typing import NoReturn

from jingwei.core.budget import NOTHING, Usage
from jingwei.core.ledger import Ledger
from jingwei.core.records import CorrectionReport
from jingwei.core.report import CANCELLED, Ending, Halt, StopReason, exhausted, stopped
from jingwei.core.runtime import Placement, Runtime
from jingwei.core.work import Note, Opened, OutcomeT, Work


@dataclass
class Counts:
    """For the Turn's run report."""

    decisions: int = 0
    confirmed_steps: int = 0
    corrections: int = 0
    repeated_observations: int = 0


class RunningTurn:
    def __init__(self, runtime: Runtime, opened: Opened, began: float) -> None:
        self.runtime = runtime
        self.ledger = Ledger(opened, began, runtime.now)
        self.plans = opened.plans
        self.frames = dict(opened.frames)
        self.counts = Counts()
        self.unwritten_notes: list[Note] = []
        self.ending: Ending | None = None
        self.asking = ""
        """The scope of the agent whose question ends the Turn."""
        self.fallback_in_use: Counter[str] = Counter()
        """By agent. A model that has failed is not asked first again in this Turn."""
        self.called_by_a_model: set[str] = set()
        """The scopes of sub-agents that a model chose to call."""
        self._resumed_after = opened.after

    def halt(self, ending: Ending) -> NoReturn:
        """The first ending stands, whatever the agent does next."""
        self.ending = self.ending or ending
        raise Halt(self.ending)

    def check_running(self) -> None:
        """Raise unless new work may begin."""
        if self.ending:
            raise Halt(self.ending)
        if self.runtime.cancelled:
            self.halt(CANCELLED)
        if self.runtime.fullness > 0.8:
            message = "The Turn is near Temporal's limit on history. `resume` goes on in a new one."
            self.halt(stopped("history_limit", message))

    def check_budget(self, ceiling: Usage, need: Usage = NOTHING) -> None:
        if resource := self.ledger.lacks(ceiling, need):
            self.halt(exhausted(resource))

    def is_forgiven(self, limit: StopReason) -> bool:
        """True once, if the host resumed the Task after it stopped at this limit."""
        if self._resumed_after != limit:
            return False
        self._resumed_after = None
        return True

    def note(self, note: Note) -> None:
        self.unwritten_notes.append(note)
        self._count_unwritten_corrections()

    async def perform(self, work: Work[OutcomeT], placement: Placement) -> OutcomeT:
        notes = tuple(self.unwritten_notes)
        work = work.model_copy(update={"notes": notes, "seen": self.ledger.seen})
        outcome = await self.runtime.perform(work, placement)
        self.ledger.update(outcome)
        if notes and outcome.halt is None:  # Otherwise they ride again. Writing one twice is harmless.
            written = {note.key for note in notes}
            self.unwritten_notes = [note for note in self.unwritten_notes if note.key not in written]
            self._count_unwritten_corrections()
        return outcome

    def _count_unwritten_corrections(self) -> None:
        corrections = (isinstance(note.body, CorrectionReport) for note in self.unwritten_notes)
        self.ledger.unrecorded_corrections = sum(corrections)
