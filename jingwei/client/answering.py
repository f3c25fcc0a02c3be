"""Answering what a Task waits for, cancelling it, and granting it more."""

import asyncio
import time
from functools import partial
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from jingwei.client import sessions
from jingwei.client.handle import TurnHandle
from jingwei.client.reader import Reader
from jingwei.core import names
from jingwei.core.answers import Answer, AnswerKind, Start, admit, stale
from jingwei.core.budget import Budget, Usage
from jingwei.core.data import KIB, Json, explain
from jingwei.core.errors import Refused
from jingwei.core.report import OutputT, Pending, TurnReport
from jingwei.journal import calls
from jingwei.journal.log import SessionLog
from jingwei.journal.opening import turn_for_request

IfWaiting = Literal["raise", "reply", "abandon"]

RACE_SECONDS = 30
_UNSET: Any = object()


class Answerer(Reader):
    """An answer's `target` is a waiting Turn's report, its `pending`, or a Session's name.

    With a name, `to` says which Turn is meant; without `to`, it is whichever waits now.
    """

    async def answer(
        self,
        target: TurnReport[OutputT] | Pending | str,
        kind: AnswerKind,
        *,
        text: str | None = None,
        result: Json = None,
        to: str | None = None,
        by: str | None = None,
        request_id: str | None = None,
    ) -> TurnHandle[OutputT]:
        """Give any kind of answer, and return once it has been accepted."""
        session, to = (target, to) if isinstance(target, str) else (target.session_id, target.turn_id)
        deadline = time.monotonic() + RACE_SECONDS
        while True:
            report, first = await self._read(session, partial(sessions.latest_and_first, request_id))
            to = to or first or report.turn_id
            answer = valid(Answer, to=to, kind=kind, text=text, result=result, by=by, request_id=request_id)
            if first and (earlier := await self._earlier(report.agent, session, answer)):
                return earlier
            if (kind, report.stop_reason, to) != ("continue", "budget_exhausted", report.turn_id):
                admit(report.pending, answer)
            try:
                return self._handle(
                    report.agent, session, await self.transport.answer(report.agent, session, answer)
                )
            except Refused as refusal:
                # The run may still be parking, or the answer that beat this one may yet be refused.
                if refusal.reason != "stale" or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.05)

    async def reply(
        self,
        target: TurnReport[OutputT] | Pending | str,
        text: str,
        *,
        to: str | None = None,
        by: str | None = None,
        request_id: str | None = None,
    ) -> TurnReport[OutputT]:
        return await (
            await self.answer(target, "reply", text=text, to=to, by=by, request_id=request_id)
        ).result()

    async def approve(
        self,
        target: TurnReport[OutputT] | Pending | str,
        *,
        to: str | None = None,
        by: str | None = None,
        request_id: str | None = None,
    ) -> TurnReport[OutputT]:
        return await (await self.answer(target, "approve", to=to, by=by, request_id=request_id)).result()

    async def deny(
        self,
        target: TurnReport[OutputT] | Pending | str,
        reason: str | None = None,
        *,
        to: str | None = None,
        by: str | None = None,
        request_id: str | None = None,
    ) -> TurnReport[OutputT]:
        return await (
            await self.answer(target, "deny", text=reason, to=to, by=by, request_id=request_id)
        ).result()

    async def resume(
        self,
        target: TurnReport[OutputT] | Pending | str,
        *,
        to: str | None = None,
        by: str | None = None,
        request_id: str | None = None,
    ) -> TurnReport[OutputT]:
        """Continue after a checkpoint. (`continue` is a reserved word.)"""
        return await (await self.answer(target, "continue", to=to, by=by, request_id=request_id)).result()

    async def resolve(
        self,
        target: TurnReport[OutputT] | Pending | str,
        *,
        executed: Json = _UNSET,
        not_executed: bool = False,
        to: str | None = None,
        by: str | None = None,
        request_id: str | None = None,
    ) -> TurnReport[OutputT]:
        """State an unknown outcome: the call's result if it took effect, or that it did not."""
        if (executed is _UNSET) != not_executed:
            raise Refused("invalid", "Give either the call's result as `executed`, or not_executed=True.")
        kind: AnswerKind = "not_executed" if not_executed else "executed"
        result = None if not_executed else executed
        session = target if isinstance(target, str) else target.session_id
        pending = (
            target if isinstance(target, Pending) else None if isinstance(target, str) else target.pending
        )
        report, first = await self._read(session, partial(sessions.latest_and_first, request_id))
        reviewing = report.pending is not None and report.pending.kind == "review"
        left_over = await self._read(session, calls.unknown_calls)
        if (
            first
            or reviewing
            or not left_over
            or (report.status == "running" and await self.transport.is_open(session))
        ):
            options: dict[str, Any] = {"to": to, "by": by, "request_id": request_id}
            return await (await self.answer(target, kind, result=result, **options)).result()
        answer = valid(
            Answer, to=pending.turn_id if pending else to or report.turn_id, kind=kind, result=result, by=by
        )
        if pending is not None and await self._read(session, partial(sessions.was_answered, pending)):
            raise stale(answer)
        settle = partial(sessions.resolve, answer=answer, call_key=pending.call_key if pending else None)
        await self.journal.transact(session, settle, "durable")
        return await self.report(session)

    async def cancel(self, session: str, *, force: bool = False) -> TurnReport:
        """End the Session's Task once its accepted work has drained. `force` terminates it at once."""
        names.check_name("A Session's name", session)
        had_run = await self.transport.cancel(session, force=force)
        report = await self._read(session, sessions.latest)
        if report.status in ("running", "waiting") and not await self.transport.is_open(session):
            await self.journal.transact(
                session, partial(sessions.close_abandoned, turn=report.turn_id), "durable"
            )
            return await self._read(session, sessions.latest)
        if not had_run and report.status != "cancelled":
            raise Refused(
                "ended", f"Session {session!r} has nothing to cancel: its last Turn is {report.status}."
            )
        return self._typed(report)

    async def grant(
        self, session: str, more: Budget, *, by: str, why: str, request_id: str | None = None
    ) -> TurnReport:
        """Add the amounts written in `more` to the Task's budget. A Task that had run out goes on."""
        if not isinstance(more, Budget) or not any(more.stated().values()):
            raise Refused("invalid", "Say what to add, such as Budget(steps=16).")
        request_id = names.check_name("A request ID", request_id or sessions.new_id())
        record = partial(
            sessions.grant,
            amounts=Usage.of(more.stated()),
            by=names.check_text("`by`", by, KIB),
            why=names.check_text("`why`", why, 4 * KIB),
            request_id=request_id,
        )
        report = await self.journal.transact(session, record, "durable")
        if report.stop_reason != "budget_exhausted":
            return self._typed(report)
        return await self.resume(session, by=by, request_id=names.task_id("grant", request_id))

    async def _earlier(
        self, agent: str, session: str, cause: Start | Answer, if_waiting: IfWaiting = "raise"
    ) -> TurnHandle[Any] | None:
        """The Turn that this same request opened before."""

        def find(log: SessionLog) -> str | None:
            asked = cause
            if (
                isinstance(cause, Start)
                and if_waiting == "reply"
                and (to := sessions.answered_by(cause.request_id, log))
            ):
                asked = Answer(to=to, text=cause.message, request_id=cause.request_id)
            return turn_for_request(log, agent, asked)

        turn = await self._read(session, find)
        return self._handle(agent, session, turn) if turn else None


R = TypeVar("R", Start, Answer)


def valid(record: type[R], /, **fields: Any) -> R:
    try:
        made = record(**fields)
    except ValidationError as error:
        raise Refused("invalid", f"That is not valid: {explain(error)}.") from None
    made.check()
    return made
