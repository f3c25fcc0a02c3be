"""The client: start Turns, answer them, and read what they did."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias, get_args

from pydantic import TypeAdapter, ValidationError

from jingwei.client.answering import resolve_without_a_turn, send_answer, valid
from jingwei.client.cancelling import cancel_task
from jingwei.client.events import Event
from jingwei.client.handle import TurnHandle
from jingwei.client.starting import IfWaiting, start_in_free_session, start_task
from jingwei.client.transport import Run, Transport
from jingwei.core import keys, names
from jingwei.core import records as kinds
from jingwei.core.actions import TEXT_LIMIT
from jingwei.core.answers import Answer, AnswerKind, Start, check_labels
from jingwei.core.budget import Budget, Usage
from jingwei.core.data import KIB, Json, dumps, explain
from jingwei.core.errors import Refused, Unavailable
from jingwei.core.generation import Request
from jingwei.core.images import Image
from jingwei.core.messages import ImageReference
from jingwei.core.records import Record, is_a
from jingwei.core.report import OutputT, Pending, TurnReport
from jingwei.journal import standing, upkeep
from jingwei.journal.contexts import rebuild
from jingwei.journal.feed import ANY_SESSION
from jingwei.journal.journal import Journal
from jingwei.journal.reading import transcript
from jingwei.journal.reading.audit import AuditEntry, audit
from jingwei.journal.reading.filters import Moment
from jingwei.journal.reading.inbox import InboxItem, inbox
from jingwei.journal.reading.sessions import SessionSummary, list_sessions
from jingwei.journal.reading.spending import UsageRow, usage
from jingwei.journal.reading.transcript import Entry, StepView

if TYPE_CHECKING:
    from jingwei.host.agent import Agent

__all__ = ["Client", "IfWaiting"]

Target: TypeAlias = "TurnReport[OutputT] | Pending | str"
"""A waiting Turn's report, its `pending`, or a Session's name.

