"""Commands that say what waits, what was said, who decided and what it cost. They need only the journal."""

from typing import TYPE_CHECKING, Any

import click

from jingwei.cli import options
from jingwei.cli.command import Body, command

if TYPE_CHECKING:
    from jingwei.cli.terminal import Terminal


def _report_options(body: Body) -> Body:
    for option in (
        click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet."),
        click.option("--until", metavar="TIME", callback=options.parse_time, help="Only before this time."),
        click.option(
            "--since",
            metavar="TIME",
            callback=options.parse_time,
            help="Only from this time on, such as 2030-01-31 (in UTC) or 7d (ago).",
        ),
        options.only_agent,
        options.only_labels,
    ):
        body = option(body)
    return body


def _check_format(terminal: "Terminal", as_csv: bool) -> None:
    if as_csv and terminal.as_json:
        raise click.UsageError("Give either --csv or --json.")


@command("inbox")
@options.only_labels
@options.only_agent
@click.option(
    "--kind",
    multiple=True,
    type=click.Choice(["question", "approval", "checkpoint", "review", "budget"], case_sensitive=False),
    help="Only this kind. May be repeated. Default: all.",
)
@click.option("--tool", metavar="NAME", help="Only calls of this tool.")
async def inbox(terminal: "Terminal", kind: tuple[str, ...], **filters: Any) -> None:
    """List all that waits for a person, oldest first."""
    from typing import get_args

    from jingwei.cli.journals import existing_journal
    from jingwei.cli.listings import print_inbox
    from jingwei.journal.reading.inbox import InboxKind, inbox

    async with existing_journal() as journal:
        items = [item async for item in inbox(journal, kind=kind or get_args(InboxKind), **filters)]
    if terminal.as_json:
        terminal.json([item.model_dump(mode="json") for item in items])
    elif items:
        print_inbox(terminal, items)
    else:
        terminal.note(
            "Nothing that matches is waiting." if kind or any(filters.values()) else "Nothing waits."
        )


@command("conversation")
@options.session
async def conversation(terminal: "Terminal", session: str) -> None:
    """Print all that was said and done in a Session."""
    from jingwei.cli.journals import existing_journal
    from jingwei.cli.listings import print_conversation
    from jingwei.journal.reading import transcript

    async with existing_journal() as journal:
        entries = await transcript.conversation(journal, session)
    if terminal.as_json:
        terminal.json([entry.model_dump(mode="json") for entry in entries])
    else:
        print_conversation(terminal, entries)


@command("audit")
@click.option("--session", metavar="NAME", help="Only this Session's.")
@_report_options
async def audit(terminal: "Terminal", session: str | None, as_csv: bool, **filters: Any) -> None:
    """List who decided what, oldest first.

    That is each approval, edit, denial, review, grant and cancel.
    """
    from jingwei.cli.journals import existing_journal
    from jingwei.cli.listings import print_audit, write_audit
    from jingwei.journal import standing
    from jingwei.journal.reading.audit import audit

    _check_format(terminal, as_csv)
    async with existing_journal() as journal:
        if session is not None:  # A mistyped name must not pass for a Session in which nobody decided.
            await journal.transact(session, standing.latest, "read")
        entries = [entry async for entry in audit(journal, session=session, **filters)]
    if terminal.as_json:
        terminal.json([entry.model_dump(mode="json") for entry in entries])
    elif as_csv:
        write_audit(terminal, entries)
    elif entries:
        print_audit(terminal, entries)
    else:
        terminal.note("No decision was found.")


@command("usage")
@click.option(
    "--by",
    metavar="GROUP",
    multiple=True,
    callback=options.parse_groups,
    help="A row for each agent, model, session, hour, day, month or label:NAME. May be repeated.",
)
@click.option("--model", metavar="NAME", help="Only this model's.")
@_report_options
async def usage(terminal: "Terminal", by: list[str], as_csv: bool, **filters: Any) -> None:
    """Add up what Turns have used and cost."""
    from jingwei.cli.journals import existing_journal
    from jingwei.cli.listings import print_usage, write_usage
    from jingwei.journal.reading.spending import usage

    _check_format(terminal, as_csv)
    async with existing_journal() as journal:
        rows = await usage(journal, by=by, **filters)
    if terminal.as_json:
        terminal.json([row.model_dump(mode="json") for row in rows])
    elif as_csv:
        write_usage(terminal, by, rows)
    elif rows:
        print_usage(terminal, by, rows)
    else:
        terminal.note("No Turn was found.")


COMMANDS = [inbox, conversation, audit, usage]
