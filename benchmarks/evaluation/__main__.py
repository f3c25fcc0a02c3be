"""python -m benchmarks.evaluation: run what the results file lacks, then print the tables."""

import argparse
import asyncio
import signal
import sys
from pathlib import Path

from scripts.real_model.fetch import CACHE, SetupError

from . import bfcl
from .runner import PRECISION, Run, evaluate, read_rows
from .sides import SIDES
from .tables import GROUPS, tables

BOTH = ("jingwei", "pydantic-ai")
LEVERS = ("no-schema", "sorted-keys", "one-shape", "one-shape-no-hint", "names-only", "no-action-prompt")
CALLS = ("simple_python", "multiple")
PLAN = (
    Run("135M", BOTH, bfcl.SETS, 34, "object"),
    Run("1.7B", (*BOTH, "jingwei-native"), bfcl.SETS, 20),
    Run("1.7B", ("no-reminder",), ("irrelevance",), 20),
    Run("135M", (*LEVERS, "no-example", "pydantic-ai-structured"), CALLS, 10, "object"),
    Run("135M", (*BOTH, "no-stable-prefix"), ("multi_step",), 20, "object"),
    Run("1.7B", BOTH, ("multi_step",), 20),
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evaluation", description=__doc__)
    parser.add_argument(
        "--results", type=Path, default=CACHE / "evaluation.jsonl", help="delete it to start over"
    )
    parser.add_argument("--half", choices=("tune", "report"), default="report")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--tables-only", action="store_true", help="run nothing")
    one = parser.add_argument_group("one run, in place of the whole plan")
    one.add_argument("--size", choices=list(PRECISION))
    one.add_argument("--sides", nargs="+", choices=list(SIDES), default=BOTH)
    one.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    one.add_argument("--count", type=int, default=20, help="cases from each group")
    one.add_argument("--template", choices=("list", "object"), default="list")
    given = parser.parse_args()
    plan = [Run(given.size, given.sides, given.groups, given.count, given.template)] if given.size else PLAN
    given.results.parent.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped too
    try:
        for run in () if given.tables_only else plan:
            asyncio.run(evaluate(run, given.half, given.results, given.port))
    except SetupError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(f"Interrupted. The same command goes on from {given.results}.")
    print(tables([row for row in read_rows(given.results) if row["half"] == given.half]))


if __name__ == "__main__":
    main()
