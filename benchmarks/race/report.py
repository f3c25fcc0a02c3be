"""Print the tables, and draw the chart, from a race's saved figures."""

import argparse
import json
from pathlib import Path

from benchmarks.race.chart import draw
from benchmarks.race.markdown import number, table
from benchmarks.race.plan import DEFAULT_PEERS, ENTRANTS, LANGGRAPH, OURS, SETUPS, TUNED, Entrant
from benchmarks.race.rows import Figures, Results, Row, rows_of

CHART_HELP = "write an SVG chart of the stock server's figures here"

_RIVALS = {"Over tuned": (TUNED,), "Over LangGraph": (LANGGRAPH,), "Over default": DEFAULT_PEERS}


def publish(results: Results, chart: Path | None) -> None:
    rows = {name: rows_of(name, results.get(name, {})) for name in SETUPS}
    if not any(rows.values()):
        raise SystemExit("These figures hold no lap of Jingwei's on a known workload. Run the race first.")
    for name, setup in SETUPS.items():
        if rows[name]:
            print(f"### {setup.title}\n\n{_table(rows[name])}\n")
            if trips := _journal_trips(results[name]):
                print(f"{trips}\n")
    if chart:
        drawing = draw([row for row in rows["stock"] if row.is_speed])
        chart.parent.mkdir(parents=True, exist_ok=True)
        chart.write_text(drawing, encoding="utf-8")


def _table(rows: list[Row]) -> str:
    peers = [peer for peer in ENTRANTS if peer is not OURS and any(peer in row.values for row in rows)]
    rivals = {heading: group for heading, group in _RIVALS.items() if set(group) & set(peers)}
    headings = ["Workload", "Unit", OURS.label, *(peer.label for peer in peers), *rivals]
    lines = [
        [
            f"{row.title} (`{row.workload}`)",
            row.unit,
            _our_figure(row),
            *(row.values.get(peer) for peer in peers),
            *(_lead(row, row.best_of(*group)) for group in rivals.values()),
        ]
        for row in rows
    ]
    return table(headings, lines, labels=2)


def _our_figure(row: Row) -> str:
    value = row.values[OURS]
    if row.ceiling is None:
        return number(value)
    return _beside_aim(number(value), f"at most {row.ceiling}", met=value <= row.ceiling)


def _lead(row: Row, rival: Entrant | None) -> str:
    if rival is None:
        return ""
    lead, aim = row.lead(rival), row.aim(rival)
    return f"{lead:.2f}x" if aim is None else _beside_aim(f"{lead:.2f}x", f"aim {aim}", met=lead >= aim)


def _beside_aim(figure: str, aim: str, *, met: bool) -> str:
    return f"{figure} ({aim})" if met else f"{figure} (**{aim}, missed**)"


def _journal_trips(figures: Figures) -> str | None:
    """A step's share is what a Turn with steps takes beyond a Turn with none."""
    bare, stepped = (figures.get(name, {}).get(OURS.name, {}) for name in ("answer", "steps"))
    if "journal_trips" not in bare or "journal_trips" not in stepped:
        return None
    each_step = (stepped["journal_trips"] - bare["journal_trips"]) / stepped["steps"]
    return (
        f"Round trips to the journal: {bare['journal_trips']:.1f} for a Turn with one answer, "
        f"and {each_step:.1f} more for each step."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race.report", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="a figure comes from the last that has it")
    parser.add_argument("--chart", type=Path, help=CHART_HELP)
    options = parser.parse_args()
    results: Results = {}
    for file in options.files:
        try:
            saved = json.loads(file.read_text())
        except (OSError, ValueError) as error:
            parser.error(f"cannot read {file}: {error}")
        for setup, figures in saved.items():
            for workload, entrants in figures.items():
                results.setdefault(setup, {}).setdefault(workload, {}).update(entrants)
    publish(results, options.chart)


if __name__ == "__main__":
    main()
