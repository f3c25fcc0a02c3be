"""Real worker processes on a throwaway Temporal and PostgreSQL, for the pool and parking benchmarks."""

import asyncio
import os
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import jingwei
from jingwei.testing import ScriptedModel
from jingwei.workers.devserver import dev_server
from jingwei.workflows.wire import SEARCH_ATTRIBUTES
from tests.support.postgres import Postgres


def scripted():
    """The model, as a worker's process finds it."""
    url = os.environ.get("MODEL_URL", "http://127.0.0.1:1/v1")
    return jingwei.Model("scripted", base_url=url, native_tools=True)


@asynccontextmanager
async def fleet(app, step):
    """Gives a client, and a function that starts `jingwei worker APP` with some options."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = await stack.enter_async_context(dev_server(folder, search_attributes=SEARCH_ATTRIBUTES))
        os.environ["TEMPORAL_ADDRESS"] = server.address
        os.environ["JINGWEI_STORE"] = stack.enter_context(Postgres()).new_database()
        os.environ["MODEL_URL"] = stack.enter_context(ScriptedModel(step)).url

        async def stop(process):
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()

        async def start_worker(*options):
            command = [Path(sys.executable).with_name("jingwei"), "worker", app, *options]
            process = await asyncio.create_subprocess_exec(
                *command, "--json", "--log-level=error", stdout=asyncio.subprocess.PIPE
            )
            stack.push_async_callback(stop, process)
            if not await process.stdout.readline():
                raise SystemExit("A worker did not start.")
            return process

        yield await stack.enter_async_context(await jingwei.connect()), start_worker


async def in_parallel(count, width, work):
    """Await `work(index)` for each index, `width` at a time."""
    indexes = iter(range(count))

    async def lane():
        for index in indexes:
            await work(index)

    await asyncio.gather(*(lane() for _ in range(width)))
