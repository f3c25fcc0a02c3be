"""Commands that read or maintain the journal. They work while Temporal is down."""

from typing import TYPE_CHECKING, Any

import click

from jingwei.cli import options
from jingwei.cli.command import command
from jingwei.core.errors import Refused

if TYPE_CHECKING:
    from jingwei.cli.terminal import Terminal


@command("show")
@options.session
@click.option("--all", "everything", is_flag=True, help="Show every Task, not only the latest.")
async def show(terminal: "Terminal", session: str, everything: bool) -> None:
    """Show what happened in a Session, and what to do next."""
    from jingwei.cli.journals import existing_journal
    from jingwei.cli.timeline import show_session

    async with existing_journal() as journal:
        await show_session(terminal, journal, session, everything=everything)


@command("list")
@click.option("--waiting", is_flag=True, help="Only those that need a person.")
@options.only_agent
@options.only_labels
@click.option("--limit", type=click.IntRange(1, 10**9), metavar="N", help="Default: 100, or all that wait.")
async def list_sessions(terminal: "Terminal", waiting: bool, limit: int | None, **filters: Any) -> None:
    """List Sessions, the latest first."""
    from jingwei.cli.journals import existing_journal
    from jingwei.cli.tables import print_sessions
    from jingwei.journal.reading import sessions

    if limit is None and not waiting:
        limit = 100
    one_more = None if limit is None else limit + 1
    try:
        async with existing_journal() as journal:
            found = await sessions.list_sessions(journal, waiting=waiting, limit=one_more, **filters)
    except Refused as refusal:
        if refusal.reason != "no_journal":
            raise
        terminal.note(str(refusal))
        return terminal.json([]) if terminal.as_json else None
    if terminal.as_json:
        terminal.json([summary.model_dump() for summary in found[:limit]])
    elif found:
        print_sessions(terminal, found[:limit])
    elif any(filters.values()):
        terminal.note("No Session matches.")
    else:
        terminal.note("No Session is waiting." if waiting else "There are no Sessions.")
    if len(found) == one_more:
        terminal.note(f"These are the latest {limit}. Raise --limit to see more.")


@command("export")
@options.session
async def export(terminal: "Terminal", session: str) -> None:
    """Print a Session's journal as JSON Lines."""
    from jingwei.cli.journals import existing_journal
    from jingwei.journal import upkeep

    async with existing_journal() as journal:
        async for record in upkeep.export(journal, session):
            terminal.json(record)


@command("delete")
@options.session
async def delete(terminal: "Terminal", session: str) -> None:
    """Delete a Session that has ended, for good."""
    from jingwei.cli.journals import erase_remains, existing_journal
    from jingwei.journal import upkeep

    async with existing_journal() as journal:
        await upkeep.delete(journal, session)
        await erase_remains(terminal, journal, [session])
    terminal.either(f"Deleted Session {session!r}.", {"deleted": 1, "session_id": session})


@command("prune")
@click.option(
    "--older-than", metavar="AGE", required=True, callback=options.parse_age, help="Such as 30d or 12h."
)
async def prune(terminal: "Terminal", older_than: float) -> None:
    """Delete Sessions that ended long ago.

    Those that run, wait or have a call with an unknown outcome stay.
    """
    from jingwei.cli.journals import erase_remains, existing_journal
    from jingwei.journal import upkeep

    async with existing_journal() as journal:
        deleted = await upkeep.prune(journal, older_than)
        await erase_remains(terminal, journal, deleted)
    terminal.either(f"Sessions deleted: {len(deleted)}.", {"deleted": len(deleted)})


@command("backup")
@click.argument("target")
async def backup(terminal: "Terminal", target: str) -> None:
    """Back the journal up to a new file.

    Workers may go on running. TARGET is a path, and the file is itself a SQLite journal.
    """
    from jingwei.cli.journals import existing_journal
    from jingwei.journal.backup import backup

    async with existing_journal() as journal:
        sessions = await backup(journal, target)
    terminal.either(f"Sessions backed up to {target}: {sessions}.", {"backed_up": sessions})


@command("copy")
@click.argument("target_url")
async def copy(terminal: "Terminal", target_url: str) -> None:
    """Copy the journal into an empty one.

    Stop the workers first. TARGET_URL is postgresql://... or sqlite:///path.
    """
    from contextlib import AsyncExitStack

    from jingwei.cli.journals import existing_journal
    from jingwei.journal.backup import copy
    from jingwei.journal.journal import Journal

    async with existing_journal() as source, AsyncExitStack() as stack:
        target = await Journal.open(target_url, source.cipher)
        stack.push_async_callback(target.close)
        copied = await copy(source, target)
    terminal.either(f"Sessions copied: {copied}. Set JINGWEI_STORE to the new journal.", {"copied": copied})


COMMANDS = [show, list_sessions, export, delete, prune, backup, copy]
