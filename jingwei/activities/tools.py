"""One attempt at one tool call: look in the journal, check, claim, run, record."""

import asyncio
import os
import time
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

from jingwei.activities import holders, tool_endings
from jingwei.activities.host_hooks import identities
from jingwei.activities.permissions import Forbidden, permit, tool_context
from jingwei.activities.services import Services, undisturbed
from jingwei.activities.telemetry import logger
from jingwei.core import keys, names
from jingwei.core import records as kinds
from jingwei.core.errors import JournalError, Unavailable
from jingwei.core.records import Record
from jingwei.core.report import Halt
from jingwei.core.work import Used, UseTool
from jingwei.host.agent import read_result
from jingwei.host.tools import Tool, ToolContext
from jingwei.journal import calls, claims, outcomes, results
from jingwei.journal.log import SessionLog
from jingwei.journal.notes import write_notes
from jingwei.journal.outcomes import AttemptEnding
from jingwei.journal.results import Returned

# No tool starts more than half a second after its run was cancelled, terminated or reset in Temporal. So
# Temporal is asked before a claim if it has not been heard from lately, and again after a slow claim.
_HEARD_BEFORE_CLAIM = 0.25
_HEARD_BEFORE_BODY = 0.45

_EXIT_SECONDS = 1
"""How long a cancelled body gets to unwind."""
_LOOK_AGAIN_SECONDS = 0.1
_LATE_TRIES = 60


@dataclass(frozen=True)
class _Unbegun:
    attempt: int
    opened: kinds.TurnOpened
    approval: kinds.Approval | None


async def use_tool(services: Services, work: UseTool) -> Used:
    used = None
    look = partial(services.transact, work, partial(_find_unbegun, work), "read")
    if unbegun := await look() or await look(fresh=True):  # Memory may be of an earlier Session of this name.
        used = await _begin(services, work.model_copy(update={"attempt": unbegun.attempt}), unbegun)
    return used or await follow(services, work)


async def follow(services: Services, work: UseTool) -> Used:
    """The outcome of an attempt that has begun. While its holder is at work and in time, wait for it."""

    def running_claim(log: SessionLog) -> Record[kinds.ToolCall] | None:
        attempt = calls.current_attempt(log, work)
        claim = log.find(keys.claim(work.key, attempt.number), kinds.ToolCall)
        is_running = attempt.state(holder_is_at_work=True) == "running"
        return claim if claim and is_running and not claim.data.delegated else None

    tool = services.agent(work.at.agent).tools.get(work.tool)
    patience, began = (tool.timeout if tool else 0) + 2 * _EXIT_SECONDS, time.monotonic()
    while claim := await services.transact(work, running_claim, "read", fresh=True):
        waited = max(time.time() - claim.at, time.monotonic() - began)  # The holder's clock may be ahead.
        if waited > patience or not await services.holders.is_at_work(work.at.session, claim):
            break
        await asyncio.sleep(_LOOK_AGAIN_SECONDS)
    return await services.transact(work, partial(_outcome, work))


def _find_unbegun(work: UseTool, log: SessionLog) -> _Unbegun | None:
    if calls.outcome_of(log, work) is not None:
        return None
    log.require(work.at.turn)
    approvals = calls.approvals_of(log, work.key)
    opened = log.read(keys.opened(work.at.turn), kinds.TurnOpened).data
    return _Unbegun(calls.current_attempt(log, work).number, opened, approvals[-1] if approvals else None)


def _outcome(work: UseTool, log: SessionLog) -> Used:
    write_notes(log, work)
    used = calls.outcome_of(log, work)
    assert used is not None
    return used


async def _begin(services: Services, work: UseTool, unbegun: _Unbegun) -> Used | None:
    """None if another run of this attempt got there first."""
    tool = services.agent(work.at.agent).tools.get(work.tool)
    context = tool_context(work, work.attempt, unbegun.opened, unbegun.approval)
    try:
        intent = await permit(tool, work, unbegun.approval, context)
    except Forbidden as forbidden:
        return await services.transact(work, partial(_forbid, work, str(forbidden)))
    assert tool is not None
    await _wait_for_word_of_the_run(services, work)
    attempt = _Attempt(services, work, tool, intent, context)
    with services.holders.holding(work.at.session, attempt.claim_key):
        return await undisturbed(attempt.make(), on_cancel=attempt.hear_of_cancel)


def _forbid(work: UseTool, message: str, log: SessionLog) -> Used | None:
    if calls.outcome_of(log, work) is not None:
        return None
    write_notes(log, work)
    return claims.forbid(log, work, message)


async def _wait_for_word_of_the_run(services: Services, work: UseTool) -> None:
    """With Temporal away, no tool starts. The Turn goes on when it is back."""
    while True:
        try:
            if ending := await services.orchestrator.check_run(work, _HEARD_BEFORE_CLAIM):
                raise Halt(ending)
            return
        except Unavailable:
            if services.is_draining:
                raise asyncio.CancelledError from None
            await asyncio.sleep(0.5)


