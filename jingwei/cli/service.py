"""A process that serves an APP, says when it is ready, and drains when it is told to stop."""

import asyncio
import signal
import socket

import click

from jingwei.cli.app import load_agents
from jingwei.cli.interrupts import caught
from jingwei.cli.terminal import Terminal, exact
from jingwei.client.connect import connect
from jingwei.workers.embedded import serve_all
from jingwei.workers.observe import configure_logging, observed
from jingwei.workers.worker import Pool, Worker

_TITLES = {"address": "Temporal", "ui_url": "Web UI", "http_url": "Health and metrics"}


def if_free(port: int) -> int:
    """This port, or 0 for any other."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return 0
    return port


class Service:
    def __init__(
        self,
        terminal: Terminal,
        app: str,
        http_port: int | None,
        http_host: str,
        log_level: str,
        log_json: bool,
    ) -> None:
        configure_logging(log_level, log_json)
        self._terminal, self._http, self._log_json = terminal, (http_port, http_host), log_json
        self._agents = load_agents(app)

    async def with_temporal(self, port: int | None, ui_port: int | None) -> None:
        port = if_free(7233) if port is None else port
        ui_port = if_free(8233) if ui_port is None else ui_port
        with caught(signal.SIGINT, signal.SIGTERM) as stop:
            async with (
                serve_all(self._agents, port=port, ui_port=ui_port) as (server, _, worker),
                observed(worker, *self._http) as url,
            ):
                await self._serve(worker, stop, address=server.address, ui_url=server.ui_url, http_url=url)

    async def as_worker(self, pools: dict[str, Pool]) -> None:
        with caught(signal.SIGINT, signal.SIGTERM) as stop:
            async with await connect() as client:
                worker = Worker(client, self._agents, pools=pools)
                async with observed(worker, *self._http) as url, worker:
                    await self._serve(worker, stop, http_url=url)

    async def _serve(self, worker: Worker, stop: asyncio.Event, **places: str | None) -> None:
        agents, pools = [agent.name for agent in worker.agents], sorted(worker.pools)
        work = [*(["Turns"] if worker.turns else []), *(f"pool {name}" for name in pools)]
        facts = {"agents": agents, "pools": pools, "turns": worker.turns, **places}
        lines = [f"{_TITLES[name]}: {place}" for name, place in places.items() if place]
        lines.append(f"Worker ready: serving {', '.join(work)} for {', '.join(agents)}. Ctrl-C stops it.")
        self._say(lines, {"event": "worker.ready", **facts})
        if self._terminal.as_json:
            self._terminal.json({"status": "ready", **facts})

        failure, stopping = asyncio.create_task(worker.wait()), asyncio.create_task(stop.wait())
        done, unfinished = await asyncio.wait((failure, stopping), return_when=asyncio.FIRST_COMPLETED)
        for task in unfinished:
            task.cancel()
        if failure in done:
            failure.result()
        self._say(
            ["Stopping once running tools finish. Ctrl-C again stops at once."], {"event": "worker.draining"}
        )

    def _say(self, lines: list[str], event: dict[str, object]) -> None:
        """Scripts wait for these lines, so no log level hides them."""
        if self._log_json:
            click.echo(exact({**event, "level": "info"}), err=True)
            return
        for line in lines:
            self._terminal.note(line)
