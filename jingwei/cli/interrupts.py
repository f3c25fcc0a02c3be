"""Hearing of Ctrl-C and of requests to end."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager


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
