"""The comparisons that the table and the chart both show."""

from dataclasses import dataclass, field, replace

from benchmarks.race.plan import DEFAULT_PEERS, LANGGRAPH, OURS, OURS_READ_ONLY, PEERS, TUNED, Entrant

Results = dict[str, dict[str, dict[str, float]]]
"""Medians by workload, entrant and figure."""

_UNITS = {"p50_ms": "ms", "turns_per_s": "Turns/s", "history_kb": "kB", "rss_mb": "MB"}


@dataclass(frozen=True)
class Row:
    title: str
    workload: str
    figure: str
    ours: Entrant = OURS
    peers: tuple[Entrant, ...] = PEERS
    values: dict[Entrant, float] = field(default_factory=dict)

    @property
    def unit(self) -> str:
        return _UNITS[self.figure]

    @property
    def is_speed(self) -> bool:
        return self.figure in ("p50_ms", "turns_per_s")

    def lead(self, *rivals: Entrant) -> float | None:
        """How many times better we are than the best of these. Under 1, we lose."""
        ratios = [self.values[self.ours] / self.values[rival] for rival in rivals if rival in self.values]
        return min((ratio if self.figure == "turns_per_s" else 1 / ratio for ratio in ratios), default=None)

    @property
    def leads(self) -> tuple[float | None, float | None]:
        return self.lead(*DEFAULT_PEERS), self.lead(TUNED)


_ROWS = (
    Row("One answer, no tool", "answer", "p50_ms"),
    Row("7 steps", "steps", "p50_ms"),
    Row("100 steps", "long", "p50_ms"),
    Row("32 Turns at once", "load", "turns_per_s"),
    Row("32 at once, read-only tool", "load", "turns_per_s", OURS_READ_ONLY, (*PEERS, LANGGRAPH)),
    Row("64 at once, slow model", "slow-model", "turns_per_s"),
    Row("History of 100 steps", "long", "history_kb"),
    Row("Worker memory, 32 at once", "load", "rss_mb"),
)


def rows_of(results: Results) -> list[Row]:
    """Those in which we ran."""
    filled = []
    for row in _ROWS:
        ran = results.get(row.workload, {})
        values = {each: ran[each.name][row.figure] for each in (row.ours, *row.peers) if each.name in ran}
        if row.ours in values:
            filled.append(replace(row, values=values))
    return filled
