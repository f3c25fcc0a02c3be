"""How throughput grows with a pool's workers, and whether a full pool slows other Turns.

    python -m benchmarks.pools [--seconds 2] [--slots 2] [--rounds 8]

Each Task makes one call to a tool that sleeps. Twice as many Tasks are open as the pool has slots.
"""

import argparse
import asyncio
import os
import time
from statistics import median

from benchmarks.fleet import fleet, in_parallel, scripted
from jingwei import Agent, tool
from jingwei.testing import call


@tool(pool="slow")
async def wait(seconds: float) -> str:
    """Take this long."""
    await asyncio.sleep(seconds)
    return "waited"


agent = Agent("pools", model=scripted(), tools=[wait])


def step(request):
    last = request["messages"][-1]
    if last["role"] == "tool" or last["content"] == "Hi":
        return "Done."
    return call(wait, seconds=float(last["content"]))


async def timed(client, message):
    began = time.perf_counter()
    report = await client.run(agent, message)
    assert (report.status, report.usage.tool_calls) == ("completed", message != "Hi"), report
    return time.perf_counter() - began


async def bystanders(client, count):
    """The median time of a Turn that uses no pool."""
    times = []
    for _ in range(count):
        times.append(await timed(client, "Hi"))
        await asyncio.sleep(0.1)
    return median(times)


async def main(seconds, slots, rounds):
    async with fleet("benchmarks.pools", step) as (client, start_worker):
        await start_worker()
        rates = []
        for workers, more in ((1, 1), (2, 1), (4, 2)):
            await asyncio.gather(
                *(start_worker("--pool=slow", f"--concurrency={slots}") for _ in range(more))
            )
            width = 2 * workers * slots
            await in_parallel(width, width, lambda _: timed(client, "0.1"))
            count, began = rounds * workers * slots, time.perf_counter()
            await in_parallel(count, width, lambda _: timed(client, str(seconds)))
            rates.append(count / (time.perf_counter() - began))
            print(
                f"pool workers: {workers}, Turns a second: {rates[-1]:.2f} "
                f"(at most {workers * slots / seconds:.2f}), gain: {rates[-1] / rates[0]:.2f}",
                flush=True,
            )
        idle = await bystanders(client, 30)
        measured = asyncio.Event()

        async def keep_full():
            while not measured.is_set():
                await timed(client, str(seconds))

        load = asyncio.gather(*(keep_full() for _ in range(2 * width)))
        await asyncio.sleep(seconds)
        full = await bystanders(client, 30)
        measured.set()
        await load
        print(f"a Turn with no pool: {idle * 1000:.0f} ms, and {full * 1000:.0f} ms while the pool is full")
        print(f"cores: {os.cpu_count()}, load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=2, help="how long a call takes")
    parser.add_argument("--slots", type=int, default=2, help="calls at once in each pool worker")
    parser.add_argument("--rounds", type=int, default=8, help="calls for each slot")
    asyncio.run(main(**vars(parser.parse_args())))
