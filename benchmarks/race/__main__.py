"""Race Jingwei against its peers, and print the tables. It needs uv, and an otherwise idle machine."""

import argparse
import asyncio
import json
import statistics
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from benchmarks.race.lap import interpreter, run_lap
from benchmarks.race.plan import DEFAULT_PEERS, ENTRANTS, SETUPS, WORKLOADS, Entrant
from benchmarks.race.report import CHART_HELP, publish
from benchmarks.race.rows import Results
from tests.support.postgres import Postgres


@dataclass(frozen=True)
class Lap:
    setup: str
    workload: str
    entrant: Entrant


def schedule(options: argparse.Namespace) -> list[Lap]:
    """Entrants take turns within a round, so that a change in the machine's speed reaches them all."""
    laps = []
    for name, setup in SETUPS.items():
        if name not in (options.setup or ["stock"]):
            continue
        chosen = [entrant for entrant in ENTRANTS if entrant.name in options.entrant] or setup.entrants
        for number in range(options.rounds or (1 if options.quick else setup.rounds)):
            # The peers with default settings take as long as all the others together.
            resting = DEFAULT_PEERS if number and not options.entrant else ()
            for workload in options.workload or setup.workloads:
                laps += [Lap(name, workload, entrant) for entrant in chosen if entrant not in resting]
    return laps


async def race(laps: list[Lap], quick: bool, saved: Path, postgres: Postgres | None) -> Results:
    results: Results = {}
    run_so_far: dict[Lap, list[dict[str, float]]] = {}
    for number, lap in enumerate(laps, 1):
        workload = WORKLOADS[lap.workload].shrunk() if quick else WORKLOADS[lap.workload]
        figures = await run_lap(lap.entrant, workload, SETUPS[lap.setup], postgres)
        rounds = run_so_far.setdefault(lap, [])
        rounds.append(figures)
        medians = {name: statistics.median(each[name] for each in rounds) for name in figures}
        by_entrant = results.setdefault(lap.setup, {}).setdefault(lap.workload, {})
        by_entrant[lap.entrant.name] = medians | {"rounds": len(rounds)}
        saved.write_text(json.dumps(results, indent=2) + "\n")
        shown = ", ".join(f"{name} {value:.1f}" for name, value in figures.items())
        print(f"{number}/{len(laps)} {lap.setup} {lap.workload} {lap.entrant.name}: {shown}", file=sys.stderr)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    parser.add_argument("--setup", action="append", choices=SETUPS, help="may repeat; default: stock")
    parser.add_argument(
        "--workload", action="append", choices=WORKLOADS, help="may repeat; default: the set-up's own"
    )
    parser.add_argument(
        "--entrant",
        action="append",
        default=[],
        choices=[entrant.name for entrant in ENTRANTS],
        help="may repeat; default: the set-up's own, with untuned peers in the first round only",
    )
    parser.add_argument("--rounds", type=int, help="default: 3 on the stock server, and 1 elsewhere")
    parser.add_argument("--quick", action="store_true", help="one tiny round, to see that everything runs")
    parser.add_argument(
        "--json", type=Path, default=Path("build/race.json"), help="medians so far; default: %(default)s"
    )
    parser.add_argument("--chart", type=Path, help=CHART_HELP)
    options = parser.parse_args()
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")

    laps = schedule(options)
    for lap in laps:
        interpreter(lap.entrant)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    needs_postgres = any(SETUPS[lap.setup].distance for lap in laps)
    with Postgres(fsync="on") if needs_postgres else nullcontext() as postgres:
        results = asyncio.run(race(laps, options.quick, options.json, postgres))
    publish(results, options.chart)


main()
