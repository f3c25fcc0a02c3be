"""One Turn's books: what the Task has spent, the reports not yet written, and the ending once known.

An agent and its sub-agents share one ledger. All their work passes through it, so a charge is
added in one place.
"""

from typing import NoReturn, cast

from jingwei.core.budget import NOTHING, Usage
from jingwei.core.report import CANCELLED, Ending, Halt, stopped
from jingwei.core.runtime import Lost, Placement, Runtime
from jingwei.core.work import Address, FindPool, Infer, Note, Opened, OutcomeT, Work

_TRIES = 3


class Ledger:
    def __init__(self, runtime: Runtime, opened: Opened, began: float) -> None:
        self.runtime = runtime
        self.plans = opened.plans
        self.granted = opened.granted
        self.frames = dict(opened.frames)
        self.notes: list[Note] = []
        self.ending: Ending | None = None
        self.first = opened.first
        """An inference that was made as the Turn opened, until the loop asks for it."""
        self.asking = ""
        self.attempts = self.confirmed = self.corrections = self.repeats = 0
        self._charged = opened.spent
        self._began = min(began, opened.since or began)

    @property
    def spent(self) -> Usage:
        return self._charged + Usage(active_seconds=round(max(self.runtime.now() - self._began, 0), 3))

    def halt(self, ending: Ending) -> NoReturn:
        """The first ending stands, whatever the agent does next."""
        self.ending = self.ending or ending
        raise Halt(self.ending)

    def finish(self, ending: Ending) -> None:
        self.ending = ending
        if self.first:  # The Turn was cancelled before the loop could ask for it.
            self.attempts += 1
            self._charged += self.first.charge

    def proceed(self) -> None:
        """Raise unless new work may begin."""
        if self.ending:
            raise Halt(self.ending)
        if self.runtime.cancelled:
            self.halt(CANCELLED)
        if self.runtime.fullness > 0.8:
            message = "The Turn is near Temporal's limit on history. Split it with checkpoints."
            self.halt(stopped("history_limit", message))

    def note(self, note: Note) -> None:
        self.notes.append(note)
        if note.charge:
            self._charged += note.charge

    async def perform(self, work: Work[OutcomeT], placement: Placement) -> OutcomeT:
        riding = tuple(self.notes)
        if self.first and isinstance(work, Infer):
            outcome, self.first = cast(OutcomeT, self.first), None
        else:
            work = work.model_copy(update={"notes": riding}) if riding else work
            outcome = await self.runtime.perform(work, placement)
        if outcome.halt is None:  # else they ride again; writing one twice is harmless
            del self.notes[: len(riding)]
        if outcome.charge is not NOTHING:
            self._charged += outcome.charge
        return outcome

    async def insist(self, work: Work[OutcomeT], placement: Placement) -> OutcomeT:
        """For work that is free, and safe to repeat."""
        return await insist(self, work, placement)

    async def require_worker(self, at: Address, pool: str) -> None:
        """After work sat in a pool's queue: a busy pool is waited for, and an empty one is an error."""
        found = await self.insist(FindPool(at=at, pool=pool), Placement(f"look for pool {pool}"))
        if found.halt:
            self.halt(found.halt)


async def insist(runner: Runtime | Ledger, work: Work[OutcomeT], placement: Placement) -> OutcomeT:
    for _ in range(_TRIES):
        try:
            return await runner.perform(work, placement)
        except Lost as lost:
            cause = str(lost)
    halt = stopped("record_failed", f"`{work.name}` was lost {_TRIES} times ({cause}). Check the workers.")
    return work.outcome(halt=halt)  # type: ignore[return-value]
