"""Commands that serve an APP until they are stopped."""

from typing import TYPE_CHECKING, Any

import click

from jingwei.cli.command import Body, command

if TYPE_CHECKING:
    import asyncio

    from jingwei.cli.terminal import Terminal
    from jingwei.workers.worker import Worker

_PORT = click.IntRange(0, 65535)


def _observing_options(body: Body) -> Body:
    levels = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
    for option in (
        click.option("--log-json", is_flag=True, help="Write logs as JSON Lines."),
        click.option("--log-level", type=levels, default="info", show_default=True),
    ):
        body = option(body)
    return body


@command("dev")
@click.argument("source", metavar="APP")
@click.option("--port", type=_PORT, metavar="PORT", help="For Temporal. Default: 7233, or any free one.")
@click.option("--ui-port", type=_PORT, metavar="PORT", help="For the Web UI. Default: 8233, or any free one.")
@_observing_options
async def dev(
    terminal: "Terminal", source: str, port: int | None, ui_port: int | None, log_level: str, log_json: bool
) -> None:
    """Run Temporal, its Web UI and a worker for APP.

    APP is a Python file or a module. State is kept in ./.jingwei, where other commands find it.
    """
    import signal

    from jingwei.cli.access import caught
    from jingwei.cli.app import load_agents
    from jingwei.cli.logs import configure_logging
    from jingwei.workers.embedded import serve_all

    configure_logging(log_level, log_json)
    agents = load_agents(source)
    port = if_free(7233) if port is None else port
    ui_port = if_free(8233) if ui_port is None else ui_port
    with caught(signal.SIGINT, signal.SIGTERM) as stop:
        async with serve_all(agents, port=port, ui_port=ui_port) as (server, _, worker):
            terminal.note(f"Temporal: {server.address}")
            terminal.note(f"Web UI:   {server.ui_url}")
            await _serve(terminal, worker, stop, {"address": server.address, "ui_url": server.ui_url})


@command("worker")
@click.argument("source", metavar="APP")
@click.option("--pool", "pools", metavar="NAME", multiple=True, help="Serve only this pool. May be repeated.")
@click.option("--concurrency", type=int, metavar="N", help="Calls at once in each pool, in this worker.")
@click.option("--rate", type=float, metavar="R", help="Calls a second in each pool, across its workers.")
@_observing_options
async def worker(
    terminal: "Terminal",
    source: str,
    pools: tuple[str, ...],
    concurrency: int | None,
    rate: float | None,
    log_level: str,
    log_json: bool,
) -> None:
    """Serve APP's agents on a running Temporal.

    APP is a Python file or a module. SIGTERM and Ctrl-C let running tools finish first.
    """
    import signal

    from jingwei.cli.access import caught
    from jingwei.cli.app import load_agents
    from jingwei.cli.logs import configure_logging
    from jingwei.client.connect import connect
    from jingwei.workers.worker import Pool, Worker

    limits: dict[str, Any] = {"concurrency": concurrency, "rate": rate}
    limits = {name: value for name, value in limits.items() if value is not None}
    if limits and not pools:
        raise click.UsageError("--concurrency and --rate limit a pool. Name it with --pool.")
    configure_logging(log_level, log_json)
    agents, served = load_agents(source), dict.fromkeys(pools, Pool(**limits))
    with caught(signal.SIGINT, signal.SIGTERM) as stop:
        async with await connect() as client, Worker(client, agents, pools=served) as serving:
            await _serve(terminal, serving, stop, {})


def if_free(port: int) -> int:
    """This port, or 0 for any other."""
    import socket

    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return 0
    return port


async def _serve(
    terminal: "Terminal", worker: "Worker", stop: "asyncio.Event", facts: dict[str, Any]
) -> None:
    import asyncio

    agents, pools = [agent.name for agent in worker.agents], sorted(worker.pools)
    work = [*(["Turns"] if worker.turns else []), *(f"pool {name}" for name in pools)]
    terminal.note(
        f"Worker ready: serving {', '.join(work)} for {', '.join(agents)}. Ctrl-C stops it.", "green"
    )
    if terminal.as_json:
        terminal.json({"status": "ready", "agents": agents, "pools": pools, "turns": worker.turns, **facts})
    failure, stopping = asyncio.create_task(worker.wait()), asyncio.create_task(stop.wait())
    done, unfinished = await asyncio.wait((failure, stopping), return_when=asyncio.FIRST_COMPLETED)
    for task in unfinished:
        task.cancel()
    if failure in done:
        failure.result()
    terminal.note("Stopping once running tools have finished. Ctrl-C again stops at once.")


COMMANDS = [dev, worker]