With a name, `to` says which Turn is meant. Without `to`, it is whichever waits now.
"""

_UNSET: Any = object()


class Client:
    """Get one from `jingwei.connect` or `jingwei.embedded`."""

    def __init__(self, transport: Transport, journal: Journal) -> None:
        self.transport, self.journal = transport, journal
        self.output_types: dict[str, TypeAdapter[Any] | None] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.journal.close()

    # Starting

    async def run(
        self,
        agent: "str | Agent[OutputT]",
        message: str,
        *,
        session: str | None = None,
        request_id: str | None = None,
        attachments: Sequence[Image] = (),
        values: Mapping[str, Json] | None = None,
        labels: Mapping[str, str] | None = None,
        budget: Budget | None = None,
        pin: bool = False,
        if_waiting: IfWaiting = "raise",
    ) -> TurnReport[OutputT]:
        """Open a Task, and wait for its first Turn to end."""
        handle = await self.start(
            agent,
            message,
            session=session,
            request_id=request_id,
            attachments=attachments,
            values=values,
            labels=labels,
            budget=budget,
            pin=pin,
            if_waiting=if_waiting,
        )
        return await handle.result()

    async def start(
        self,
        agent: "str | Agent[OutputT]",
        message: str,
        *,
        session: str | None = None,
        request_id: str | None = None,
        attachments: Sequence[Image] = (),
        values: Mapping[str, Json] | None = None,
        labels: Mapping[str, str] | None = None,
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
        if if_waiting not in get_args(IfWaiting):
            raise Refused("invalid", 'if_waiting must be "raise", "reply", "deny" or "abandon".')
        if not isinstance(values, Mapping | None) or not isinstance(budget, Budget | None):
            raise Refused("invalid", "`values` must be a dict, and `budget` a Budget.")
        if not isinstance(attachments, list | tuple) or not all(
            isinstance(one, Image) for one in attachments
        ):
            raise Refused("invalid", "`attachments` must be a list of jingwei.Image.")
        start = valid(
            Start,
            message=names.check_text("The message", message, TEXT_LIMIT),
            images=tuple(map(ImageReference.to, attachments)),
            request_id=request_id,
            values=dict(values or {}),
            labels=check_labels(labels),
            budget=budget.stated() if budget else {},
            hard=budget is not None and budget.mode == "hard",
            pin=pin,
        )
        if session is None and request_id is None:
            session = names.new_id()
            opening = await start_in_free_session(
                self.transport, self.journal, agent, session, start, attachments
            )
        else:
            if session is None:  # A retried request must find its first try.
                session = names.task_id(request_id or "")
            opening = await start_task(
                self.transport, self.journal, agent, session, start, attachments, if_waiting
            )
        return self._handle(session, *opening)

    # Answering

    async def answer(
        self,
        target: "Target[OutputT]",
        kind: AnswerKind,
        *,
        text: str | None = None,
        result: Json = None,
        arguments: Mapping[str, Json] | None = None,
        go_on: bool = False,
        to: str | None = None,
        by: str | None = None,
        request_id: str | None = None,
    ) -> TurnHandle[OutputT]:
        """Give any kind of answer, and return once it has been accepted."""
        session, to = (target, to) if isinstance(target, str) else (target.session_id, target.turn_id)
        fields = {"kind": kind, "text": text, "result": result, "arguments": arguments, "go_on": go_on}
        opening = await send_answer(
            self.transport, self.journal, session, to, **fields, by=by, request_id=request_id
        )
        return self._handle(session, *opening)

    async def reply(
        self,
        target: "Target[OutputT]",
        text: str,
        *,
        to: str | None = None,
        by: str | None = None,
        request_id: str | None = None,
    ) -> TurnReport[OutputT]:
        handle = await self.answer(target, "reply", text=text, to=to, by=by, request_id=request_id)
        return await handle.result()

    async def approve(
        self,
        target: "Target[OutputT]",
        *,
        arguments: Mapping[str, Json] | None = None,
        to: str | None = None,
        by: str | None = None,
        request_id: str | None = None,
    ) -> TurnReport[OutputT]:
        """Let the waiting call run. `arguments` replaces the model's, whole."""
        handle = await self.answer(
            target, "approve", arguments=arguments, to=to, by=by, request_id=request_id
        )
        return await handle.result()

    async def deny(
        self,
        target: "Target[OutputT]",
        reason: str | None = None,
        *,
        go_on: bool = False,
        to: str | None = None,
        by: str | None = None,
        request_id: str | None = None,
    ) -> TurnReport[OutputT]:
        """Refuse the waiting call. That stops the Task, unless `go_on` lets the model try something else."""
        handle = await self.answer(
            target, "deny", text=reason, go_on=go_on, to=to, by=by, request_id=request_id
        )
        return await handle.result()

    async def resume(
        self,
        target: "Target[OutputT]",
        *,
        to: str | None = None,
        by: str | None = None,
        request_id: str | None = None,
    ) -> TurnReport[OutputT]:
        """Go on after a checkpoint, or after a stop that is `resumable`. (`continue` is a reserved word.)"""
        handle = await self.answer(target, "continue", to=to, by=by, request_id=request_id)
        return await handle.result()

    async def resolve(
        self,
        target: "Target[OutputT]",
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
        fields: dict[str, Any] = {
            "result": None if not_executed else executed,
            "by": by,
            "request_id": request_id,
        }
        session = target if isinstance(target, str) else target.session_id
        pending = (
            target.pending if isinstance(target, TurnReport) else None if isinstance(target, str) else target
        )

        def answer_to(turn: str) -> Answer:
            return valid(Answer, to=turn if pending else to or turn, kind=kind, **fields)

        if await resolve_without_a_turn(self.transport, self.journal, session, pending, answer_to):
            return await self.report(session)
        handle = await self.answer(target, kind, to=to, **fields)
        return await handle.result()

    async def cancel(self, session: str, *, force: bool = False, by: str | None = None) -> TurnReport:
        """End the Session's Task once its accepted work has drained. `force` terminates it at once."""
        if by is not None:
            names.check_text("`by`", by, KIB)
        return self._typed(await cancel_task(self.transport, self.journal, session, force=force, by=by))

    async def grant(
        self, session: str, more: Budget, *, by: str, why: str, request_id: str | None = None
    ) -> TurnReport:
        """Add the amounts written in `more` to the Task's budget. A Task that had run out goes on."""
        if not isinstance(more, Budget) or not any(more.stated().values()):
            raise Refused("invalid", "Say what to add, such as Budget(steps=16).")
        request_id = names.check_name("A request ID", request_id or names.new_id())
        granted = kinds.Grant(
            amounts=Usage.of(more.stated()),
            by=names.check_text("`by`", by, KIB),
            why=names.check_text("`why`", why, 4 * KIB),
        )
        report = await self.journal.transact(
            session, partial(standing.grant, granted=granted, request_id=request_id), "durable"
        )
        if report.stop_reason != "budget_exhausted":
            return self._typed(report)
        return await self.resume(session, by=by, request_id=names.task_id("grant", request_id))

    # Looking at one Session

    async def report(self, session: str) -> TurnReport:
        """The Session's latest Turn, from the journal."""
        report = await self.journal.transact(session, standing.latest, "read")
        if report.status == "running":
            with suppress(Unavailable):
                if not await self.transport.is_open(session):
                    after = partial(standing.after_termination, turn=report.turn_id)
                    report = await self.journal.transact(session, after, "read")
        return self._typed(report)

    async def watch(self, session: str, *, after: int | None = None) -> AsyncGenerator[Event, None]:
        """Follow the latest Turn to its end, or pick up the one that `after` is a cursor into."""
        with suppress(Unavailable):  # A Turn that has just been started may not be in the journal yet.
            while (
                after is None
                and await self.journal.transact(session, standing.is_idle, "read")
                and await self.transport.is_open(session)
            ):
                await asyncio.sleep(0.05)
        agent, turn = await self.journal.transact(
            session, lambda log: (log.head.agent, standing.turn_at(log, after)), "read"
        )
        async with aclosing(self._handle(session, agent, turn).watch(after)) as events:
            async for event in events:
                yield event

    async def session(self, session: str) -> SessionSummary:
        for summary in await list_sessions(
            self.journal, session=names.check_name("A Session's name", session)
        ):
            return summary
        raise standing.unknown_session(session)

    async def conversation(self, session: str) -> list[Entry]:
        """All that was said and done in the Session, in order."""
        return await transcript.conversation(self.journal, session)

    async def steps(self, session: str, task_id: str | None = None) -> list[StepView]:
        """Each request that a Task made of a model. The default is the latest Task."""
        return await transcript.steps(self.journal, session, task_id)

    async def image(self, session: str, digest: str) -> Image:
        key = keys.image(names.check_name("A digest", digest))
        if stored := await self.journal.transact(
            session, lambda log: log.find(key, kinds.StoredImage), "read"
        ):
            return stored.data.image
        raise Refused("unknown_image", f"Session {session!r} has no such image.")

    async def run_id(self, session: str, turn_id: str) -> str:
        """The ID of the Temporal run that opened this Turn. It is empty if none did."""
        key = keys.opened(names.check_name("A Turn's ID", turn_id))
        opened = await self.journal.transact(session, lambda log: log.find(key, kinds.TurnOpened), "read")
        return opened.data.run_id if opened else ""

    def records(self, session: str, *, after: int = 0, kinds: Sequence[str] = ()) -> AsyncIterator[Record]:
        """The Session's journal, in order."""
        return upkeep.records(self.journal, session, after, kinds)

    async def export(self, session: str) -> AsyncIterator[str]:
        """The Session's journal as JSON Lines."""
        async for record in upkeep.export(self.journal, session):
            yield dumps(record) + "\n"

    async def model_input(self, session: str, request: Record) -> Request:
        """What the model was sent, rebuilt from a `model_request` record."""
        if not is_a(request, kinds.ModelRequest):
            raise Refused("invalid", "Give a record of the kind `model_request`.")
        return await self.journal.transact(session, partial(rebuild, record=request), "read")

    # Looking across Sessions

    async def sessions(
        self,
        *,
        waiting: bool = False,
        agent: str | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int | None = _UNSET,
    ) -> list[SessionSummary]:
        """The latest first. Unless `limit` says otherwise: all that wait, or else the latest 100."""
        if limit is _UNSET:
            limit = None if waiting else 100
        return await list_sessions(self.journal, waiting=waiting, agent=agent, labels=labels, limit=limit)

    def inbox(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        agent: str | None = None,
        kind: str | Collection[str] | None = None,
        tool: str | None = None,
    ) -> AsyncIterator[InboxItem]:
        """Everything that waits for a person, oldest first. `kind="budget"` gives Tasks that ran out."""
        return inbox(self.journal, labels=labels, agent=agent, kind=kind, tool=tool)

    def audit(
        self,
        *,
        session: str | None = None,
        labels: Mapping[str, str] | None = None,
        agent: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> AsyncIterator[AuditEntry]:
        """Who approved, edited, denied, resolved, granted and cancelled what, oldest first."""
        return audit(self.journal, session=session, labels=labels, agent=agent, since=since, until=until)

    async def usage(
        self,
        *,
        by: str | Sequence[str] = (),
        labels: Mapping[str, str] | None = None,
        agent: str | None = None,
        model: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> list[UsageRow]:
        """Totals over closed Turns, `by` any of agent, model, session, hour, day, month and label:NAME."""
        return await usage(
            self.journal, by=by, labels=labels, agent=agent, model=model, since=since, until=until
        )

    async def changes(self) -> AsyncGenerator[None, None]:
        """Yields whenever a Session's state may have changed, so that a page can read the inbox again."""
        with self.journal.feed.watch(ANY_SESSION) as changed:
            while True:
                await changed.wait()
                changed.clear()
                yield

    # Upkeep

    async def delete(self, session: str) -> None:
        await upkeep.delete(self.journal, session)
        await self._erase([session])

    async def prune(self, older_than: float) -> int:
        """Delete Sessions that have been idle for this many seconds, and say how many."""
        deleted = await upkeep.prune(self.journal, older_than)
        await self._erase(deleted)
        return len(deleted)

    async def _erase(self, deleted: Sequence[str]) -> None:
        if deleted:
            await self.journal.database.scrub()
        for session in deleted:
            await self.transport.erase(session)

    def _handle(self, session: str, agent: str, run: Run | str) -> TurnHandle[Any]:
        return TurnHandle(self.transport, self.journal, agent, session, run, self._typed)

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
