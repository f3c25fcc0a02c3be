"""How long it takes to notice a lost worker, and for a cancel to stop an inference.

Run from the repository's root: python -m benchmarks.recovery
"""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from signal import SIGKILL, SIGSTOP

from jingwei.workers.devserver import dev_server
from tests.crash.rig import open_rig, until
from tests.crash.worker import Fault


async def lose(rig, point, signal, delay):
    """Seconds from the signal until a standby worker first writes to the journal."""
    lost = await rig.worker(Fault(point, hold=True))
    await rig.start()
    await rig.fault_of(lost)
    standby = await rig.worker()
    await asyncio.sleep(delay)
    began = time.time()
    rig.send(lost, signal)
    writes = await until(lambda: rig.setup.lines("writes", pid=standby.pid))
    return writes[0]["at"] - began


async def cancel(rig, point, signal, delay):
    """Seconds from calling `cancel` until it returns, with the Turn closed. The model never answers."""
    worker = await rig.worker(Fault(point, hold=True))
    await rig.start()
    await rig.fault_of(worker)
    await asyncio.sleep(delay)
    began = time.monotonic()
    turn = await rig.client.cancel(rig.name)
    assert turn.status == "cancelled", turn
    return time.monotonic() - began


MEASURES = {
    "worker killed in a write tool": (lose, "before effect 1", SIGKILL, 15),
    "worker frozen in a write tool": (lose, "before effect 1", SIGSTOP, 15),
    "worker killed in inference": (lose, "inference 1", SIGKILL, 15),
    "worker frozen in inference": (lose, "inference 1", SIGSTOP, 15),
    "cancel in inference": (cancel, "inference 1", None, 1),
}


async def run(folder, trials, tool_timeout):
    """Return whether every trial met its target."""
    chance, met = random.Random(0), True

    async def trial(measure, point, signal, delay):
        async with open_rig(server.address, folder, tool_timeout=tool_timeout) as rig:
            return await measure(rig, point, signal, delay)

    async with dev_server(folder / "temporal") as server:
        print(f"{'seconds':32}{'least':>8}{'median':>8}{'most':>8}{'target':>8}")
        for name, (*how, target) in MEASURES.items():
            # The delay spreads the trials over the cycle of heartbeats.
            times = await asyncio.gather(*(trial(*how, chance.uniform(0, 5)) for _ in range(trials)))
            figures = min(times), statistics.median(times), max(times), target
            print(f"{name:32}" + "".join(f"{figure:8.1f}" for figure in figures), flush=True)
            met &= max(times) <= target
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10, help="of each kind, run at once")
    parser.add_argument(
        "--tool-timeout", type=float, default=60, help="over 60 s, tools are regular activities"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        is_met = asyncio.run(run(Path(scratch), options.trials, options.tool_timeout))
        sys.exit(0 if is_met else "A target was missed.")
