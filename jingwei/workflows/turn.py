"""The workflow. One run is one Turn, and the workflow ID is the Session.

A Turn that ends in a wait continues as new. The new run parks until it is answered, and then it is
the next Turn.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, CancelledError

from jingwei.core import names
from jingwei.core.answers import ACCEPTS, Answer, Start, stale
from jingwei.core.budget import NOTHING
from jingwei.core.errors import JingweiError, Refused
from jingwei.core.ledger import insist
from jingwei.core.lifecycle import report_of, run_turn
from jingwei.core.report import CANCELLED, Ending, Pending, TurnReport, stopped
from jingwei.core.runtime import Lost, Placement
from jingwei.core.work import Address, Open, Opened, Record, Ride
from jingwei.workflows import wire
from jingwei.workflows.door import Admitted, Door
from jingwei.workflows.runtime import TemporalRuntime
from jingwei.workflows.wire import Receipt, TurnInput, pack, unpack

_NO_INPUT: Any = None
_PARKED_EVENTS = 2000


# Only our own deterministic code and custom agents' functions run here, so there is no sandbox to pay for.
@workflow.defn(name=names.WORKFLOW, sandboxed=False, failure_exception_types=[Exception])
class TurnWorkflow:
    @workflow.init
    def __init__(self, raw: RawValue = _NO_INPUT) -> None:
        self._info = workflow.info()
        self._agent = names.agent_of(self._info.task_queue)
        self._runtime = TemporalRuntime(self._agent)
        self._fault: Ending | None = None
        self._input = TurnInput()
        try:
            self._input = unpack(TurnInput, raw)
            names.check_name("The workflow ID", self._info.workflow_id)
            if self._input.report is None:
                (self._input.answer or self._input).check()
        except JingweiError as error:
            sealed = isinstance(error, Refused) and error.reason == "wrong_key"
            self._fault = stopped("wrong_key" if sealed else "invalid_input", str(error))
        self._indexed = self._input.indexed
        self._door = Door(self._input.report.pending if self._input.report else None)
        if self._input.answer:
            self._door.admitted = Admitted(self._input.answer, by_signal=True)

    @workflow.run
    async def run(self, raw: RawValue = _NO_INPUT) -> RawValue:
        if self._input.cancel or workflow.cancellation_reason() is not None:
            self._runtime.cancel()
        turn = asyncio.ensure_future(self._turn())
        while not turn.done():
            try:
                await asyncio.shield(turn)
            except asyncio.CancelledError:  # Accepted work drains, and then the Turn closes.
                if workflow.cancellation_reason() is None:
                    raise
                self._runtime.cancel()
        return self._end(*turn.result())

    @workflow.update(name=names.ANSWER)
    async def answer(self, raw: RawValue) -> RawValue:
        try:
            admitted = self._door.admitted = Admitted(self._door.check(raw))
            if refusal := await admitted.verdict:
                raise refusal
        except Refused as refusal:
            raise _failure(refusal) from None
        return pack(Receipt(run_id=self._info.run_id, turn_id=names.next_turn(admitted.answer.to)))

    @answer.validator
    def _validate(self, raw: RawValue) -> None:
        try:
            self._door.check(raw)
        except Refused as refusal:
            raise _failure(refusal) from None

    @workflow.signal(dynamic=True)
    def _signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        self._door.signal(name, list(arguments))

    async def _turn(self) -> tuple[TurnReport, Answer | None]:
        """Return the report, and an early answer to it."""
        given, began = self._input, self._info.workflow_start_time.timestamp()
        origin = (
            (given.request_id, self._info.workflow_id)
            if given.request_id
            else (self._info.first_execution_run_id,)
        )
        at = self._address(names.first_turn(names.task_id(*origin)))
        if self._fault:
            return report_of(at, self._fault, NOTHING), None
        if given.report or given.answer:
            at, opened, began = await self._park()
        else:
            opened = await self._begin(at, began)
        self._door.pending = None
        if opened.halt or opened.refusal:
            ending = opened.halt or stopped("invalid_input", opened.refusal[1] if opened.refusal else "")
            return report_of(at, ending, given.report.usage if given.report else NOTHING), None

        self._input = given.model_copy(update={"journal": opened.journal})
        if given.report or given.answer or not given.indexed:  # else `_begin` has done this
            self._indexed = opened.indexed
            self._index_running(at)
        report = opened.closed or await run_turn(self._runtime, at, opened, began, given.message)
        early = None
        while self._door.early or self._door.refusals:
            early = self._door.take_early(None if early else report.pending) or early
            await self._record_refusals(at)
        return report, early

    async def _begin(self, at: Address, began: float) -> Opened:
        self._index_running(at)
        if not self._runtime.cancelled:
            ride = Ride(waited=round(max(self._runtime.now() - began, 0), 3), indexed=self._indexed)
            placement = Placement("open the Turn, and begin", ride.seconds, cancellable=True)
            with suppress(Lost):
                return await self._runtime.perform(self._opening(at, self._input.start, ride), placement)
        return await self._open(at, self._input.start)

    async def _park(self) -> tuple[Address, Opened, float]:
        door, runtime = self._door, self._runtime
        while True:
            pending = door.pending
            if pending:
                await self._wait(pending)
                if not door.admitted:
                    kind: Any = "cancel" if runtime.cancelled else "expire"
                    door.admitted = Admitted(Answer(to=pending.turn_id, kind=kind))
            admitted, began = door.admitted, runtime.now()
            assert admitted is not None
            answer = admitted.answer
            at = self._address(names.next_turn(answer.to))
            opened = await self._open(at, answer)
            refusal = _refusal(opened, answer)
            admitted.verdict.set_result(refusal)
            if refusal and admitted.by_signal:
                door.refuse(refusal)
            if not (opened.halt or opened.refusal) or pending is None:
                workflow.set_current_details("")
                return at, opened, began
            if opened.halt and opened.halt.stop_reason == "superseded":
                return at, opened, began  # An old run was reset. Parked, it would hold the Session for ever.
            if answer.kind == "cancel":
                return at, Opened(halt=CANCELLED), began
            if answer.kind == "expire":
                return at, Opened(halt=opened.halt or stopped("expired", "Nobody answered in time.")), began
            door.reopen()

    async def _wait(self, pending: Pending) -> None:
        """Return once there is an answer, a cancel, or no time left."""
        door, runtime = self._door, self._runtime
        workflow.set_current_details(_describe(pending))
        while not (door.admitted or runtime.cancelled):
            if door.refusals:
                await self._record_refusals(self._address(pending.turn_id))
                continue
            if self._info.get_current_history_length() > _PARKED_EVENTS:
                assert self._input.report is not None
                self._continue(self._input.report, None)
            left = pending.expires_at and pending.expires_at - runtime.now()
            if left is not None and left <= 0:
                return
            with suppress(asyncio.TimeoutError):
                await workflow.wait_condition(
                    lambda: bool(door.admitted or door.refusals or runtime.cancelled), timeout=left
                )

    async def _open(self, at: Address, cause: Start | Answer) -> Opened:
        # A local activity would start before history has committed the answer's admission.
        placement = Placement("open the Turn", local=self._input.report is None)
        return await insist(self._runtime, self._opening(at, cause), placement)

    def _opening(self, at: Address, cause: Start | Answer, ride: Ride | None = None) -> Open:
        started = self._info.workflow_start_time.timestamp()
        return Open(at=at, cause=cause, run_id=self._info.run_id, started=started, ride=ride)

    async def _record_refusals(self, at: Address) -> None:
        notes, self._door.refusals = tuple(self._door.refusals), []
        if notes:
            await insist(self._runtime, Record(at=at, notes=notes), Placement("record a refused signal"))

    def _address(self, turn: str) -> Address:
        return Address(
            journal=self._input.journal, session=self._info.workflow_id, turn=turn, agent=self._agent
        )

    def _index_running(self, at: Address) -> None:
        task = wire.TASK.value_set(names.task_of(at.turn))
        self._index(wire.AGENT.value_set(self._agent), task, state="running")

    def _index(self, *updates: Any, state: str) -> None:
        if self._indexed:
            workflow.upsert_search_attributes([*updates, wire.STATE.value_set(state)])

    def _end(self, report: TurnReport, early: Answer | None) -> RawValue:
        """There is no await from here on, so a cancel cannot slip in unseen."""
        reason = [wire.STOP_REASON.value_set(report.stop_reason)] if report.stop_reason else []
        self._index(*reason, state=report.status)
        if report.pending:
            self._continue(report, early)
        packed = pack(report, whole=True)
        if report.status == "completed":
            return packed
        if report.status == "cancelled" and workflow.cancellation_reason() is not None:
            raise CancelledError()
        raise ApplicationError(
            report.message or "", packed, type=report.stop_reason or "cancelled", non_retryable=True
        )

    def _continue(self, report: TurnReport, early: Answer | None) -> NoReturn:
        assert report.pending is not None
        parked = TurnInput(
            journal=self._input.journal,
            report=report,
            answer=early,
            cancel=self._runtime.cancelled,
            indexed=self._indexed,
        )
        memo = {
            "jingwei": f"Answer to {report.turn_id} ({report.pending.kind}) by the signal `{names.ANSWER}`"
        }
        workflow.continue_as_new(pack(parked), memo=memo)


def _refusal(opened: Opened, answer: Answer) -> Refused | None:
    if opened.refusal:
        return Refused(*opened.refusal)
    if opened.halt:
        superseded = opened.halt.stop_reason == "superseded"
        return (
            stale(answer) if superseded else Refused(opened.halt.stop_reason or "", opened.halt.message or "")
        )
    return stale(answer) if opened.adopted else None


def _failure(refusal: Refused) -> ApplicationError:
    return ApplicationError(str(refusal), type=refusal.reason, non_retryable=True)


def _describe(pending: Pending) -> str:
    """Markdown for the Web UI. It holds no text from a user or a model."""
    extra = {"reply": ', "text": "..."', "executed": ', "result": "..."'}
    inputs = (
        f'`{{"to": "{pending.turn_id}", "kind": "{kind}"{extra.get(kind, "")}}}`'
        for kind in ACCEPTS[pending.kind]
    )
    subject = f" of `{pending.tool}`" if pending.tool else ""
    return (
        f"Waiting: **{pending.kind}**{subject}. Send the signal `{names.ANSWER}` with {' or '.join(inputs)}."
    )
