"""Things that should cost no more together than alone: the reads of one step, and idle watchers.

python -m benchmarks.side_by_side
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import jingwei
from jingwei import Agent, tool
from jingwei.testing import ScriptedModel, call
from jingwei.workers.devserver import dev_server

READS, WATCHERS, IDLE_SECONDS = 5, 100, 3


@tool(effect="read_only")
def read(page: int, seconds: float) -> str:
    time.sleep(seconds)
    return f"page {page}"


async def time_reads(client: jingwei.Client, model: ScriptedModel) -> float:
    first, *others = (call(read, page=page, seconds=1) for page in range(READS))
    model.steps, began = [sum(others, first), "Done"], time.perf_counter()
    turn = await client.run("reader", "Read them all.")
    assert (turn.text, turn.usage.tool_calls) == ("Done", READS), turn
    return time.perf_counter() - began


async def idle_transactions(
    client: jingwei.Client, watching: jingwei.Client, model: ScriptedModel, count: int
) -> float:
    """Transactions a second that `count` watchers make, each of its own Turn, while nothing happens."""

    async def watch(session: str) -> None:
        async for _ in watching.watch(session):
            pass

    def think(request: object) -> str:
        time.sleep(3 * IDLE_SECONDS)
        return "Done"

    model.steps = [think]
    handles = [await client.start("reader", "Think.") for _ in range(count)]
    watchers = asyncio.gather(*(watch(handle.session_id) for handle in handles))
    await asyncio.sleep(IDLE_SECONDS)
    database, made = watching.journal.database, []
    transact = database.transact
    database.transact = lambda *arguments: made.append(1) or transact(*arguments)
    await asyncio.sleep(IDLE_SECONDS)
    database.transact = transact
    await watchers
    return len(made) / IDLE_SECONDS


async def main(folder: Path) -> None:
    store = f"sqlite:///{folder}/journal.db"
    with ScriptedModel() as model:
        agent = Agent("reader", model=model.model(concurrency=WATCHERS), tools=[read], max_calls=READS)
        async with (
            dev_server(folder / "temporal") as server,
            await jingwei.connect(server.address, store=store) as client,
            await jingwei.connect(server.address, store=store) as watching,
            jingwei.Worker(client, [agent]),
        ):
            seconds = statistics.median([await time_reads(client, model) for _ in range(3)])
            print(f"A Turn with {READS} reads of 1 s in one step: {seconds:.2f} s")
            for count in (1, WATCHERS):
                rate = await idle_transactions(client, watching, model, count)
                print(f"Idle watchers: {count}. Transactions a second: {rate:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
