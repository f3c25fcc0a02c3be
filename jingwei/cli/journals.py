"""The journal alone, which spares a command the import of Temporal's SDK."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from jingwei.cli.terminal import Terminal
from jingwei.core.errors import JingweiError
from jingwei.host import settings
from jingwei.journal.journal import Journal


@asynccontextmanager
async def existing_journal() -> AsyncIterator[Journal]:
    journal = await Journal.open(settings.store_url(), settings.cipher(), create=False)
    try:
        yield journal
    finally:
        await journal.close()


async def erase_remains(terminal: Terminal, journal: Journal, deleted: Sequence[str]) -> None:
    """Remove what these Sessions left in the database's files and in Temporal, and say what stays."""
    if not await journal.database.scrub():
        terminal.note("Deleted text may remain in the database's files. See docs/backups.md to remove it.")
    if not deleted:
        return

    from jingwei.client.connect import connect_temporal
    from jingwei.client.erasure import erase_history

    erased = 0
    try:
        temporal = await connect_temporal()
        for session in deleted:
            await erase_history(temporal, session, journal.id)
            erased += 1
    except JingweiError as error:
        terminal.note(
            f"Temporal keeps the history, with its messages, of {len(deleted) - erased} deleted Session(s) "
            f"until its retention period ends. {error}"
        )
