"""Race Jingwei against its peers, and print the table. It needs uv, and an otherwise idle machine."""

import argparse
import asyncio
import json
import statistics
import sys
from pathlib import Path

from benchmarks.race.lap import interpreter, run_lap
from benchmarks.race.plan import WORKLOADS, Workload
from benchmarks.race.report import CHART_HELP, publish
from benchmarks.race.rows import Results


async def race(workloads: dict[str, Workload], rounds: int, stock: bool, saved: Path) -> Results:
    """Entrants take turns within a round, so that a change in the machine's speed reaches them all."""
    results: Results = {}
    for name, workload in workloads.items():
        laps: dict[str, list[dict[str, float]]] = {entrant.name: [] for entrant in workload.entrants}
        for number in range(1, rounds + 1):
            for entrant in workload.entrants:
                lap, own = await run_lap(entrant, workload, stock=stock), laps[entrant.name]
                own.append(lap)
                medians = {figure: statistics.median(each[figure] for each in own) for figure in lap}
                results.setdefault(name, {})[entrant.name] = medians
                saved.write_text(json.dumps(results, indent=2) + "\n")
                shown = ", ".join(f"{figure} {value:.1f}" for figure, value in lap.items())
                print(f"{name} {number}/{rounds} {entrant.name}: {shown}", file=sys.stderr)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="may repeat; default: all")
    parser.add_argument("--rounds", type=int, help="laps for each entrant; default: 3")
    parser.add_argument("--stock", action="store_true", help="leave Temporal's own settings as they come")
    parser.add_argument("--quick", action="store_true", help="one tiny round, to see that everything runs")
    parser.add_argument(
        "--json", type=Path, default=Path("build/race.json"), help="medians so far; default: %(default)s"
    )
    parser.add_argument("--chart", type=Path, help=CHART_HELP)
    options = parser.parse_args()
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")

    workloads = {name: WORKLOADS[name] for name in options.workload or WORKLOADS}
    if options.quick:
        workloads = {name: workload.shrunk() for name, workload in workloads.items()}
    for workload in workloads.values():
        for entrant in workload.entrants:
            interpreter(entrant)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    rounds = options.rounds or (1 if options.quick else 3)
    publish(asyncio.run(race(workloads, rounds, options.stock, options.json)), options.chart)


main()
