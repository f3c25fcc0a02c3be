"""Getting an answer to the Turn that it is for."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from jingwei.client.staleness import check_journal_is_current
from jingwei.client.transport import NoRun, Run, Transport
from jingwei.core import keys, names
from jingwei.core.answers import Answer, Start
from jingwei.core.data import explain
from jingwei.core.errors import Refused, Unavailable
from jingwei.core.report import TERMINATED, Pending, TurnReport
from jingwei.core.turn_states import admit, stale
from jingwei.journal import calls, standing
from jingwei.journal.journal import Journal
from jingwei.journal.log import SessionLog
from jingwei.journal.opening import turn_for_request

RACE_SECONDS = 30
_SECONDS_TO_PARK = 1

Opening = tuple[str, Run | str]
"""The agent, and the Turn's run, or only its ID if an earlier request opened it."""

CauseT = TypeVar("CauseT", Start, Answer)


def valid(cause: type[CauseT], /, **fields: Any) -> CauseT:
    try:
        made = cause(**fields)
    except ValidationError as error:
        raise Refused("invalid", f"That is not valid: {explain(error)}.") from None
    made.check()
    return made


async def send_answer(
    transport: Transport, journal: Journal, session: str, to: str | None, **fields: Any
) -> Opening:
    """Without `to`, the answer is for whichever Turn is the latest now."""
    request_id, began = fields.get("request_id"), time.monotonic()
    if request_id is not None:
        names.check_name("A request ID", request_id)

    def look(log: SessionLog) -> tuple[TurnReport, Answer, str | None, bool]:
        report, before = standing.latest(log), standing.answer_with_id(log, request_id)
        answer = valid(Answer, to=to or (before.to if before else report.turn_id), **fields)
        earlier = turn_for_request(log, report.agent, answer) if before else None
        is_for_an_expiry = (report.turn_id, report.stop_reason) == (answer.to, "expired")
        if not earlier and (is_for_an_expiry or standing.has_expired(log, answer.to)):
            raise Refused("expired", "Nobody answered in time, so the Task has ended. Start a new one.")
        return report, answer, earlier, log.has(keys.opened(answer.to))

    while True:
        report, answer, earlier, is_known = await journal.transact(session, look, "read")
        to = answer.to
        if earlier:
            return report.agent, earlier
        is_resume = (answer.kind, answer.to, report.status) == ("continue", report.turn_id, "running")
        if is_resume and not await transport.is_open(session):  # Its run was terminated, or failed.
            await check_journal_is_current(journal, session, await transport.last_run(session))
            await journal.transact(
                session, partial(standing.close_abandoned, turn=to, ending=TERMINATED), "durable"
            )
            continue
        if not is_known:
            await check_journal_is_current(journal, session, await transport.last_run(session))
        admit(report, answer)
        try:
            return report.agent, await _deliver(transport, journal, report, answer)
        except Refused as refusal:
            # The run may still be parking, or the answer that beat this one may yet be refused.
            if refusal.reason != "stale":
                raise
        if time.monotonic() - began > RACE_SECONDS:
            raise Unavailable(
                f"Turn {to} was still waiting, but its run has not taken the answer. "
                "Its worker may be overloaded. Check with `show`, and send it again."
            )
        if time.monotonic() - began > _SECONDS_TO_PARK:
            await check_journal_is_current(journal, session, await transport.last_run(session))
            await asyncio.sleep(0.5)
        await asyncio.sleep(0.05)


async def resolve_without_a_turn(
    transport: Transport,
    journal: Journal,
    session: str,
    pending: Pending | None,
    make: Callable[[str], Answer],
) -> bool:
    """Settle an unknown outcome that no Turn waits on. False if it is for a Turn to take the answer."""

    def look(log: SessionLog) -> tuple[TurnReport, Answer] | None:
        report = standing.latest(log)
        answer = make(pending.turn_id if pending else report.turn_id)
        is_reviewing = report.pending is not None and report.pending.kind == "review"
        if is_reviewing or standing.answer_with_id(log, answer.request_id) or not calls.unknown_call(log):
            return None
        if pending is not None and standing.was_answered(log, pending):
            raise stale(answer)
        return report, answer

    found = await journal.transact(session, look, "read")
    if found is None or (found[0].status == "running" and await transport.is_open(session)):
        return False
    settle = partial(standing.resolve, answer=found[1], call_key=pending.call_key if pending else None)
    await journal.transact(session, settle, "durable")
    return True


async def _deliver(transport: Transport, journal: Journal, report: TurnReport, answer: Answer) -> Run:
    session = report.session_id
    try:
        return await transport.answer(report.agent, session, answer)
    except NoRun:
        last = await transport.last_run(session)
    await check_journal_is_current(journal, session, last)
    head = await journal.transact(session, lambda log: log.head, "read")
    if head.turn != answer.to:
        raise stale(answer)  # Another answer won, and its Turn is already over.
    if last and last.was_cancelled and last.journal == journal.id:
        raise Refused("cancelled", f"The Task in Session {session!r} was cancelled. Start a new one.")
    run = await transport.revive(report.agent, session, answer, head.last)
    if answer.kind == "approve":
        await _until_accepted(journal, session, run)
    return run


async def _until_accepted(journal: Journal, session: str, run: Run) -> None:
    """Today's code may refuse an approval. A run that was started for it then ends with no Turn."""
    ended = asyncio.ensure_future(run.ended())
    try:
        while True:
            await asyncio.wait([ended], timeout=0.02)
            report = ended.result() if ended.done() else None
            if await journal.transact(session, lambda log: log.has(keys.opened(run.turn_id)), "read"):
                return
            if ended.done():
                raise Refused("invalid", (report and report.message) or "The approval was not taken.")
    finally:
        ended.cancel()
