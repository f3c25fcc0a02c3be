"""Many Tasks of three Turns and two writes each, on workers that are killed at random.

Run from the repository's root: python -m benchmarks.soak
"""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from jingwei import JingweiError
from jingwei.workers.devserver import dev_server
from tests.crash.rig import STORY, open_rig, until
from tests.support.postgres import Postgres

FAILURES = ("stopped", "lost", "hung", "repeated an effect", "broke another invariant")


async def one_task(rig, session, slots, counts):
    async with slots:
        try:
            turn = await rig.finish(await rig.start(session))
            counts[turn.status] += 1
            await (rig.check_story(turn) if turn.status == "completed" else rig.check(session))
            problem = turn.message
        except (TimeoutError, JingweiError, AssertionError) as error:
            kinds = {TimeoutError: "hung", AssertionError: "broke another invariant"}
            counts[kinds.get(type(error), "lost")] += 1
            problem = repr(error)
    if problem:
        print(f"{session}: {problem}", file=sys.stderr, flush=True)


async def kill_at_random(rig, options, counts):
    """Kills are placed by progress and not by the clock, so that a machine of any speed gets them all."""
    chance = random.Random(options.seed)
    for due in sorted(chance.sample(range(options.tasks * len(STORY)), options.kills)):
        await until(lambda due=due: rig.requests.total() > due)
        victim = chance.choice([process for process in rig.workers if process.is_alive()])
        victim.kill()
        await rig.exit_of(victim)
        counts["kills"] += 1
        await rig.worker()


async def run(folder, store, options):
    counts = Counter(dict.fromkeys(("kills", "completed", *FAILURES), 0))
    sessions, slots = [f"task-{n}" for n in range(options.tasks)], asyncio.Semaphore(options.at_once)
    async with (
        dev_server(folder / "temporal") as server,
        open_rig(server.address, folder, store, tool_seconds=0.2) as rig,
    ):
        for _ in range(options.workers):
            await rig.worker()
        killer = asyncio.create_task(kill_at_random(rig, options, counts))
        await asyncio.gather(*(one_task(rig, session, slots, counts) for session in sessions))
        killer.cancel()
    paid = Counter((line["session"], line["order"]) for line in rig.setup.lines("effects"))
    counts["repeated an effect"] = len({session for (session, _), times in paid.items() if times > 1})
    counts["effects"] = paid.total()
    counts["answers sent again"] = rig.resent
    counts["needed review"] = sum(map(bool, rig.reviews.values()))
    counts.update(f"reviews answered {kind}" for kinds in rig.reviews.values() for kind in kinds)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"tasks": 1000, "kills": 50, "workers": 2, "at-once": 30, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    parser.add_argument("--postgres", action="store_true", help="keep the journal in a throwaway PostgreSQL")
    options, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Postgres() if options.postgres else nullcontext() as server:
        counts = asyncio.run(run(Path(folder), server and server.new_database(), options))
    for name, count in counts.items():
        print(f"{name:32}{count:6}")
    print(f"{'seconds':32}{time.monotonic() - began:6.0f}")
    sys.exit(any(counts[name] for name in FAILURES) or counts["kills"] < options.kills)


if __name__ == "__main__":
    main()