class _Attempt:
    """From its claim on, an attempt is seen to its end, whatever becomes of the activity."""

    def __init__(
        self, services: Services, work: UseTool, tool: Tool, intent: claims.Intent, context: ToolContext
    ) -> None:
        self.claim_key = keys.claim(work.key, work.attempt)
        self._services, self._work, self._tool, self._intent, self._context = (
            services,
            work,
            tool,
            intent,
            context,
        )
        self._compiled = services.agent(work.at.agent)
        self._claimant = claims.Claimant(uuid4().hex, services.holders.worker, holders.machine(), os.getpid())
        self._body: asyncio.Future[Any] | None = None

    async def make(self) -> Used | None:
        services, work = self._services, self._work
        claimed = await services.transact(
            work, self._claim, "write" if self._tool.effect == "read_only" else "durable"
        )
        if claimed is not True:
            return claimed or None

        try:
            halt = await services.orchestrator.check_run(work, _HEARD_BEFORE_BODY)
        except Unavailable:
            return await self._record(kinds.ToolExit(tool=work.tool, started=False))
        if halt:
            await self._record(kinds.ToolExit(tool=work.tool, started=False))
            raise Halt(halt)
        ending = await (self._read_page() if self._tool is read_result else self._run_body())
        return await (self._record(ending) if ending else services.transact(work, partial(_outcome, work)))

    def hear_of_cancel(self) -> None:
        if not self._services.is_draining:  # A worker that is leaving lets every tool finish.
            self._interrupt_read()

    def _interrupt_read(self) -> None:
        if self._body and self._tool.effect == "read_only":
            self._body.cancel()  # One that runs in a thread refuses.

    def _claim(self, log: SessionLog) -> Used | bool:
        """True if the attempt is ours, False if it is another's, or else why its body must not start."""
        work = self._work
        if calls.outcome_of(log, work) is not None:
            # A commit whose answer was lost is run again, and then finds its own claim.
            claim = log.find(self.claim_key, kinds.ToolCall)
            is_ours = (
                claim is not None and claim.data.nonce == self._claimant.nonce and not claim.data.delegated
            )
            return (
                is_ours
                and calls.read_attempt(log, work.key, work.attempt).state(holder_is_at_work=True) == "running"
            )
        write_notes(log, work)
        return claims.claim(log, work, work.attempt, self._intent, self._claimant) or True

    async def _run_body(self) -> AttemptEnding | None:
        """None for a write that is still running past its timeout."""
        tool, work = self._tool, self._work
        body = self._body = tool.start(self._intent.arguments, self._context)
        if tool.effect == "read_only" and tool.interruptible:
            with self._services.cancels.calling(work.at.session, self._interrupt_read):
                await asyncio.wait([body], timeout=tool.timeout)
        else:
            await asyncio.wait([body], timeout=tool.timeout)
        if body.done():
            return self._ending_of(body, late=False)

        if tool.interruptible:
            body.cancel()
            await asyncio.wait([body], timeout=_EXIT_SECONDS)
        if tool.effect != "write":
            body.add_done_callback(lambda done: done.cancelled() or done.exception())
            return tool_endings.timed_out(tool, last_try=work.last_try)
        if body.done():
            return self._ending_of(body, late=True)
        self._services.later(self._await_late(body))
        return None

    def _ending_of(self, body: asyncio.Future[Any], *, late: bool) -> AttemptEnding:
        shown_whole = self._compiled.shown_whole
        return tool_endings.ending_of(self._tool, body, shown_whole, late=late, last_try=self._work.last_try)

    async def _read_page(self) -> AttemptEnding:
        work, ttl, shown_whole = self._work, self._compiled.agent.reference_ttl, self._compiled.shown_whole
        read = partial(
            results.read_page,
            task=names.task_of(work.at.turn),
            reference=self._intent.arguments["reference"],
            offset=int(self._intent.arguments.get("offset", 0)),
            oldest=work.active_seconds - ttl if ttl else 0,
            shown_whole=shown_whole,
        )
        try:
            return Returned(await self._services.transact(work, read, "read"), False, shown_whole=shown_whole)
        except Halt as halt:
            return kinds.ToolFailure(tool=work.tool, message=str(halt))

    async def _record(self, ending: AttemptEnding) -> Used:
        try:
            return await self._write(ending)
        except JournalError:
            self._services.later(self._record_late(ending))
            raise

    async def _write(self, ending: AttemptEnding) -> Used:
        services, work = self._services, self._work

        def write(log: SessionLog) -> tuple[Used, str | None]:
            head = log.head
            is_under_review = (head.state, head.detail, head.open_claim) == (
                "waiting",
                "review",
                self.claim_key,
            )
            outcomes.record(log, self.claim_key, work.at.turn, ending)
            if isinstance(ending, Returned) and ending.images and not self._compiled.agent.model.images:
                text = (
                    f"Tool {work.tool!r} returned images, which its model cannot see. See Model(images=True)."
                )
                log.put(keys.notice(work.at.turn, "images"), work.at.turn, kinds.Notice(text=text))
            return _outcome(work, log), head.turn if is_under_review and head.open_claim is None else None

        # A reference that the model has been given must outlast a power cut.
        is_long = isinstance(ending, Returned) and len(ending.text) > results.LEAST_SHOWN_WHOLE
        used, reviewing_turn = await services.transact(work, write, "durable" if is_long else "write")
        if reviewing_turn:
            services.later(services.orchestrator.end_review(work.at.session, reviewing_turn))
        return used

    async def _await_late(self, body: asyncio.Future[Any]) -> None:
        await asyncio.wait([body])
        await self._record_late(self._ending_of(body, late=True))

    async def _record_late(self, ending: AttemptEnding) -> None:
        work = self._work
        for _ in range(_LATE_TRIES):
            try:
                await self._write(ending)
            except JournalError:
                await asyncio.sleep(2)
            except Halt:  # The Session was deleted.
                return
            else:
                logger.warning("tool.late_result", **identities(work.at), tool=work.tool, call_key=work.key)
                return
