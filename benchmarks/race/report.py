"""Print the table, and draw the chart, from a race's saved figures."""

import argparse
import json
from pathlib import Path

from benchmarks.race.chart import draw
from benchmarks.race.markdown import table
from benchmarks.race.plan import LANGGRAPH, OURS, PEERS
from benchmarks.race.rows import Results, rows_of

CHART_HELP = "write an SVG chart here"


def publish(results: Results, chart: Path | None) -> None:
    rows = rows_of(results)
    if not rows:
        raise SystemExit("These figures hold no lap of Jingwei's on a known workload. Run the race first.")
    peers = [peer for peer in (*PEERS, LANGGRAPH) if any(peer in row.values for row in rows)]
    headings = ["Workload", "Unit", *(each.label for each in (OURS, *peers)), "Over default", "Over tuned"]
    lines = [
        [
            f"{row.title} (`{row.workload}`)",
            row.unit,
            *(row.values.get(entrant) for entrant in (row.ours, *peers)),
            *(lead and f"{lead:.2f}x" for lead in row.leads),
        ]
        for row in rows
    ]
    print(table(headings, lines, labels=2))
    if chart:
        chart.parent.mkdir(parents=True, exist_ok=True)
        chart.write_text(draw([row for row in rows if row.is_speed]), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race.report", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="a workload comes from the last that has it")
    parser.add_argument("--chart", type=Path, help=CHART_HELP)
    options = parser.parse_args()
    results: Results = {}
    for file in options.files:
        try:
            results |= json.loads(file.read_text())
        except (OSError, ValueError) as error:
            parser.error(f"cannot read {file}: {error}")
    publish(results, options.chart)


if __name__ == "__main__":
    main()
