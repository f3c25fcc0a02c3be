"""The journal alone, which spares a command the import of Temporal's SDK."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from jingwei.host import settings
from jingwei.journal.journal import Journal


@asynccontextmanager
async def existing_journal() -> AsyncIterator[Journal]:
    journal = await Journal.open(settings.store_url(), settings.cipher(), create=False)
    try:
        yield journal
    finally:
        await journal.close()
