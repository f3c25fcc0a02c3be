"""Opening a Task, in a Session that may be busy, waiting, or the target of a retried request."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from jingwei.client.answering import RACE_SECONDS, Opening, send_answer
from jingwei.client.cancelling import cancel_task
from jingwei.client.staleness import check_journal_is_current
from jingwei.client.transport import AlreadyOpen, Transport
from jingwei.core.answers import Answer, AnswerKind, Start
from jingwei.core.errors import SessionBusy, SessionWaiting
from jingwei.core.images import Image
from jingwei.core.report import WaitKind
from jingwei.journal import standing
from jingwei.journal.head import Head
from jingwei.journal.journal import Journal
from jingwei.journal.log import SessionLog
from jingwei.journal.opening import check_may_start, turn_for_request
from jingwei.journal.results import put_images

IfWaiting = Literal["raise", "reply", "deny", "abandon"]

_MESSAGE_AS_ANSWER: dict[tuple[IfWaiting, WaitKind], AnswerKind] = {
    ("reply", "question"): "reply",
    ("deny", "question"): "reply",
    ("deny", "approval"): "deny",
}
_SECONDS_TO_CLOSE = 2
"""The journal has a Turn's ending a moment before its run closes."""


async def start_task(
    transport: Transport,
    journal: Journal,
    agent: str,
    session: str,
    start: Start,
    images: Sequence[Image],
    if_waiting: IfWaiting,
) -> Opening:
    began, was_open = time.monotonic(), False
    while True:
        try:
            earlier, head = await journal.transact(session, partial(_look, agent, start, if_waiting), "read")
        except SessionWaiting as waiting:
            pending = waiting.pending
            if if_waiting == "abandon":
                await cancel_task(transport, journal, session, force=False, by=None)
                continue
            kind = _MESSAGE_AS_ANSWER.get((if_waiting, pending.kind))
            if kind is None or images:  # An answer cannot carry attachments, and they must not be lost.
                raise
            fields = _as_answer(start, kind)
            return await send_answer(transport, journal, session, pending.turn_id, **fields)
        if earlier:
            return agent, earlier

        if was_open:
            # With a request ID, the open run may be this same request, not yet in the journal.
            patience = RACE_SECONDS if start.request_id else _SECONDS_TO_CLOSE if head.state else 0
            if head.state == "running" or time.monotonic() - began > patience:
                await check_journal_is_current(journal, session, await transport.last_run(session))
                raise SessionBusy(session)
            await asyncio.sleep(0.05)
        else:
            last = await transport.last_run(session)
            await check_journal_is_current(journal, session, last)
        with suppress(AlreadyOpen):
            return await start_in_free_session(transport, journal, agent, session, start, images, head.last)
        was_open = True


async def start_in_free_session(
    transport: Transport,
    journal: Journal,
    agent: str,
    session: str,
    start: Start,
    images: Sequence[Image],
    seen: int = 0,
) -> Opening:
    if images:  # They go by way of the journal, so that history holds only references.
        await journal.transact(session, lambda log: put_images(log, "", images), "durable", create=True)
    return agent, await transport.start(agent, session, start, seen)


def _look(agent: str, start: Start, if_waiting: IfWaiting, log: SessionLog) -> tuple[str | None, Head]:
    """The Turn that this same request opened before, if it did, and where the Session stands."""
    cause: Start | Answer = start
    if if_waiting in ("reply", "deny") and (before := standing.answer_with_id(log, start.request_id)):
        cause = Answer(to=before.to, **_as_answer(start, "deny" if before.kind == "deny" else "reply"))
    earlier = turn_for_request(log, agent, cause)
    if earlier is None:
        check_may_start(log, start)
    return earlier, log.head


def _as_answer(start: Start, kind: AnswerKind) -> dict[str, Any]:
    return {"kind": kind, "text": start.message, "go_on": kind == "deny", "request_id": start.request_id}
