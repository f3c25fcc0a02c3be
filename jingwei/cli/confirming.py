"""Showing a call before an answer lets it run, so that a command typed twice cannot answer two calls."""

import sys

from jingwei.cli.advice import request
from jingwei.cli.keyboard import Keyboard, yes_or_no
from jingwei.cli.terminal import Terminal, exact
from jingwei.client.client import Client
from jingwei.core.answers import Answer
from jingwei.core.data import JsonObject
from jingwei.core.errors import Refused, SessionBusy
from jingwei.core.report import Pending
from jingwei.core.turn_states import admit
from jingwei.journal import calls, standing
from jingwei.journal.log import SessionLog


async def must_ask(client: Client, session: str, to: str | None, request_id: str | None) -> bool:
    """Not if the command says which call it means: by `--to`, or as the retry of an earlier request."""
    if to is not None or not sys.stdin.isatty():
        return False
    earlier = await client.journal.transact(
        session, lambda log: standing.answer_with_id(log, request_id), "read"
    )
    return earlier is None


async def confirm_approval(
    terminal: Terminal, client: Client, session: str, arguments: JsonObject | None
) -> Pending:
    """The approval that the person saw and agreed to."""
    report = await client.report(session)
    admit(report, Answer(to=report.turn_id, kind="approve", arguments=arguments))
    assert report.pending is not None
    terminal.note(request(report.pending), "bold")
    if arguments is not None:
        terminal.note(f"It would run with your arguments instead: {exact(arguments)}", "bold")
    await _insist_on_yes(terminal, "Approve? [y/n] ")
    return report.pending


async def confirm_review(terminal: Terminal, client: Client, session: str, *, executed: bool) -> Pending:
    """The call with an unknown outcome that the person saw, and spoke for."""
    if (await client.report(session)).status == "running":  # Its call may yet end, and another be lost.
        raise SessionBusy(session)
    pending = await client.journal.transact(session, _review, "read")
    terminal.note(request(pending), "bold")
    claim = "it took effect" if executed else "it had no effect, and may run again"
    await _insist_on_yes(terminal, f"Record that {claim}? [y/n] ")
    return pending


def _review(log: SessionLog) -> Pending:
    report, held = standing.latest(log), calls.unknown_call(log)
    if report.pending and report.pending.kind == "review":
        return report.pending
    if held is None:
        raise Refused("stale", f"Session {log.session!r} has no call whose outcome is unknown.")
    return Pending(  # The outcome has outlasted its Task.
        kind="review",
        session_id=log.session,
        task_id=report.task_id,
        turn_id=report.turn_id,
        agent=report.agent,
        tool=held.tool,
        arguments=held.arguments,
        call_key=held.call_key,
        attempt=held.attempt,
    )


async def _insist_on_yes(terminal: Terminal, prompt: str) -> None:
    keyboard = Keyboard()
    try:
        while (agreed := yes_or_no(await keyboard.read(prompt))) is None:
            terminal.note("Type y or n.", "yellow")
    except (EOFError, KeyboardInterrupt):
        agreed = False
    if not agreed:
        raise Refused("declined", "You did not say yes, so no answer was sent. The call still waits.")
