"""Kill a real worker process inside a tool, to test what your application does next."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from jingwei.client.client import Client
from jingwei.core.data import Frozen
from jingwei.core.errors import ConfigError
from jingwei.host.tools import Tool
from jingwei.testing.scripted import ScriptedModel

_START_SECONDS = 120


class Orders(Frozen):
    """What a worker process is to do. It leaves a file called `ready`, and another called `killed`."""

    agent: str
    address: str
    folder: Path
    tool: str
    when: Literal["before", "after", "never"]
    script: tuple[str, Literal["native", "json"]] | None


@asynccontextmanager
async def kill_worker_in(
    tool: str | Tool,
    *,
    agent: str,
    when: Literal["before", "after"] = "after",
    model: ScriptedModel | None = None,
    env: Mapping[str, str] | None = None,
) -> AsyncIterator[Client]:
    """A client whose worker is killed in its first call of `tool`, and then replaced.

    `agent` is "module:variable". The kill comes just `before` the tool's body, or just `after` it,
    when the effect has happened and nothing is recorded. `model` replaces the model of the agent
    and its sub-agents, and `env` adds to the worker's environment. If the block ends with no kill,
    that is an AssertionError.
    """
    # Imported here so that users of `local` do not wait for Temporal's SDK to load.
    from jingwei.testing.serving import isolated_client
    from jingwei.workers.devserver import dev_server

    if when not in ("before", "after"):
        raise ConfigError('when must be "before" or "after".')
    if not isinstance(agent, str) or ":" not in agent:
        raise ConfigError('The worker imports the agent itself, so give it as "module:variable".')
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="jingwei-")))
        server = await stack.enter_async_context(dev_server(folder))
        client = await stack.enter_async_context(await isolated_client(server.address, folder))
        orders = Orders(
            agent=agent,
            address=server.address,
            folder=folder,
            tool=tool if isinstance(tool, str) else tool.name,
            when=when,
            script=(model.url, model.protocol) if model else None,
        )
        # Entered later, so it is left first: no replacement starts while the workers are being stopped.
        workers = _Workers(await stack.enter_async_context(AsyncExitStack()), env or {})
        replacing = asyncio.create_task(workers.replace(await workers.start(orders), orders))
        stack.push_async_callback(_cancel, replacing)
        yield client
        if not (folder / "killed").exists():
            raise AssertionError(f"Tool {orders.tool!r} never ran, so no worker was killed.")


class _Workers:
    def __init__(self, stack: AsyncExitStack, env: Mapping[str, str]) -> None:
        self._stack = stack
        self._env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **env}

    async def start(self, orders: Orders) -> Process:
        ready, log = orders.folder / "ready", orders.folder / "worker.log"
        ready.unlink(missing_ok=True)
        command = (sys.executable, "-m", "jingwei.testing.crash_worker", orders.model_dump_json())
        with log.open("wb") as errors:
            worker = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stderr=errors, env=self._env)
        self._stack.push_async_callback(_stop, worker)
        async with asyncio.timeout(_START_SECONDS):
            while not ready.exists():
                if worker.returncode is not None:
                    cause = log.read_text(errors="replace")[-2000:]
                    raise ConfigError(f"The worker for {orders.agent!r} did not start:\n{cause}")
                await asyncio.sleep(0.02)
        return worker

    async def replace(self, worker: Process, orders: Orders) -> None:
        await worker.wait()
        await self.start(orders.model_copy(update={"when": "never"}))


async def _stop(worker: Process) -> None:
    with suppress(ProcessLookupError):
        worker.kill()
    await worker.communicate(b"\n")


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
