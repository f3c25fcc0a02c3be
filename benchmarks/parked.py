"""A worker's memory as Tasks park, and how long it then takes to answer one.

python -m benchmarks.parked [COUNT]
"""

import argparse
import asyncio
import os
import time
from statistics import median

import psutil

from benchmarks.fleet import fleet, in_parallel, scripted
from jingwei import Agent
from jingwei.testing import ask

STAGES, SAMPLE = 10, 20

agent = Agent("parked", model=scripted())


def step(request):
    return ask("Which one?") if request["messages"][-1]["content"] == "Help" else "Done."


async def main(count):
    async with fleet("benchmarks.parked", step) as (client, start_worker):
        worker, size = psutil.Process((await start_worker()).pid), count // STAGES
        began = time.perf_counter()
        for first in range(0, size * STAGES, size):

            async def park(index, first=first):
                report = await client.run(agent, "Help", session=f"s{first + index}")
                assert report.status == "waiting", report

            await in_parallel(size, 16, park)
            memory, seconds = worker.memory_info().rss / 2**20, time.perf_counter() - began
            print(f"parked: {first + size}, worker: {memory:.0f} MiB, after {seconds:.0f} s", flush=True)

        times = []
        for number in range(SAMPLE):  # from the oldest, which the worker has long forgotten, to the newest
            began = time.perf_counter()
            report = await client.reply(f"s{number * (size * STAGES - 1) // (SAMPLE - 1)}", "That one")
            times.append((time.perf_counter() - began) * 1000)
            assert report.text == "Done.", report
        print(f"from an answer to the final report: median {median(times):.0f} ms, most {max(times):.0f} ms")
        print(f"cores: {os.cpu_count()}, load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("count", type=int, nargs="?", default=10_000, help=f"at least {SAMPLE}")
    count = parser.parse_args().count
    if count < SAMPLE:
        parser.error(f"Park at least {SAMPLE} Tasks.")
    asyncio.run(main(count))
