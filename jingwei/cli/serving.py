"""Commands that serve an APP until they are stopped."""

from typing import TYPE_CHECKING, Any

import click

from jingwei.cli.command import Body, command
from jingwei.core.errors import ConfigError

if TYPE_CHECKING:
    from jingwei.cli.terminal import Terminal

PORT = click.IntRange(0, 65535)
ui_port_option = click.option(
    "--ui-port",
    type=PORT,
    metavar="PORT",
    help="For the embedded Temporal's Web UI. Default: 8233, or any free one.",
)


def service_options(body: Body) -> Body:
    levels = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
    for option in (
        click.option("--log-json", is_flag=True, help="Write logs as JSON Lines."),
        click.option("--log-level", type=levels, default="info", show_default=True),
        click.option(
            "--http-host",
            metavar="HOST",
            envvar="JINGWEI_HTTP_HOST",
            show_envvar=True,
            default="127.0.0.1",
            show_default=True,
            help="Where those endpoints listen.",
        ),
        click.option(
            "--http-port",
            type=PORT,
            metavar="PORT",
            envvar="JINGWEI_HTTP_PORT",
            show_envvar=True,
            help="Serve /healthz, /readyz and /metrics.",
        ),
    ):
        body = option(body)
    return body


@command("dev")
@click.argument("source", metavar="APP")
@click.option("--port", type=PORT, metavar="PORT", help="For Temporal. Default: 7233, or any free one.")
@ui_port_option
@click.option("--console-port", type=PORT, metavar="PORT", help="Default: 8321, or any free one.")
@service_options
async def dev(
    terminal: "Terminal",
    source: str,
    port: int | None,
    ui_port: int | None,
    console_port: int | None,
    **options: Any,
) -> None:
    """Run Temporal, its Web UI, a worker and the console for APP.

    APP is a Python file or a module. State is kept in ./.jingwei, where other commands find it.
    """
    from jingwei.cli.service import Service

    service = Service(terminal, source, **options)
    try:
        from jingwei.cli.console import Console
    except ConfigError as missing_extra:
        service.say([f"There is no console. {missing_extra}"], {"event": "console.not_installed"})
        await service.with_temporal(port, ui_port, None)
    else:
        await service.with_temporal(port, ui_port, Console(port=console_port))


@command("worker")
@click.argument("source", metavar="APP")
@click.option("--pool", "pools", metavar="NAME", multiple=True, help="Serve only this pool. May be repeated.")
@click.option("--concurrency", type=int, metavar="N", help="Calls at once in each pool, in this worker.")
@click.option("--rate", type=float, metavar="R", help="Calls a second in each pool, across its workers.")
@service_options
async def worker(
    terminal: "Terminal",
    source: str,
    pools: tuple[str, ...],
    concurrency: int | None,
    rate: float | None,
    **options: Any,
) -> None:
    """Serve APP's agents on a running Temporal.

    APP is a Python file or a module. SIGTERM and Ctrl-C let running tools finish first.
    """
    given: dict[str, Any] = {"concurrency": concurrency, "rate": rate}
    limits = {name: value for name, value in given.items() if value is not None}
    if limits and not pools:
        raise click.UsageError("--concurrency and --rate limit a pool. Name it with --pool.")

    from jingwei.cli.service import Service
    from jingwei.workers.worker import Pool

    await Service(terminal, source, **options).as_worker(dict.fromkeys(pools, Pool(**limits)))


COMMANDS = [dev, worker]
