"""The command that gives an APP's agents a page and an API."""

from typing import TYPE_CHECKING, Any

import click

from jingwei.cli.command import command
from jingwei.cli.serving import PORT, service_options, ui_port_option

if TYPE_CHECKING:
    from jingwei.cli.terminal import Terminal


@command("serve")
@click.argument("source", metavar="APP")
@click.option("--port", type=PORT, metavar="PORT", help="Default: 8321, or any free one.")
@click.option("--host", metavar="HOST", default="127.0.0.1", show_default=True, help="Where to listen.")
@click.option("--authenticate", metavar="NAME", help="A function in APP that takes the place of the token.")
@click.option(
    "--allow-host",
    "hosts",
    metavar="NAME",
    multiple=True,
    envvar="JINGWEI_ALLOW_HOST",
    show_envvar=True,
    help="A name that the server is reached by. May be repeated.",
)
@click.option(
    "--allow-origin", "origins", metavar="URL", multiple=True, help="A site whose pages may call the API."
)
@click.option("--no-worker", is_flag=True, help="Leave the Turns to other processes.")
@click.option(
    "--temporal-ui",
    metavar="URL",
    envvar="JINGWEI_TEMPORAL_UI",
    show_envvar=True,
    help="The Web UI of a running Temporal, for links to it.",
)
@ui_port_option
@service_options
async def serve(
    terminal: "Terminal",
    source: str,
    port: int | None,
    host: str,
    authenticate: str | None,
    hosts: tuple[str, ...],
    origins: tuple[str, ...],
    no_worker: bool,
    temporal_ui: str | None,
    ui_port: int | None,
    **options: Any,
) -> None:
    """Serve a chat, an inbox and an HTTP API for APP's agents.

    It uses a running Temporal if one is configured, and embeds one otherwise. Requests need the token
    in JINGWEI_TOKEN. Without that, it makes one and prints it in the link.
    """
    from jingwei.cli.console import Console
    from jingwei.cli.service import Service
    from jingwei.client.connect import configured_address

    service = Service(terminal, source, **options)
    console = Console(
        host=host,
        port=port,
        authenticate=service.app.function(authenticate) if authenticate else None,
        hosts=hosts,
        origins=origins,
        temporal_ui=temporal_ui,
    )
    if no_worker:
        await service.without_worker(console)
    elif configured_address():
        await service.as_worker({}, console)
    else:
        await service.with_temporal(0, ui_port, console)
