"""Commands that open a Turn, answer one or end one."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import click

from jingwei.cli import options
from jingwei.cli.command import Body, command

if TYPE_CHECKING:
    from jingwei.cli.progress import Opener
    from jingwei.cli.terminal import Terminal
    from jingwei.client.client import Client, IfWaiting
    from jingwei.core.answers import AnswerKind
    from jingwei.core.report import TurnReport

_GRANTS = (
    *("steps", "model-requests", "tool-calls", "corrections"),
    *("input-tokens", "output-tokens", "tool-output-bytes", "active-seconds"),
)


async def _turn(terminal: "Terminal", opener: "Opener", *, agent: str | None = None) -> int:
    from jingwei.cli.access import reach
    from jingwei.cli.progress import attend

    async with reach(terminal.app, agent=agent) as client:
        return _finish(terminal, await attend(terminal, client, opener))


async def _act(terminal: "Terminal", action: Callable[["Client"], Awaitable["TurnReport"]]) -> int:
    """For a request that gives a report, and no Turn to watch."""
    from jingwei.cli.access import reach
    from jingwei.cli.progress import Progress

    async with reach(terminal.app) as client:
        report = await action(client)
    Progress(terminal).conclude(report)
    return _finish(terminal, report)


def _finish(terminal: "Terminal", report: "TurnReport") -> int:
    from jingwei.cli.progress import advise

    advise(terminal, report)
    return int(report.status in ("stopped", "cancelled"))


def _answer_options(body: Body) -> Body:
    return options.to(options.by(options.request_id(options.app(body))))


def _grant_options(body: Body) -> Body:
    for name in reversed(_GRANTS):
        kind = click.FloatRange(min=0) if name == "active-seconds" else click.IntRange(min=0)
        body = click.option(f"--{name}", type=kind, metavar="N", help="How many more.")(body)
    return body


@command("run")
@click.argument("agent")
@click.argument("message")
@click.option("--session", metavar="NAME", help="The conversation. Default: a new one.")
@click.option(
    "--if-waiting",
    type=click.Choice(["refuse", "raise", "reply", "abandon"], case_sensitive=False),
    default="refuse",
    metavar="[refuse|reply|abandon]",
    help="What to do if the Session waits for an answer. Default: refuse.",
)
@options.values
@click.option("--pin", is_flag=True, help="Never trim this message from the model's context.")
@options.request_id
@options.app
async def run(terminal: "Terminal", agent: str, message: str, if_waiting: Any, **start: Any) -> int:
    """Send a message, and print the answer.

    A MESSAGE of - is read from standard input. Ctrl-C cancels the Turn.
    """
    text = options.read_text(message)
    choice: IfWaiting = "raise" if if_waiting == "refuse" else if_waiting
    return await _turn(
        terminal, lambda client: client.start(agent, text, if_waiting=choice, **start), agent=agent
    )


@command("reply")
@options.session
@click.argument("text")
@_answer_options
async def reply(terminal: "Terminal", session: str, text: str, **answer: Any) -> int:
    """Answer a question.

    A TEXT of - is read from standard input.
    """
    text = options.read_text(text)
    return await _turn(terminal, lambda client: client.answer(session, "reply", text=text, **answer))


@command("approve")
@options.session
@_answer_options
async def approve(terminal: "Terminal", session: str, **answer: Any) -> int:
    """Let the waiting tool call run."""
    return await _turn(terminal, lambda client: client.answer(session, "approve", **answer))


@command("deny")
@options.session
@click.option("--why", "--reason", "text", help="A reason to keep in the journal.")
@_answer_options
async def deny(terminal: "Terminal", session: str, **answer: Any) -> int:
    """Refuse the waiting tool call, and stop the Task."""
    return await _turn(terminal, lambda client: client.answer(session, "deny", **answer))


@command("continue")
@options.session
@_answer_options
async def resume(terminal: "Terminal", session: str, **answer: Any) -> int:
    """Go on from a checkpoint."""
    return await _turn(terminal, lambda client: client.answer(session, "continue", **answer))


@command("resolve")
@options.session
@click.option("--executed", metavar="RESULT", help="The call took effect, with this result (text or JSON).")
@click.option("--not-executed", is_flag=True, help="The call had no effect, and may run again.")
@_answer_options
async def resolve(
    terminal: "Terminal",
    session: str,
    executed: str | None,
    not_executed: bool,
    **answer: Any,
) -> int:
    """Say whether a call with an unknown outcome took effect."""
    if (executed is None) != not_executed:
        raise click.UsageError("Give either --executed RESULT or --not-executed.")
    result = None if executed is None else options.read_result(options.read_text(executed))

    from jingwei.cli.access import reach
    from jingwei.cli.progress import attend

    async with reach(terminal.app) as client:
        pending = (await client.report(session)).pending
        if pending is None or pending.kind != "review":  # No Turn waits on it, so none opens.
            outcome: dict[str, Any] = {"not_executed": True} if not_executed else {"executed": result}
            report = await client.resolve(session, **outcome, **answer)
            terminal.either("The outcome is recorded.", report.model_dump(mode="json"))
            return 0
        kind: AnswerKind = "not_executed" if not_executed else "executed"
        report = await attend(
            terminal, client, lambda _: client.answer(session, kind, result=result, **answer)
        )
    return _finish(terminal, report)


@command("cancel")
@options.session
@click.option("--force", is_flag=True, help="End it at once, with no worker and without waiting for a tool.")
@options.app
async def cancel(terminal: "Terminal", session: str, force: bool) -> int:
    """End a Session's running or waiting Task."""
    return await _act(terminal, lambda client: client.cancel(session, force=force))


@command("grant")
@options.session
@_grant_options
@click.option("--why", "--reason", "why", required=True, help="The reason, kept in the journal.")
@options.by
@options.request_id
@options.app
async def grant(
    terminal: "Terminal",
    session: str,
    why: str,
    by: str,
    request_id: str | None,
    **more: Any,
) -> int:
    """Raise a Task's budget. One that had run out goes on."""
    from jingwei.core.budget import Budget

    amounts = {name: amount for name, amount in more.items() if amount}
    if not amounts:
        raise click.UsageError("Say what to add, such as --steps 16.")
    budget = Budget(**amounts)
    return await _act(
        terminal, lambda client: client.grant(session, budget, by=by, why=why, request_id=request_id)
    )


@command("chat")
@click.argument("agent")
@click.option("--session", metavar="NAME", help="The conversation to go on with. Default: a new one.")
@options.values
@options.by
@options.app
async def chat(terminal: "Terminal", agent: str, session: str | None, values: dict[str, Any], by: str) -> int:
    """Talk with an agent, and answer it in place.

    Ctrl-C cancels the running Turn. Ctrl-D leaves, and the conversation is kept.
    """
    from jingwei.cli.access import reach
    from jingwei.cli.chat import Chat

    async with reach(terminal.app, agent=agent) as client:
        return await Chat(terminal, client, agent, session, values, by).run()


COMMANDS = [chat, run, reply, approve, deny, resume, resolve, cancel, grant]
