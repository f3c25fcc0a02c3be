"""The ways in which a command gets a client, and hears of signals."""

import asyncio
import signal
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from jingwei.client.client import Client
from jingwei.client.connect import connect


@asynccontextmanager
async def reach(app: str | None, *, create: bool = False) -> AsyncIterator[Client]:
    """A client for Turns: on the running Temporal, or on one embedded to serve `app`."""
    if app is None:
        # Connecting late lets `grant` and `resolve` do what needs only the journal.
        async with await connect(lazy=not create) as client:
            yield client
        return

    from jingwei.cli.app import load_agents
    from jingwei.cli.logs import configure_logging
    from jingwei.workers.embedded import embedded

    configure_logging("warning", False)
    async with embedded(*load_agents(app)) as client:
        yield client


@contextmanager
def caught(*signals: signal.Signals) -> Iterator[asyncio.Event]:
    """The first of these signals sets the event. A second one ends the process at once."""
    event, loop = asyncio.Event(), asyncio.get_running_loop()

    def handle(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(event.set)

    before = {number: signal.signal(number, handle) for number in signals}
    try:
        yield event
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
