"""A Session's story, from its journal: what happened, what it cost, and what to do next."""

from collections.abc import Iterator

from jingwei.cli.advice import next_commands, request
from jingwei.cli.progress import describe
from jingwei.cli.tables import clock, print_budget
from jingwei.cli.terminal import Terminal, brief
from jingwei.client import sessions
from jingwei.client.events import event_of
from jingwei.core import names
from jingwei.core.data import dumps
from jingwei.core.report import TurnReport
from jingwei.journal.calls import unknown_calls
from jingwei.journal.journal import Journal
from jingwei.journal.log import Record
from jingwei.journal.upkeep import records

_WATCHED = (
    "model_request",
    "model_response",
    "correction_v1",
    "tool_call",
    "tool_result",
    "tool_failure",
    "event",
)
_OTHERS = (
    "turn_opened",
    "said",
    "approval",
    "review",
    "grant",
    "answer_refused",
    "tool_conflict",
    "turn_closed",
)
_STYLES = {
    "completed": "green",
    "waiting": "yellow",
    "stopped": "red",
    "cancelled": "yellow",
    "running": "blue",
}


async def show_session(terminal: Terminal, journal: Journal, session: str, *, everything: bool) -> None:
    report = await journal.transact(session, sessions.latest, "read")
    if report.status == "running":  # Only Temporal can say whether it has been terminated.
        from jingwei.client.connect import connect

        async with await connect(lazy=True, create=False) as client:
            report = await client.report(session)
    unresolved = bool(await journal.transact(session, unknown_calls, "read"))
    commands = next_commands(report, None, unresolved=unresolved)
    first = await journal.transact(
        session, lambda log: log.get(f"{names.first_turn(report.task_id)}/open"), "read"
    )
    after = 0 if everything or first is None else first.seq - 1
    lines = [
        (record, text, style)
        async for record in records(journal, session, after, (*_WATCHED, *_OTHERS))
        for text, style in _tell(record)
    ]
    if terminal.as_json:
        timeline = [
            {
                "seq": record.seq,
                "at": record.at,
                "turn_id": record.turn,
                "kind": record.kind,
                "text": text.strip(),
            }
            for record, text, _ in lines
        ]
        return terminal.json({**report.model_dump(mode="json"), "timeline": timeline, "next": commands})

    terminal.line(f"Session {session}, agent {report.agent}", "bold")
    if after:
        terminal.line("Earlier Tasks are left out; --all shows them.", "dim")
    for _, text, style in lines:
        terminal.line(text, style)
    terminal.line()
    print_budget(terminal, report)
    terminal.line()
    _print_standing(terminal, report)
    terminal.line("Next:")
    for command in commands:
        terminal.line(f"  {command}", "cyan")


def _print_standing(terminal: Terminal, report: TurnReport) -> None:
    terminal.line(f"Status: {_ending(report)}", f"bold {_STYLES[report.status]}")
    if report.status == "running":
        terminal.line("If its worker or Temporal has stopped, start it again, and the Turn goes on.")
    if report.message:
        terminal.line(report.message)
    if report.pending and report.pending.kind != "question":
        terminal.line(request(report.pending))
    if report.pending and report.pending.expires_at:
        terminal.line(f"The wait expires at {clock(report.pending.expires_at)}.")
    if report.business_verified:
        terminal.line(f"Verified: {report.evidence}")
    for notice in report.notices:
        terminal.line(f"Notice: {notice}", "yellow")


def _ending(report: TurnReport) -> str:
    detail = report.pending.kind if report.pending else report.stop_reason
    return f"{report.status} ({detail})" if detail else report.status


def _tell(record: Record) -> Iterator[tuple[str, str]]:
    body = record.body
    by = f" by {body['by']}" if body.get("by") else ""
    match record.kind:
        case "turn_opened":
            yield "", ""
            yield f"Turn {record.turn}, {clock(record.at)}", "bold"
            if body["values"]:
                yield f"  values | {brief(dumps(body['values']))}", ""
        case "said":
            role = body["said"]["role"] + (" (sub-agent)" if record.scope else "")
            for index, line in enumerate(body["said"]["text"].split("\n")):
                yield f"  {' ' * len(role) if index else role} | {line.removesuffix(chr(13))}", ""
        case "approval":
            remark = f": {body['remark']}" if body["remark"] else ""
            yield f"  {body['tool']} {'approved' if body['approved'] else 'denied'}{by}{remark}", "magenta"
        case "review":
            by = " by its reconcile hook" if body["by_hook"] else by
            yield f"  {body['tool']} found {'' if body['executed'] else 'not '}executed{by}", "magenta"
        case "grant":
            amounts = ", ".join(f"{name} +{amount}" for name, amount in body["amounts"].items() if amount)
            yield f"  granted {amounts}{by}: {body['why']}", "magenta"
        case "answer_refused":
            yield f"  refused a signal: {body['message']}", "yellow"
        case "tool_conflict":
            yield f"  {body['tool']} finished late, against its review: {brief(body['text'])}", "red"
        case "turn_closed":
            report = TurnReport.model_validate(body["report"])
            yield f"  {_ending(report)}", _STYLES[report.status]
        case _:
            if (event := event_of(record)) and (line := describe(event)):
                yield line
