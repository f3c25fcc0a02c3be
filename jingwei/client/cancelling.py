"""Ending a Task. The journal hears first, because that is where a tool's claim looks."""

from functools import partial

from jingwei.client.staleness import check_journal_is_current
from jingwei.client.transport import Transport
from jingwei.core.errors import NoWorker, Refused, Unavailable
from jingwei.core.report import CANCELLED, TurnReport, report_of
from jingwei.journal import standing
from jingwei.journal.journal import Journal


async def cancel_task(
    transport: Transport, journal: Journal, session: str, *, force: bool, by: str | None
) -> TurnReport:
    async def accept(run_id: str | None = None) -> bool:
        request = partial(standing.request_cancel, by=by, run_id=run_id)
        return await journal.transact(session, request, "durable", create=run_id is not None)

    was_under_way = await accept()
    try:
        had_run = await transport.cancel(session, force=force, before=accept)
    except Unavailable as error:
        if was_under_way and not isinstance(error, NoWorker):
            raise type(error)(
                f"{error} The cancel is recorded all the same, and no tool will start."
            ) from None
        raise

    if not had_run and (forgotten := await _run_that_the_journal_lacks(transport, journal, session)):
        had_run = True
        await accept(forgotten)

    report = await journal.transact(session, standing.latest_if_any, "read")
    if report is None:  # The run had not opened its Turn, or its journal is gone.
        if run := await transport.last_run(session) if had_run else None:
            return report_of(session, run.turn_id, run.agent, CANCELLED)
        raise standing.unknown_session(session)
    if (report.status in ("running", "waiting") or report.resumable) and not await transport.is_open(session):
        close = partial(standing.close_abandoned, turn=report.turn_id, ending=CANCELLED)
        await journal.transact(session, close, "durable")
        return await journal.transact(session, standing.latest, "read")
    if not (had_run or was_under_way) and report.status != "cancelled":
        raise Refused(
            "ended", f"Session {session!r} has nothing to cancel: its last Turn is {report.status}."
        )
    return report


async def _run_that_the_journal_lacks(transport: Transport, journal: Journal, session: str) -> str | None:
    """After a restore, a cancel is how the host says that it has checked what such a run did."""
    last = await transport.last_run(session)
    try:
        await check_journal_is_current(journal, session, last)
    except Refused as refusal:
        return last.run_id if last and refusal.reason == "journal_behind" else None
    return None
