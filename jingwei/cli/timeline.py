"""A Session's story, from its journal: what happened, what it cost, and what to do next."""

from collections.abc import Iterator

from jingwei.cli.advice import next_commands, request
from jingwei.cli.progress import describe
from jingwei.cli.tables import clock, print_budget
from jingwei.cli.terminal import Terminal, brief
from jingwei.client.events import WATCHED, event_of
from jingwei.core import keys, names
from jingwei.core import records as kinds
from jingwei.core.data import dumps
from jingwei.core.records import Record
from jingwei.core.report import TurnReport
from jingwei.journal import standing
from jingwei.journal.journal import Journal
from jingwei.journal.upkeep import records

_ALSO_TOLD = (kinds.Spoke, kinds.Review, kinds.Grant, kinds.AnswerRefused, kinds.ToolConflict)
_TOLD = tuple({*WATCHED, *(body.kind for body in _ALSO_TOLD)} - {kinds.Streamed.kind})
_STYLES = {
    "completed": "green",
    "waiting": "yellow",
    "stopped": "red",
    "cancelled": "yellow",
    "running": "blue",
}


async def show_session(terminal: Terminal, journal: Journal, session: str, *, everything: bool) -> None:
    report = await journal.transact(session, standing.latest, "read")
    if report.status == "running":  # Only Temporal can say whether it has been terminated.
        from jingwei.client.connect import connect

        async with await connect(lazy=True, create=False) as client:
            report = await client.report(session)
    unresolved = await journal.transact(session, lambda log: log.head.open_claim is not None, "read")
    commands = next_commands(report, None, unresolved=unresolved)
    first = await journal.transact(
        session, lambda log: log.get(keys.opened(names.first_turn(report.task_id))), "read"
    )
    after = 0 if everything or first is None else first.seq - 1
    lines = [
        (record, text, style)
        async for record in records(journal, session, after, _TOLD)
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
    match data := record.data:
        case kinds.TurnOpened():
            yield "", ""
            yield f"Turn {record.turn}, {clock(record.at)}", "bold"
            if data.values:
                yield f"  values | {brief(dumps(data.values))}", ""
        case kinds.Spoke(said=said):
            role = said.role + (" (sub-agent)" if record.scope else "")
            for index, line in enumerate(said.text.split("\n")):
                yield f"  {' ' * len(role) if index else role} | {line.removesuffix(chr(13))}", ""
            for image in said.images:
                yield f"  {' ' * len(role)} | ({image.media_type} attached)", "dim"
        case kinds.Approval():
            verdict = "denied" if not data.approved else "edited and approved" if data.edited else "approved"
            remark = f": {data.remark}" if data.remark else ""
            yield f"  {data.tool} {verdict}{_by(data.by)}{remark}", "magenta"
        case kinds.Review():
            by = _by("its reconcile hook" if data.by_hook else data.by)
            yield f"  {data.tool} found {'' if data.executed else 'not '}executed{by}", "magenta"
        case kinds.Grant():
            amounts = ", ".join(f"{name} +{amount}" for name, amount in data.amounts if amount)
            yield f"  granted {amounts}{_by(data.by)}: {data.why}", "magenta"
        case kinds.AnswerRefused():
            yield f"  refused a signal: {data.message}", "yellow"
        case kinds.ToolConflict():
            yield f"  {data.tool} finished late, against its review: {brief(data.text)}", "red"
        case kinds.TurnClosed(report=report):
            yield f"  {_ending(report)}", _STYLES[report.status]
        case _:
            if (event := event_of(record)) and (described := describe(event)):
                yield described


def _by(who: str | None) -> str:
    return f" by {who}" if who else ""
