"""A process that serves an APP, says when it is ready, and drains when it is told to stop."""

import asyncio
import signal
import socket
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING

import click

from jingwei.cli.app import load_app
from jingwei.cli.interrupts import caught
from jingwei.cli.terminal import Terminal, exact
from jingwei.client.client import Client
from jingwei.client.connect import connect
from jingwei.workers.embedded import serve_all
from jingwei.workers.observe import configure_logging, observed
from jingwei.workers.worker import Pool, Worker

if TYPE_CHECKING:  # It needs an extra.
    from jingwei.cli.console import Console

_TITLES = {
    "console_url": "Console",
    "address": "Temporal",
    "ui_url": "Web UI",
    "http_url": "Health and metrics",
}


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
        self.app = load_app(app)

    async def with_temporal(self, port: int | None, ui_port: int | None, console: "Console | None") -> None:
        port = if_free(7233) if port is None else port
        ui_port = if_free(8233) if ui_port is None else ui_port
        with caught(signal.SIGINT, signal.SIGTERM) as stop:
            async with (
                serve_all(self.app.agents, port=port, ui_port=ui_port) as (server, client, worker),
                observed(worker, *self._http) as url,
                self._open(console, client, server.ui_url) as link,
            ):
                await self._serve(
                    worker, stop, console_url=link, address=server.address, ui_url=server.ui_url, http_url=url
                )

    async def as_worker(self, pools: dict[str, Pool], console: "Console | None" = None) -> None:
        with caught(signal.SIGINT, signal.SIGTERM) as stop:
            async with await connect() as client:
                worker = Worker(client, self.app.agents, pools=pools)
                async with observed(worker, *self._http) as url, worker, self._open(console, client) as link:
                    await self._serve(worker, stop, console_url=link, http_url=url)

    async def without_worker(self, console: "Console") -> None:
        with caught(signal.SIGINT, signal.SIGTERM) as stop:
            async with await connect() as client, self._open(console, client) as link:
                agents = [agent.name for agent in self.app.agents]
                self._announce(
                    "server.ready",
                    f"Server ready: serving {', '.join(agents)}, with no worker.",
                    {"agents": agents, "console_url": link},
                )
                await stop.wait()

    def _open(
        self, console: "Console | None", client: Client, ui_url: str | None = None
    ) -> AbstractAsyncContextManager[str | None]:
        return console.open(client, self.app.agents, ui_url) if console else nullcontext()

    async def _serve(self, worker: Worker, stop: asyncio.Event, **places: str | None) -> None:
        agents, pools = [agent.name for agent in worker.agents], sorted(worker.pools)
        work = [*(["Turns"] if worker.turns else []), *(f"pool {name}" for name in pools)]
        facts = {"agents": agents, "pools": pools, "turns": worker.turns, **places}
        sentence = f"Worker ready: serving {', '.join(work)} for {', '.join(agents)}."
        self._announce("worker.ready", sentence, facts)

        failure, stopping = asyncio.create_task(worker.wait()), asyncio.create_task(stop.wait())
        done, unfinished = await asyncio.wait((failure, stopping), return_when=asyncio.FIRST_COMPLETED)
        for task in unfinished:
            task.cancel()
        if failure in done:
            failure.result()
        self.say(
            ["Stopping once running tools finish. Ctrl-C again stops at once."], {"event": "worker.draining"}
        )

    def _announce(self, event: str, sentence: str, facts: Mapping[str, object]) -> None:
        lines = [f"{title}: {facts[name]}" for name, title in _TITLES.items() if facts.get(name)]
        self.say([*lines, f"{sentence} Ctrl-C stops it."], {"event": event, **facts})
        if self._terminal.as_json:
            self._terminal.json({"status": "ready", **facts})

    def say(self, lines: list[str], event: dict[str, object]) -> None:
        """Scripts wait for these lines, so no log level hides them."""
        if self._log_json:
            click.echo(exact({**event, "level": "info"}), err=True)
            return
        for line in lines:
            self._terminal.note(line)
