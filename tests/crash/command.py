"""The whole crash matrix. A case fails if its Task does not complete with every promise kept."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from jingwei.workers.devserver import dev_server
from tests.crash import matrix
from tests.support.postgres import Postgres


async def run(options, folder, store):
    signals = [sent for sent in matrix.SIGNALS if options.signal in (None, sent.name)]
    async with dev_server(folder / "temporal") as server:
        place = server.address, folder, store
        found = await asyncio.gather(*(matrix.discover(*place, effect, signals) for effect in matrix.EFFECTS))
        cases = [case for cases in found for case in cases if options.only in str(case)]
        if not cases:
            sys.exit(f"No case has {options.only!r} in its name. One name is {str(found[0][-1])!r}.")
        print(f"Running {len(cases)} cases, {options.at_once} at once, in {folder}", flush=True)
        return await matrix.run_cases(*place, cases, options.at_once, tool_timeout=options.tool_timeout)


def main():
    parser = argparse.ArgumentParser(prog="scripts/crash-matrix", description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="keep the journal in a throwaway PostgreSQL")
    parser.add_argument("--signal", type=str.upper, choices=[sent.name for sent in matrix.SIGNALS])
    parser.add_argument("--only", default="", metavar="TEXT", help="only cases with TEXT in their name")
    parser.add_argument("--at-once", type=int, default=32, choices=range(1, 65), metavar="1..64")
    parser.add_argument(
        "--tool-timeout", type=float, default=60, help="over 60 s, tools are regular activities"
    )
    options, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="jingwei-crash-"))
    with Postgres() if options.postgres else nullcontext() as postgres:
        outcomes = asyncio.run(run(options, folder, postgres and postgres.new_database()))

    columns = ("cases", "failed", "reviews", "repeats")
    print(f"{'signal':9}{'effect':12}", *(f"{column:>8}" for column in columns))
    for (sent, effect), row in sorted(matrix.tally(outcomes).items()):
        print(f"{sent:9}{effect:12}", *(f"{row[column]:8}" for column in columns))
    if failed := matrix.failures(outcomes):
        sys.exit("\n".join([*failed, f"The workers' logs and the counted effects are in {folder}."]))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
