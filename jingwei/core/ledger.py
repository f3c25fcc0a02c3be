"""What a Task has spent, as its running Turn carries it.

The journal owns spending: it is the sum of the charges on the Task's records, each written with the thing
that it pays for. Every piece of work brings back that sum, and the ledger keeps the latest. So work that
runs again cannot be counted twice. The ledger adds only what the journal cannot know yet: the time that is
passing, and a correction whose report is still on its way.
"""

from collections.abc import Callable

from jingwei.core.budget import NOTHING, Usage, shortfall
from jingwei.core.work import Opened, Outcome


class Ledger:
    def __init__(self, opened: Opened, began: float, clock: Callable[[], float]) -> None:
        self.seen = opened.seen
        """The journal's last record, as far as the Turn knows."""
        self.granted = opened.granted
        self.unrecorded_corrections = 0
        self._recorded = opened.spent
        self._earlier_seconds = opened.earlier_seconds
        self._began, self._clock = min(began, opened.since or began), clock

    def update(self, outcome: Outcome) -> None:
        if outcome.seen > self.seen:  # Calls that run together may come back in any order.
            self.seen, self._recorded = outcome.seen, outcome.spent

    @property
    def active_seconds(self) -> float:
        return round(self._earlier_seconds + max(self._clock() - self._began, 0), 3)

    @property
    def spent(self) -> Usage:
        return self._charged.at_time(self.active_seconds)

    def lacks(self, ceiling: Usage, need: Usage = NOTHING) -> str | None:
        return shortfall(ceiling, self._charged, self.active_seconds, need)

    @property
    def _charged(self) -> Usage:
        if self.unrecorded_corrections:
            return self._recorded + Usage(corrections=self.unrecorded_corrections)
        return self._recorded
