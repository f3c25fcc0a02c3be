"""Start Turns, answer what they wait for, and look at what happened."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from jingwei.client import sessions
from jingwei.client.events import Event
from jingwei.client.handle import TurnHandle
from jingwei.client.transport import AlreadyOpen, Run, Transport
from jingwei.core import names
from jingwei.core.actions import TEXT_LIMIT
from jingwei.core.answers import Answer, AnswerKind, Start, admit, stale
from jingwei.core.budget import Budget, Usage
from jingwei.core.data import KIB, Json, dumps, explain
from jingwei.core.errors import Refused, SessionBusy, SessionWaiting, Unavailable
from jingwei.core.generation import Request
from jingwei.core.report import OutputT, Pending, TurnReport
from jingwei.core.work import Address
from jingwei.journal import calls, upkeep
from jingwei.journal.conversation import rebuild
from jingwei.journal.journal import Journal
from jingwei.journal.log import Record, SessionLog
from jingwei.journal.opening import turn_for_request
from jingwei.journal.upkeep import SessionSummary

if TYPE_CHECKING:
    from jingwei.host.agent import Agent

T = TypeVar("T")
IfWaiting = Literal["raise", "reply", "abandon"]

_RACE_SECONDS = 30
_UNSET: Any = object()


class Client:
    """Get one from `jingwei.connect` or `jingwei.embedded`.

    An answer's `target` is a waiting Turn's report, its `pending`, or a Session's name. With a name,
    `to` says which Turn is meant; without `to`, it is whichever waits now.
    """

    def __init__(self, transport: Transport, journal: Journal) -> None:
        self.transport, self.journal = transport, journal
        self.output_types: dict[str, TypeAdapter[Any] | None] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.journal.close()

    async def run(
        self,
        agent: "str | Agent[OutputT]",
        message: str,
        *,
        session: str | None = None,
        request_id: str | None = None,
        values: Mapping[str, Json] | None = None,
        budget: Budget | None = None,
        pin: bool = False,
        if_waiting: IfWaiting = "raise",
    ) -> TurnReport[OutputT]:
        """Open a Task, and wait for its first Turn to end."""
        options: dict[str, Any] = {"request_id": request_id, "values": values, "budget": budget, "pin": pin}
        return await (
            await self.start(agent, message, session=session, if_waiting=if_waiting, **options)
        ).result()

    async def start(
        self,
        agent: "str | Agent[OutputT]",
        message: str,
        *,
        session: str | None = None,
        request_id: str | None = None,
        values: Mapping[str, Json] | None = None,
        budget: Budget | None = None,
        pin: bool = False,
        if_waiting: IfWaiting = "raise",
    ) -> TurnHandle[OutputT]:
        """Open a Task, and return at once."""
        if not isinstance(agent, str):
            self.output_types[agent.name] = agent.output_type
            agent = agent.name
        if not names.AGENT_NAME.fullmatch(agent):
            raise Refused("invalid", f"{agent[:64]!r} is not an agent's name.")
        if if_waiting not in ("raise", "reply", "abandon"):
            raise Refused("invalid", 'if_waiting must be "raise", "reply" or "abandon".')
        if not isinstance(values, Mapping | None) or not isinstance(budget, Budget | None):
            raise Refused("invalid", "`values` must be a dict, and `budget` a Budget.")
        start = _valid(
            Start,
            message=names.check_text("The message", message, TEXT_LIMIT),
            request_id=request_id,
            values=dict(values or {}),
            budget=budget.stated() if budget else {},
            hard=budget is not None and budget.mode == "hard",
            pin=pin,
        )
        if session is None:  # A retried request must find its first try.
            session = names.task_id(request_id) if request_id else sessions.new_id()
        names.check_name("A Session's name", session)

        deadline = time.monotonic() + _RACE_SECONDS
        while True:
            if request_id and (earlier := await self._earlier(agent, session, start, if_waiting)):
                return earlier
            with suppress(AlreadyOpen):
                return self._handle(agent, session, await self.transport.start(agent, session, start))
            report = await self.journal.transact(session, sessions.latest_if_any, "read")
            if request_id and (earlier := await self._earlier(agent, session, start, if_waiting)):
                return earlier
            if report and report.pending:
                if if_waiting == "reply" and report.pending.kind == "question":
                    return await self.answer(report, "reply", text=message, request_id=request_id)
                if if_waiting != "abandon":
                    raise SessionWaiting(report.pending)
                await self.cancel(session)
            elif not request_id or (report and report.status == "running") or time.monotonic() > deadline:
                raise SessionBusy(session)
            else:  # The open run may be this same request, not yet in the journal.
                await asyncio.sleep(0.05)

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
        deadline = time.monotonic() + _RACE_SECONDS
        while True:
            report, first = await self._read(session, partial(sessions.latest_and_first, request_id))
            to = to or first or report.turn_id
            answer = _valid(Answer, to=to, kind=kind, text=text, result=result, by=by, request_id=request_id)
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
        answer = _valid(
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
        if not any(more.stated().values()):
            raise Refused("invalid", "Say what to add, such as Budget(steps=16).")
        request_id = names.check_name("A request ID", request_id or sessions.new_id())
        record = partial(
            sessions.grant,
            amounts=Usage.of(more.stated()),
            by=names.check_text("`by`", by, KIB),
            why=names.check_text("`why`", why, 4 * KIB),
            request_id=request_id,
        )
        report = await self.journal.transact(names.check_name("A Session's name", session), record, "durable")
        if report.stop_reason != "budget_exhausted":
            return self._typed(report)
        return await self.resume(session, by=by, request_id=names.task_id("grant", request_id))

    async def report(self, session: str) -> TurnReport:
        """The Session's latest Turn, from the journal."""
        report = await self._read(session, sessions.latest)
        with suppress(Unavailable):
            if report.status == "running" and not await self.transport.is_open(session):
                return await self._read(session, partial(sessions.after_termination, report.turn_id))
        return self._typed(report)

    async def watch(self, session: str, *, after: int | None = None) -> AsyncIterator[Event]:
        """Follow the latest Turn to its end, or pick up the one that `after` is a cursor into."""
        with suppress(Unavailable):  # A Turn that has just been started may not be in the journal yet.
            while (
                after is None
                and await self._read(session, sessions.is_idle)
                and await self.transport.is_open(session)
            ):
                await asyncio.sleep(0.05)
        agent, turn = await self._read(session, partial(sessions.turn_at, after))
        async for event in self._handle(agent, session, turn).watch(after):
            yield event

    async def sessions(
        self, *, waiting: bool = False, agent: str | None = None, limit: int = 100
    ) -> list[SessionSummary]:
        return await upkeep.list_sessions(self.journal, waiting=waiting, agent=agent, limit=max(limit, 0))

    def records(self, session: str, *, after: int = 0, kinds: Sequence[str] = ()) -> AsyncIterator[Record]:
        """The Session's journal, in order."""
        return upkeep.records(self.journal, names.check_name("A Session's name", session), after, kinds)

    async def export(self, session: str) -> AsyncIterator[str]:
        """The Session's journal as JSON Lines."""
        async for record in self.records(session):
            head = {name: getattr(record, name) for name in ("seq", "key", "kind", "turn", "scope", "at")}
            charge = record.charge.model_dump(exclude_defaults=True)
            yield (
                dumps({"version": 1, "session": session, **head, "charge": charge, "body": record.body})
                + "\n"
            )

    async def model_input(self, session: str, request: Record) -> Request:
        """What the model was sent, rebuilt from a `model_request` record."""
        return await self._read(session, partial(rebuild, request=request))

    async def delete(self, session: str) -> None:
        await self.journal.transact(names.check_name("A Session's name", session), upkeep.delete, "durable")

    async def prune(self, older_than: float) -> int:
        """Delete Sessions that have been idle for this many seconds, and say how many."""
        return await upkeep.prune(self.journal, older_than)

    async def _read(self, session: str, work: Callable[[SessionLog], T]) -> T:
        return await self.journal.transact(names.check_name("A Session's name", session), work, "read")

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

    def _handle(self, agent: str, session: str, run: Run | str) -> TurnHandle[Any]:
        turn, live = (run, None) if isinstance(run, str) else (run.turn_id, run)
        at = Address(session=session, turn=turn, agent=agent)
        return TurnHandle(self.transport, self.journal, at, live, self._typed)

    def _typed(self, report: TurnReport) -> TurnReport[Any]:
        adapter = self.output_types.get(report.agent)
        if adapter is None or report.status != "completed":
            return report
        try:
            return report.model_copy(update={"output": adapter.validate_json(dumps(report.output))})
        except ValidationError as error:
            advice = (
                "Its type has changed since. Read it with `records`, or from a client that lacks the agent."
            )
            raise Refused(
                "invalid", f"The answer does not fit the output type: {explain(error)}. {advice}"
            ) from None


R = TypeVar("R", Start, Answer)


def _valid(record: type[R], /, **fields: Any) -> R:
    try:
        made = record(**fields)
    except ValidationError as error:
        raise Refused("invalid", f"That is not valid: {explain(error)}.") from None
    made.check()
    return made
