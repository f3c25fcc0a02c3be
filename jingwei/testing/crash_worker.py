"""The worker process of `kill_worker_in`."""

import asyncio
import os
import signal
import sys
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

from jingwei.core.data import JsonObject
from jingwei.host.agent import Agent, family
from jingwei.host.tools import Tool, ToolContext
from jingwei.testing.crash import Orders
from jingwei.testing.scripted import model_at
from jingwei.testing.serving import isolated_client, whole_worker


def _arm(orders: Orders) -> None:
    """Patch the class, since a toolset's tools do not exist until the worker starts."""
    start = Tool.start

    def die(*_: object) -> None:
        (orders.folder / "killed").touch()
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    def fatal(tool: Tool, arguments: JsonObject, context: ToolContext) -> asyncio.Future[Any]:
        if tool.name != orders.tool:
            return start(tool, arguments, context)
        if orders.when == "before":
            die()
        body = start(tool, arguments, context)
        body.add_done_callback(die)  # Added first, so it runs before the result can be recorded.
        return body

    patch.object(Tool, "start", fatal).start()


async def _serve(agent: Agent[Any], orders: Orders) -> None:
    async with (
        await isolated_client(orders.address, orders.folder) as client,
        whole_worker(client, [agent]) as worker,
    ):
        tools = sorted({name for compiled in worker.services.agents.values() for name in compiled.tools})
        if orders.tool not in tools:
            sys.exit(f"Agent {agent.name!r} has no tool {orders.tool!r}. It has {tools}.")
        (orders.folder / "ready").touch()
        await asyncio.to_thread(sys.stdin.read)  # It ends if the test's own process dies.


def main() -> None:
    orders = Orders.model_validate_json(sys.argv[1])
    agent = resolve_name(orders.agent)
    if not isinstance(agent, Agent):
        sys.exit(f"{orders.agent!r} is not an Agent.")
    if orders.script:
        for member in family(agent):
            member.model = model_at(*orders.script)
    if orders.when != "never":
        _arm(orders)
    asyncio.run(_serve(agent, orders))


if __name__ == "__main__":
    main()
