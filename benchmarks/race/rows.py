"""The comparisons that the tables and the chart both show, and what we aim at in each."""

from dataclasses import dataclass

from benchmarks.race.plan import ENTRANTS, LANGGRAPH, OURS, TUNED, Entrant

Figures = dict[str, dict[str, dict[str, float]]]
"""Medians by workload, entrant and figure."""
Results = dict[str, Figures]
"""By set-up."""

_UNITS = {"p50_ms": "ms", "turns_per_s": "Turns/s", "history_kb": "kB", "rss_mb": "MB"}

_MEASURES = (
    ("One answer, no tool", "answer", "p50_ms"),
    ("7 steps", "steps", "p50_ms"),
    ("100 steps", "long", "p50_ms"),
    ("7 steps, 32 Turns at once", "load", "turns_per_s"),
    ("Slow model, 64 at once", "slow-model", "turns_per_s"),
    ("History of 100 steps", "long", "history_kb"),
    ("Worker memory, 32 at once", "load", "rss_mb"),
)

_AIMS = {
    ("stock", "answer"): {TUNED: 1.5},
    ("stock", "steps"): {TUNED: 15, LANGGRAPH: 1},
    ("stock", "long"): {TUNED: 25, LANGGRAPH: 2.5},
    ("stock", "load"): {TUNED: 4, LANGGRAPH: 1.3},
    ("tuned", "steps"): {TUNED: 4},
    ("tuned", "load"): {TUNED: 3.5},
    ("tuned", "slow-model"): {TUNED: 1.5},
    ("production", "steps"): {TUNED: 4},
    ("production", "load"): {TUNED: 2.5},
}
"""How many times as fast as a peer we aim to be, by set-up and workload."""

_CEILINGS = {"rss_mb": 130, "history_kb": 148}


@dataclass(frozen=True)
class Row:
    setup: str
    title: str
    workload: str
    figure: str
    values: dict[Entrant, float]

    @property
    def unit(self) -> str:
        return _UNITS[self.figure]

    @property
    def is_speed(self) -> bool:
        return self.figure in ("p50_ms", "turns_per_s")

    @property
    def ceiling(self) -> float | None:
        """What our own figure should not exceed."""
        return _CEILINGS.get(self.figure)

    def aim(self, rival: Entrant) -> float | None:
        return _AIMS.get((self.setup, self.workload), {}).get(rival) if self.is_speed else None

    def lead(self, rival: Entrant) -> float:
        """How many times better we are. Under 1, we lose."""
        ratio = self.values[OURS] / self.values[rival]
        return ratio if self.figure == "turns_per_s" else 1 / ratio

    def best_of(self, *rivals: Entrant) -> Entrant | None:
        return min((rival for rival in rivals if rival in self.values), key=self.lead, default=None)


def rows_of(setup: str, figures: Figures) -> list[Row]:
    """Those in which we ran."""
    rows = []
    for title, workload, figure in _MEASURES:
        ran = figures.get(workload, {})
        values = {each: ran[each.name][figure] for each in ENTRANTS if figure in ran.get(each.name, {})}
        if OURS in values:
            rows.append(Row(setup, title, workload, figure, values))
    return rows
