"""The timed part of a lap. It runs in the entrant's environment, so it imports nothing of Jingwei's."""

import asyncio
import importlib
import json
import statistics
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.race import work
from benchmarks.race.proxy import read_count


def cpu_seconds(process: psutil.Process) -> float:
    used = process.cpu_times()
    return used.user + used.system


@dataclass(frozen=True)
class Errand:
    """A prompt, and what must come of it."""

    prompt: str
    answer: str
    steps: int


async def run_turns(run_turn, errand: Errand, turns: int, at_once: int, seconds: float | None) -> list[float]:
    """Each Turn's latency. Every answer and every tool call is checked."""
    latencies: list[float] = []
    tickets, first_began = iter(range(turns)), time.perf_counter()
    work.recorded.clear()

    async def lane() -> None:
        for _ in tickets:
            began = time.perf_counter()
            given = await run_turn(errand.prompt)
            latencies.append(time.perf_counter() - began)
            if given != errand.answer:
                raise RuntimeError(f"The answer was {given!r}, not {errand.answer!r}.")
            if seconds and time.perf_counter() - first_began > seconds:
                return

    await asyncio.gather(*(lane() for _ in range(at_once)))
    if (calls := Counter(work.recorded)) != dict.fromkeys(range(1, errand.steps + 1), len(latencies)):
        raise RuntimeError(f"Each step's tool call should have run {len(latencies)} times: {calls}.")
    return latencies


async def drive(
    file: str,
    warm_up: dict,
    errand: dict,
    pace: dict,
    server_pid: int,
    server_settled: float,
    trips_file: str | None,
) -> dict[str, float]:
    sys.modules["work"] = work
    # In a package, a peer would pay for the sandbox to import that package again at every run.
    sys.path.insert(0, str(Path(file).parent))
    worker, server = psutil.Process(), psutil.Process(server_pid)

    def meters() -> dict[str, float]:
        read = {"worker_cpu_ms": 1000 * cpu_seconds(worker), "server_cpu_ms": 1000 * cpu_seconds(server)}
        return read | ({"journal_trips": read_count(trips_file)} if trips_file else {})

    async with importlib.import_module(Path(file).stem).runner() as run_turn:
        # Imports, connections and caches are paid for once, before the clock starts.
        await run_turns(run_turn, Errand(**warm_up), turns=1, at_once=1, seconds=None)
        await asyncio.sleep(server_settled - time.time())
        before, began = meters(), time.perf_counter()
        latencies = await run_turns(run_turn, Errand(**errand), **pace)
        turns = len(latencies)
        return {
            "p50_ms": 1000 * statistics.median(latencies),
            "turns_per_s": turns / (time.perf_counter() - began),
            **{name: (value - before[name]) / turns for name, value in meters().items()},
            "rss_mb": worker.memory_info().rss / 1e6,
            "turns": turns,
        }


if __name__ == "__main__":
    Path(work.SCRATCH, "figures.json").write_text(json.dumps(asyncio.run(drive(**json.loads(sys.argv[1])))))
