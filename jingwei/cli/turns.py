"""Commands that open a Turn, answer one or end one."""

from typing import TYPE_CHECKING, Any

import click

from jingwei.cli import options
from jingwei.cli.command import Body, command

if TYPE_CHECKING:
    from jingwei.cli.progress import Opener
    from jingwei.cli.terminal import Terminal
    from jingwei.client.client import IfWaiting
    from jingwei.core.answers import AnswerKind
    from jingwei.core.report import Pending, TurnReport

_GRANTS = (
    *("steps", "model-requests", "tool-calls", "corrections"),
    *("input-tokens", "output-tokens", "tool-output-bytes", "active-seconds", "cost"),
)


async def _turn(
    terminal: "Terminal", opener: "Opener", *, agent: str | None = None, by: str | None = None
) -> int:
    from jingwei.cli.access import reach
    from jingwei.cli.progress import attend

    async with reach(terminal.app, agent=agent) as client:
        return _finish(terminal, await attend(terminal, client, opener, by=by))


async def _answer(terminal: "Terminal", session: str, kind: "AnswerKind", **answer: Any) -> int:
    return await _turn(terminal, lambda client: client.answer(session, kind, **answer), by=answer["by"])


def _conclude(terminal: "Terminal", report: "TurnReport") -> int:
    """For a request that gives a report, and no Turn to watch."""
    from jingwei.cli.progress import Progress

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
        kind = click.FloatRange(min=0) if name in ("active-seconds", "cost") else click.IntRange(min=0)
        body = click.option(f"--{name}", type=kind, metavar="N", help="How much more.")(body)
    return body


@command("run")
@click.argument("agent")
@click.argument("message")
@click.option("--session", metavar="NAME", help="The conversation. Default: a new one.")
@click.option(
    "--if-waiting",
    type=click.Choice(["refuse", "raise", "reply", "deny", "abandon"], case_sensitive=False),
    default="refuse",
    metavar="[refuse|reply|deny|abandon]",
    help="What to do if the Session waits for an answer. Default: refuse.",
)
@click.option("--attach", "files", metavar="FILE", multiple=True, help="An image to send. May be repeated.")
@options.labels
@options.values
@click.option("--pin", is_flag=True, help="Never trim this message from the model's context.")
@options.request_id
@options.app
async def run(
    terminal: "Terminal", agent: str, message: str, if_waiting: Any, files: tuple[str, ...], **start: Any
) -> int:
    """Send a message, and print the answer.

    A MESSAGE of - is read from standard input. Ctrl-C cancels the Turn.
    """
    from jingwei.core.images import Image

    text, start["attachments"] = options.read_text(message), [Image(file) for file in files]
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
    return await _answer(terminal, session, "reply", text=options.read_text(text), **answer)


@command("approve")
@options.session
@click.option(
    "--arguments", "edit", metavar="JSON", help="Run it with these, in place of all of the model's."
)
@_answer_options
async def approve(terminal: "Terminal", session: str, edit: str | None, to: str | None, **answer: Any) -> int:
    """Let the waiting tool call run.

    At a terminal and without --to, it shows the call and asks. A JSON of - is read from standard input.
    """
    from jingwei.cli.access import reach
    from jingwei.cli.confirming import confirm_approval, must_ask
    from jingwei.cli.progress import attend

    arguments = None if edit is None else options.read_arguments(options.read_text(edit))
    async with reach(terminal.app) as client:
        if await must_ask(client, session, to, answer["request_id"]):
            to = (await confirm_approval(terminal, client, session, arguments)).turn_id
        report = await attend(
            terminal,
            client,
            lambda _: client.answer(session, "approve", arguments=arguments, to=to, **answer),
            by=answer["by"],
        )
    return _finish(terminal, report)


@command("deny")
@options.session
@click.option("--why", "--reason", "text", help="A reason, for the journal and the model.")
@click.option("--go-on", is_flag=True, help="Let the model try something else, and do not stop the Task.")
@_answer_options
async def deny(terminal: "Terminal", session: str, **answer: Any) -> int:
    """Refuse the waiting tool call, and stop the Task."""
    return await _answer(terminal, session, "deny", **answer)


@command("continue")
@options.session
@_answer_options
async def resume(terminal: "Terminal", session: str, **answer: Any) -> int:
    """Go on from a checkpoint, or from a stop that allows it."""
    return await _answer(terminal, session, "continue", **answer)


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
    """Say whether a call with an unknown outcome took effect.

    At a terminal and without --to, it shows the call and asks.
    """
    if (executed is None) != not_executed:
        raise click.UsageError("Give either --executed RESULT or --not-executed.")
    result = None if executed is None else options.read_result(options.read_text(executed))

    from jingwei.cli.access import reach
    from jingwei.cli.confirming import confirm_review, must_ask
    from jingwei.cli.progress import attend

    async with reach(terminal.app) as client:
        target: str | Pending = session
        if await must_ask(client, session, answer["to"], answer["request_id"]):
            target = await confirm_review(terminal, client, session, executed=not not_executed)
        pending = (await client.report(session)).pending
        if pending is None or pending.kind != "review":  # No Turn waits on it, so none opens.
            outcome: dict[str, Any] = {"not_executed": True} if not_executed else {"executed": result}
            report = await client.resolve(target, **outcome, **answer)
            terminal.either("The outcome is recorded.", report.model_dump(mode="json"))
            return 0
        kind: AnswerKind = "not_executed" if not_executed else "executed"
        report = await attend(
            terminal, client, lambda _: client.answer(target, kind, result=result, **answer), by=answer["by"]
        )
    return _finish(terminal, report)


@command("cancel")
@options.session
@click.option("--force", is_flag=True, help="End it at once, with no worker and without waiting for a tool.")
@options.by
@options.app
async def cancel(terminal: "Terminal", session: str, force: bool, by: str) -> int:
    """End a Session's running or waiting Task."""
    from jingwei.cli.access import reach, reach_without_a_worker

    # An embedded worker would take up the very Turn that is to end. Without one, no tool is left to wait for.
    is_embedded = terminal.app is not None
    async with reach_without_a_worker() if is_embedded else reach(None) as client:
        report = await client.cancel(session, force=force or is_embedded, by=by)
    return _conclude(terminal, report)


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
    from jingwei.cli.access import reach
    from jingwei.core.budget import Budget

    amounts = {name: amount for name, amount in more.items() if amount}
    if not amounts:
        raise click.UsageError("Say what to add, such as --steps 16.")
    budget = Budget(**amounts)
    async with reach(terminal.app) as client:
        report = await client.grant(session, budget, by=by, why=why, request_id=request_id)
    return _conclude(terminal, report)


@command("chat")
@click.argument("agent")
@click.option("--session", metavar="NAME", help="The conversation to go on with. Default: a new one.")
@options.labels
@options.values
@options.by
@options.app
async def chat(terminal: "Terminal", agent: str, session: str | None, by: str, **start: Any) -> int:
    """Talk with an agent, and answer it in place.

    Ctrl-C cancels the running Turn. Ctrl-D leaves, and the conversation is kept.
    """
    from jingwei.cli.access import reach
    from jingwei.cli.chat import Chat

    async with reach(terminal.app, agent=agent) as client:
        return await Chat(terminal, client, agent, session, start, by).run()


COMMANDS = [chat, run, reply, approve, deny, resume, resolve, cancel, grant]
