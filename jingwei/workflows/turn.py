"""The workflow. One run is one Turn, and the workflow ID is the Session.

A Turn that ends in a wait continues as new. The new run parks until it is answered, and then it is the
next Turn. A parked run outlives deploys, so what it does while parked must replay as it always has.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, CancelledError

from jingwei.core import names
from jingwei.core.answers import Answer, Start
from jingwei.core.budget import NOTHING
from jingwei.core.errors import JingweiError, Refused
from jingwei.core.lifecycle import run_turn
from jingwei.core.records import AnswerRefused
from jingwei.core.reminders import remind
from jingwei.core.report import (
    CANCELLED,
    SUPERSEDED,
    TERMINATED,
    Ending,
    Pending,
    TurnReport,
    report_of,
    stopped,
)
from jingwei.core.runtime import Placement, perform_with_retries
from jingwei.core.turn_states import ENDS_ANY_WAIT, stale
from jingwei.core.work import Address, Open, Opened, WriteNotes
from jingwei.workflows import display
from jingwei.workflows.admission import Admitted, AnswerAdmission
from jingwei.workflows.runtime import TemporalRuntime
from jingwei.workflows.wire import Receipt, TurnInput, pack, unpack_input

_NO_INPUT: Any = None
_MOST_EVENTS_WHILE_PARKED = 2000
_SECONDS_FOR_A_CANCEL_TO_ARRIVE = 2
_LONGEST_PAUSE = 20


# Only our own deterministic code and custom agents' functions run here, so there is no sandbox to pay for.
@workflow.defn(name=names.WORKFLOW, sandboxed=False, failure_exception_types=[Exception])
class TurnWorkflow:
    @workflow.init
    def __init__(self, raw: RawValue = _NO_INPUT) -> None:
        self._info = workflow.info()
        self._agent = names.agent_of(self._info.task_queue)
        self._runtime = TemporalRuntime(self._agent)
        self._bad_input: Ending | None = None
        self._input = TurnInput()
        self._opened = Opened()
        try:
            self._input = unpack_input(raw)
            names.check_name("The workflow ID", self._info.workflow_id)
            if self._input.report is None:
                (self._input.answer or self._input).check()
        except JingweiError as error:
            is_sealed = isinstance(error, Refused) and error.reason == "wrong_key"
            self._bad_input = stopped("wrong_key" if is_sealed else "invalid_input", str(error))
        self._admission = AnswerAdmission(self._input.report)
        if self._input.answer:
            self._admission.admitted = Admitted(self._input.answer, by_signal=True)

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
            admitted = self._admission.admitted = Admitted(self._admission.check(raw))
            if refusal := await admitted.verdict:
                raise refusal
        except Refused as refusal:
            raise _failure(refusal) from None
        return pack(Receipt(run_id=self._info.run_id, turn_id=names.next_turn(admitted.answer.to)))

    @answer.validator
    def _validate(self, raw: RawValue) -> None:
        try:
            self._admission.check(raw)
        except Refused as refusal:
            raise _failure(refusal) from None

    @workflow.signal(dynamic=True)
    def _signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        self._admission.signal(name, list(arguments))

    async def _turn(self) -> tuple[TurnReport, Answer | None]:
        """Return the report, and an early answer to it."""
        given, admission = self._input, self._admission
        at = self._address(given.turn_id(self._info.workflow_id, self._info.first_execution_run_id))
        began = self._info.workflow_start_time.timestamp()
        if self._bad_input:
            return self._unopened(at, self._bad_input), None
        if given.report or given.answer:
            at, opened, began = await self._park()
        else:
            opened = await self._open(at, given.start)
        admission.waiting = None
        if opened.halt:
            return self._unopened(at, opened.halt), None
        if opened.refusal:
            return self._unopened(at, stopped("invalid_input", opened.refusal[1])), None
        if not (opened.seen or opened.closed):
            # Release 0.1.0 opened this Turn, and its history does not replay. `resume` retraces the journal.
            return self._unopened(at, TERMINATED), None

        self._opened = opened
        display.index_running(opened, self._agent, at.turn, was_waiting=given.report is not None)
        report = opened.closed or await run_turn(self._runtime, at, opened, began, given.message)
        if report.status == "cancelled" and not self._runtime.cancelled:
            # The cancel came through the journal. Its twin in Temporal ends the run as Cancelled there too.
            await self._runtime.wait(_SECONDS_FOR_A_CANCEL_TO_ARRIVE)
        early = None
        while admission.early or admission.refusals:
            early = admission.take_early(report if report.pending and not early else None) or early
            await self._record_refusals(at)
        return report, early

    async def _park(self) -> tuple[Address, Opened, float]:
        """Return once a Turn has been opened, or none ever will be."""
        admission, runtime = self._admission, self._runtime
        pending = self._input.report.pending if self._input.report else None
        answered: asyncio.Future[None] = asyncio.Future()
        if pending and self._input.reminders:
            since = self._input.since or self._info.workflow_start_time.timestamp()
            telling = remind(
                runtime, self._address(pending.turn_id), pending, self._input.reminders, since, answered
            )
            self._telling = asyncio.ensure_future(telling)
        while True:
            if pending:
                await self._wait(pending)
                if not admission.admitted:
                    answer = Answer(to=pending.turn_id, kind="cancel" if runtime.cancelled else "expire")
                    admission.admitted = Admitted(answer)
            admitted, began = admission.admitted, runtime.now()
            assert admitted is not None
            answer = admitted.answer
            at = self._address(names.next_turn(answer.to))
            opened = await self._open(at, answer)
            refusal = _refusal(opened, answer)
            admitted.verdict.set_result(refusal)
            if refusal and admitted.by_signal:
                admission.refuse(refusal)
            if pending and _is_unsure(opened):
                opened = await self._look_again(at, answer, opened)

            if opened.halt or opened.refusal:
                if answer.kind == "cancel":
                    opened = Opened(halt=CANCELLED)
                elif answer.kind == "expire":
                    opened = Opened(halt=opened.halt or stopped("expired", "Nobody answered in time."))
                elif pending and opened.halt != SUPERSEDED:  # A reset, old run must not park for ever.
                    admission.reopen()
                    continue
            answered.set_result(None)
            workflow.set_current_details("")
            return at, opened, began

    async def _look_again(self, at: Address, answer: Answer, failed: Opened) -> Opened:
        """The journal failed, but may have opened the Turn first. Then only this run can take it further."""
        pause = 1
        while answer.kind not in ENDS_ANY_WAIT and not (self._runtime.cancelled or self._is_history_long()):
            opened = await self._open(at, answer, only_if_open=True)
            if not _is_unsure(opened):
                return failed if opened.refusal else opened
            await self._runtime.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        return failed

    async def _wait(self, pending: Pending) -> None:
        """Return once there is an answer, a cancel, or no time left."""
        admission, runtime = self._admission, self._runtime
        workflow.set_current_details(display.describe_wait(pending))
        while not (admission.admitted or runtime.cancelled):
            if admission.refusals:
                await self._record_refusals(self._address(pending.turn_id))
                continue
            if self._is_history_long():
                since = self._input.since or self._info.workflow_start_time.timestamp()
                self._park_anew(self._input.model_copy(update={"answer": None, "since": since}))
            left = pending.expires_at and pending.expires_at - runtime.now()
            if left is not None and left <= 0:
                return
            with suppress(asyncio.TimeoutError):
                await workflow.wait_condition(self._needs_attention, timeout=left)

    def _needs_attention(self) -> bool:
        admission = self._admission
        return bool(
            admission.admitted or admission.refusals or self._runtime.cancelled or self._is_history_long()
        )

    def _is_history_long(self) -> bool:
        return self._info.get_current_history_length() > _MOST_EVENTS_WHILE_PARKED

    async def _open(self, at: Address, cause: Start | Answer, *, only_if_open: bool = False) -> Opened:
        waited = self._input.report
        work = Open(
            at=at,
            cause=cause,
            run_id=self._info.run_id,
            started=self._info.workflow_start_time.timestamp(),
            now=self._runtime.now(),
            only_if_open=only_if_open,
            parked_after=waited.turn_id if waited else None,
        )
        # A local activity would start before history has committed which answer was admitted.
        placement = Placement("open the Turn", timeout=0 if waited is None else 60, local=waited is None)
        return await perform_with_retries(self._runtime, work, placement)

    async def _record_refusals(self, at: Address) -> None:
        notes, self._admission.refusals = tuple(self._admission.refusals), []
        if notes:
            reasons = {note.body.reason: None for note in notes if isinstance(note.body, AnswerRefused)}
            placement = Placement(f"refused a signal: {', '.join(reasons)}")
            await perform_with_retries(self._runtime, WriteNotes(at=at, notes=notes), placement)

    def _address(self, turn: str) -> Address:
        journal = self._opened.journal or self._input.journal
        return Address(journal=journal, session=self._info.workflow_id, turn=turn, agent=self._agent)

    def _unopened(self, at: Address, ending: Ending) -> TurnReport:
        usage = self._input.report.usage if self._input.report else NOTHING
        return report_of(at.session, at.turn, at.agent, ending, usage=usage)

    def _end(self, report: TurnReport, early: Answer | None) -> RawValue:
        """There is no await from here on, so a cancel cannot slip in unseen."""
        opened = self._opened
        display.index_ending(opened if opened.journal else Opened(indexed=self._input.indexed), report)
        if report.pending:
            parked = TurnInput(
                journal=opened.journal,
                report=report,
                answer=early,
                indexed=opened.indexed,
                reminders=opened.reminders,
            )
            self._park_anew(parked)
        packed = pack(report, whole=True)
        if report.status == "completed":
            return packed
        if report.status == "cancelled" and workflow.cancellation_reason() is not None:
            raise CancelledError()
        raise ApplicationError(
            report.message or "", packed, type=report.stop_reason or "cancelled", non_retryable=True
        )

    def _park_anew(self, parked: TurnInput) -> NoReturn:
        assert parked.report is not None and parked.report.pending is not None
        memo = display.memo_of_wait(parked.report.pending)
        parked = parked.model_copy(update={"cancel": self._runtime.cancelled})
        workflow.continue_as_new(pack(parked), memo=memo)


def _is_unsure(opened: Opened) -> bool:
    return opened.halt is not None and opened.halt.stop_reason == "record_failed"


def _refusal(opened: Opened, answer: Answer) -> Refused | None:
    if opened.halt and _is_unsure(opened):
        return Refused(
            "record_failed", f"{opened.halt.message} Use `show` to see whether the answer was taken."
        )
    if opened.halt == SUPERSEDED:
        return stale(answer)
    if opened.halt:
        return Refused(opened.halt.stop_reason or "cancelled", opened.halt.message or "")
    reason_and_message = opened.refusal or opened.opened_otherwise
    return Refused(*reason_and_message) if reason_and_message else None


def _failure(refusal: Refused) -> ApplicationError:
    return ApplicationError(str(refusal), type=refusal.reason, non_retryable=True)
