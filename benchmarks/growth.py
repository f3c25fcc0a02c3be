"""How time, history and the journal grow with the steps of a Turn, and with the Turns of a Session.

    python -m benchmarks.growth

Chat Completions sends the whole conversation with each request, so the last column grows with it:
without end in a Turn, whose window here holds every step, and up to the default window in a Session.
"""

import argparse
import asyncio
import secrets
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from temporalio.client import Client as Temporal

import jingwei
from benchmarks.race.markdown import table
from benchmarks.race.model import ModelServer, Order, model_server
from jingwei import Agent, Budget, Model, tool
from jingwei.workers.devserver import dev_server

RESULT_BYTES = 200
HEADINGS = (
    *("Grows", "Count", "Time, s", "History, kB", "Journal, kB"),
    *("Time each, ms", "Worker CPU each, ms", "History each, kB", "Journal each, kB", "Prompt each, kB"),
)


@tool
async def record(n: int, size: int) -> str:
    """File entry n."""
    return f"receipt {n} {secrets.token_hex(size // 2)}"


def journal_bytes(path: Path) -> int:
    """The pages in use, indexes included, whether or not they have left the write-ahead log."""
    query = "SELECT (page_count - freelist_count) * page_size"
    query += " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchone()[0]


async def history_bytes(temporal: Temporal, session: str, turns: int) -> int:
    async with asyncio.timeout(120):  # The server's index trails its writes.
        while True:
            runs = [run async for run in temporal.list_workflows(f"WorkflowId = '{session}'")]
            if sum(run.close_time is not None for run in runs) >= turns:
                return sum(run.raw_info.history_size_bytes for run in runs)
            await asyncio.sleep(0.2)


async def measure(address: str, server: ModelServer, folder: Path, grows: str, count: int) -> list[object]:
    name = f"{grows.split()[0]}-{count}"
    journal, in_one_turn = folder / f"{name}.db", grows.startswith("Steps")
    # The answer is a step too.
    order, turns = (Order(steps=count - 1, size=RESULT_BYTES), 1) if in_one_turn else (Order(), count)
    window = {"context_window": 1_000_000} if in_one_turn else {}
    agent = Agent(
        name,
        model=Model("scripted", base_url=server.url, native_tools=True, **window),
        tools=[record],
        max_steps=1024,
        budget=Budget(steps=1024, model_requests=1024, tool_calls=1024, input_tokens=10**9),
    )
    async with (
        await jingwei.connect(address, store=f"sqlite:///{journal}") as client,
        jingwei.Worker(client, [agent]),
    ):
        await client.run(agent, str(Order(steps=1)))  # warm-up
        empty, sent = journal_bytes(journal), (await server.tally()).request_bytes
        began, cpu = time.perf_counter(), time.process_time()
        for _ in range(turns):
            turn = await client.run(agent, str(order), session=name)
            if (turn.text, turn.usage.tool_calls) != (order.answer, order.steps):
                raise SystemExit(f"{name} went wrong: {turn.message or turn.text}")
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        stored, sent = journal_bytes(journal) - empty, (await server.tally()).request_bytes - sent
    history = await history_bytes(await Temporal.connect(address), name, turns)
    each = (1000 * seconds, 1000 * cpu, history / 1000, stored / 1000, sent / 1000)
    return [grows, count, seconds, history / 1000, stored / 1000, *(total / count for total in each)]


async def main(counts: tuple[int, ...]) -> None:
    with tempfile.TemporaryDirectory(prefix="jingwei-growth-") as scratch:
        async with model_server() as model, dev_server(Path(scratch, "temporal")) as server:
            rows = [
                await measure(server.address, model, Path(scratch), grows, count)
                for grows in ("Steps of one Turn", "Turns of one Session")
                for count in counts
            ]
    print(table(HEADINGS, rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="stop at 100, not 1000")
    asyncio.run(main((10, 100) if parser.parse_args().quick else (10, 100, 1000)))
