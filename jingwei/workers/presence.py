"""Signing a worker in at the journal, for as long as its process is alive and not frozen."""

import asyncio
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from jingwei.core.errors import JournalError
from jingwei.journal import presence
from jingwei.journal.sql import Database


@asynccontextmanager
async def present(database: Database, worker: str, queues: Sequence[str]) -> AsyncIterator[None]:
    """It has a thread of its own: a tool that blocks the event loop is still at work on its claim."""
    leaving = threading.Event()

    async def keep_signing_in() -> None:
        while not leaving.wait(presence.INTERVAL):
            with suppress(JournalError):  # Turns report that for themselves.
                await presence.announce(database, worker, queues)

    await presence.announce(database, worker, queues)
    thread = threading.Thread(
        target=lambda: asyncio.run(keep_signing_in()), name="jingwei-presence", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        leaving.set()
        await asyncio.to_thread(thread.join, presence.INTERVAL)
        if not thread.is_alive():  # Otherwise the journal is not answering, and the entry lapses by itself.
            with suppress(JournalError):
                await presence.announce(database, worker, ())
