"""Opening and closing a Turn."""

from functools import partial

from jingwei.activities.permissions import check_can_run, check_edit
from jingwei.activities.services import Services
from jingwei.core import keys
from jingwei.core import records as kinds
from jingwei.core.answers import Answer, Start
from jingwei.core.data import JsonObject
from jingwei.core.errors import Refused
from jingwei.core.plans import Reminders
from jingwei.core.report import SUPERSEDED, Halt, Pending, TurnReport
from jingwei.core.work import Close, Closed, Open, Opened, Outcome, WriteNotes
from jingwei.journal import closing, opening
from jingwei.journal.log import SessionLog
from jingwei.journal.notes import write_notes


async def open_turn(services: Services, work: Open) -> Opened:
    agent, cause = services.agent(work.at.agent).agent, work.cause
    try:
        if isinstance(cause, Start) and cause.images and not agent.model.images:
            message = (
                f"Model {agent.model.name!r} does not declare images=True, so it cannot take attachments."
            )
            raise Refused("invalid", message)
        edit = await _check_answer(services, work, cause) if isinstance(cause, Answer) else None
        change = partial(opening.open_turn, work=work, allowance=services.allowances[agent.name], edit=edit)
        # An answer is on disk before its sender hears that it was accepted.
        is_start = isinstance(cause, Start)
        opened = await services.transact(work, change, "write" if is_start else "durable", create=is_start)
    except Refused as refusal:
        return Opened(refusal=(refusal.reason, str(refusal)))
    settings = {
        "journal": services.journal.id,
        "plans": {member.agent.name: member.plan for member in services.families[agent.name]},
        "reminders": Reminders(every=agent.remind_every) if agent.on_wait else None,
        "indexed": services.indexed,
        "indexes_waits": services.indexes_waits,
    }
    return opened.model_copy(update=settings)


async def _check_answer(services: Services, work: Open, answer: Answer) -> JsonObject | None:
    """Refuse an answer whose call today's code cannot run. For an edit, return what it covers."""

    def waiting_call(log: SessionLog) -> tuple[Pending, kinds.TurnOpened] | None:
        head = log.head
        if (head.turn, head.state) != (answer.to, "waiting") or head.cancelling:
            return None
        pending = log.read(keys.closed(answer.to), kinds.TurnClosed).data.report.pending
        if pending is None or pending.kind != "approval" or opening.has_expired(pending, work.now):
            return None
        return pending, log.read(keys.opened(answer.to), kinds.TurnOpened).data

    if answer.kind != "approve" or not (
        found := await services.transact(work, waiting_call, "read", fresh=True)
    ):
        return None
    pending, opened = found
    members = {member.agent.name: member for member in services.families[work.at.agent]}
    tool = members[pending.agent].tools.get(pending.tool or "") if pending.agent in members else None
    if tool is None or answer.arguments is None:
        check_can_run(tool, pending)
        return None
    return await check_edit(tool, pending, answer.arguments, work.at, opened, answer.by)


async def close_turn(services: Services, work: Close) -> Closed:
    at, typed = work.at, services.agent(work.at.agent).agent.output_schema is not None

    def close(log: SessionLog) -> tuple[TurnReport, Closed, bool]:
        if log.head.turn != at.turn:
            raise Halt(SUPERSEDED)
        if log.head.state == "running":
            write_notes(log, work)
            report = closing.close_turn(
                log,
                work.ending,
                active_seconds=work.active_seconds,
                frames=work.frames,
                asking=work.asking,
                typed=typed,
            )
        else:
            report = log.read(keys.closed(at.turn), kinds.TurnClosed).data.report
        is_as_asked = all(getattr(report, name) == value for name, value in vars(work.ending).items())
        closed = Closed(
            seen=log.head.last,
            spent=report.usage.at_time(0),
            active_seconds=report.usage.active_seconds,
            notices=report.notices,
            instead=None if is_as_asked else report,
        )
        return report, closed, log.head.open_claim is None

    report, closed, nothing_is_unknown = await services.transact(work, close, "durable")
    services.sessions.rest(at.session)
    services.orchestrator.announce(report)
    if report.pending and report.pending.kind == "review" and nothing_is_unknown:  # It arrived just now.
        services.later(services.orchestrator.end_review(at.session, at.turn))
    return closed


async def record_notes(services: Services, work: WriteNotes) -> Outcome:
    await services.transact(work, partial(write_notes, work=work))
    return Outcome()
