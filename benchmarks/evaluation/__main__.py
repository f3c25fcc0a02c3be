"""python -m benchmarks.evaluation: run what the results file lacks, then print the tables."""

import argparse
import asyncio
import signal
import sys
from pathlib import Path

from scripts.real_model.fetch import CACHE, SetupError

from . import bfcl
from .runner import GROUPS, MODELS, Run, complete, read_rows
from .sides import SIDES
from .tables import tables

BOTH = ("pydantic-ai", "jingwei")
TOLD_THE_SOURCES = ("pydantic-ai-guided", "jingwei-from")
PLAN = (
    Run("SmolLM2-1.7B", BOTH, bfcl.SETS, 50),
    Run(
        "SmolLM2-1.7B", (*BOTH, *TOLD_THE_SOURCES, "from-no-narrowing", "from-no-remark"), ["multi_step"], 40
    ),
    Run("SmolLM3-3B", BOTH, bfcl.SETS, 6),
    Run("SmolLM3-3B", (*TOLD_THE_SOURCES, "jingwei-from-native"), ["multi_step"], 20),
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evaluation", description=__doc__)
    parser.add_argument(
        "--results", type=Path, default=CACHE / "outcomes.jsonl", help="delete it to start over"
    )
    parser.add_argument("--half", choices=("tune", "report"), default="report")
    parser.add_argument("--tables-only", action="store_true", help="run nothing")
    one = parser.add_argument_group("one run, in place of the whole plan")
    one.add_argument("--model", choices=list(MODELS))
    one.add_argument("--sides", nargs="+", choices=list(SIDES), default=BOTH)
    one.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    one.add_argument("--count", type=int, default=20, help="cases from each group")
    one.add_argument("--url", help="of a llama-server that is serving that model already")
    given = parser.parse_args()
    if given.url and not given.model:
        parser.error("Say which model that server has, with --model.")
    plan = [Run(given.model, given.sides, given.groups, given.count)] if given.model else PLAN
    given.results.parent.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped too
    try:
        for run in () if given.tables_only else plan:
            asyncio.run(complete(run, given.half, given.results, given.url))
    except SetupError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(f"Interrupted. The same command goes on from {given.results}.")
    print(tables([row for row in read_rows(given.results) if row["half"] == given.half]))


if __name__ == "__main__":
    main()
