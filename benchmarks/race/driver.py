"""The timed part of a lap. It runs in the entrant's environment, so it imports nothing of Jingwei's."""

import asyncio
import importlib
import json
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.race import work


def cpu_seconds(process: psutil.Process) -> float:
    used = process.cpu_times()
    return used.user + used.system


async def drive(
    file: str, prompt: str, answer: str, steps: int, turns: int, at_once: int, server_pid: int
) -> dict[str, float]:
    sys.modules["work"] = work
    # In a package, a peer would pay for the sandbox to import that package again at every run.
    sys.path.insert(0, str(Path(file).parent))
    worker, server = psutil.Process(), psutil.Process(server_pid)
    latencies: list[float] = []

    async with importlib.import_module(Path(file).stem).runner() as run_turn:

        async def lane(tickets) -> None:
            for _ in tickets:
                began = time.perf_counter()
                given = await run_turn(prompt)
                latencies.append(time.perf_counter() - began)
                if given != answer:
                    raise RuntimeError(f"The answer was {given!r}, not {answer!r}.")

        await lane(range(1))  # Imports, connections and caches are paid for once, before the clock starts.
        latencies.clear()
        tickets = iter(range(turns))
        worker_before, server_before, began = cpu_seconds(worker), cpu_seconds(server), time.perf_counter()
        await asyncio.gather(*(lane(tickets) for _ in range(at_once)))
        figures = {
            "p50_ms": 1000 * statistics.median(latencies),
            "turns_per_s": turns / (time.perf_counter() - began),
            "worker_cpu_ms": 1000 * (cpu_seconds(worker) - worker_before) / turns,
            "server_cpu_ms": 1000 * (cpu_seconds(server) - server_before) / turns,
            "rss_mb": worker.memory_info().rss / 1e6,
        }
    if (calls := Counter(work.recorded)) != dict.fromkeys(range(1, steps + 1), turns + 1):
        raise RuntimeError(f"Each step's tool call should have run {turns + 1} times: {calls}.")
    return figures


if __name__ == "__main__":
    Path(work.SCRATCH, "figures.json").write_text(json.dumps(asyncio.run(drive(**json.loads(sys.argv[1])))))
