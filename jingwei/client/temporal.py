"""The client's side of the workflow. Temporal's errors become ours here."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from weakref import WeakKeyDictionary

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import HistoryEventFilterType, ResourceExhaustedCause
from temporalio.api.errordetails.v1 import ResourceExhaustedFailure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryRequest
from temporalio.client import (
    Client,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from jingwei.client.early_reports import EarlyReports
from jingwei.client.erasure import erase_history
from jingwei.client.history import last_run_in, report_in
from jingwei.client.transport import AlreadyOpen, LastRun, NoRun, Patience, Run
from jingwei.core import names
from jingwei.core.answers import Answer, Start
from jingwei.core.errors import NoWorker, Refused, Unavailable
from jingwei.core.report import TurnReport
from jingwei.core.turn_states import stale
from jingwei.journal.journal import Journal
from jingwei.workflows.wire import TASK_TIMEOUT, Receipt, TurnInput, pack, unpack

_GRACE = 3
_STARTS_AT_ONCE = 16
"""A burst queues here, where waiting is free, and not in the server, where its requests would time out."""
_ANSWER_SECONDS = 30

_TOO_MANY_FOR_ONE_RUN = (
    ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_CONCURRENT_LIMIT,
    ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_BUSY_WORKFLOW,
)


class TemporalTransport:
    def __init__(self, temporal: Client, journal: Journal) -> None:
        self.temporal, self._journal = temporal, journal
        self.local_agents: list[str] = []
        """Those that a worker on this same connection serves."""
        self.exclusive = False
        """No other worker is expected."""
        self.early_reports = EarlyReports()
        self._starting: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()

    async def start(self, agent: str, session: str, start: Start, seen: int) -> Run:
        if self.exclusive and agent not in self.local_agents:
            raise NoWorker(
                f"There is no agent {agent!r}. The agents here are: {', '.join(self.local_agents)}."
            )
        return await self._launch(
            agent, session, TurnInput(**vars(start), journal=self._journal.id, seen=seen)
        )

    async def answer(self, agent: str, session: str, answer: Answer) -> Run:
        await self._require_worker(agent, "The answer was not sent.")
        with self._errors():
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    raw = await self.temporal.get_workflow_handle(session).execute_update(
                        names.ANSWER, pack(answer), result_type=RawValue
                    )
            except WorkflowUpdateFailedError as error:
                cause = error.cause
                if isinstance(cause, ApplicationError) and cause.type and cause.type.islower():
                    raise Refused(cause.type, cause.message) from None
                raise stale(answer) from None
            except (TimeoutError, WorkflowUpdateRPCTimeoutOrCancelledError):
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None
                raise Unavailable(
                    "No worker has taken the answer yet, but one may. Check with `show`."
                ) from None
            except RPCError as error:
                if _lost_a_race(error):
                    raise stale(answer) from None
                if error.status == RPCStatusCode.NOT_FOUND:
                    raise NoRun from None
                raise
        # The receipt comes as a workflow task ends, which is too late to expect an early report.
        run_id = unpack(Receipt, raw).run_id
        return Run(names.next_turn(answer.to), partial(self._ended, agent, session, run_id))

    async def revive(self, agent: str, session: str, answer: Answer, seen: int) -> Run:
        try:
            return await self._launch(
                agent, session, TurnInput(answer=answer, journal=self._journal.id, seen=seen)
            )
        except AlreadyOpen:
            raise stale(answer) from None

    async def cancel(self, session: str, *, force: bool, before: Callable[[str], Awaitable[object]]) -> bool:
        found = await self._describe(session)
        if found is None or found.status != WorkflowExecutionStatus.RUNNING or not await self._is_ours(found):
            return False
        run_id, agent = found.run_id, names.agent_of(found.task_queue)
        await before(run_id)
        while run_id:  # A run that parks as the cancel arrives is followed.
            handle = self.temporal.get_workflow_handle(session, run_id=run_id)
            with self._errors(), _unless_gone():
                await (handle.terminate(reason="cancel --force") if force else handle.cancel())
            if not force:
                await self._require_worker(agent, "The cancel stands until one does; `--force` needs none.")
            event = await self._closing_event(agent, session, run_id)
            run_id = event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id
        return True

    async def is_open(self, session: str) -> bool:
        found = await self._describe(session)
        return found is not None and found.status == WorkflowExecutionStatus.RUNNING

    async def until_closed(self, session: str) -> None:
        patience = Patience(session)
        while True:
            found = None
            async with patience:
                found = await self._describe(session)
                if found is None or found.status != WorkflowExecutionStatus.RUNNING:
                    return
            if found:
                await self._closing_event(names.agent_of(found.task_queue), session, found.run_id)

    async def last_run(self, session: str) -> LastRun | None:
        await self.early_reports.let_close(session)
        with self._errors(), _unless_gone():
            history = await self.temporal.get_workflow_handle(session).fetch_history(skip_archival=True)
            return await last_run_in(history.events, session, self.temporal.data_converter.payload_codec)
        return None

    async def erase(self, session: str) -> None:
        with self._errors():
            await erase_history(self.temporal, session, self._journal.id)

    async def _is_ours(self, run: WorkflowExecutionDescription) -> bool:
        """A parked run whose Session our journal lacks belongs to another journal.

        But if the agent's workers now use ours, that journal is gone, and nobody else can free the Session.
        """
        if run.workflow_type != names.WORKFLOW:
            return False
        is_parked = run.raw_info.first_run_id != run.run_id
        if not is_parked or await self._journal.transact(run.id, lambda log: log.exists, "read"):
            return True
        return run.task_queue in await self._journal.served_queues()

    async def _launch(self, agent: str, session: str, given: TurnInput) -> Run:
        await self.early_reports.let_close(session)
        loop = asyncio.get_running_loop()  # Threads may share a client, and a semaphore serves one loop.
        if loop not in self._starting:
            self._starting[loop] = asyncio.Semaphore(_STARTS_AT_ONCE)
        with self._errors():
            try:
                async with self._starting[loop]:
                    handle = await self.temporal.start_workflow(
                        names.WORKFLOW,
                        pack(given),
                        id=session,
                        task_queue=names.queue(agent),
                        task_timeout=TASK_TIMEOUT,
                        request_eager_start=agent in self.local_agents,
                    )
            except WorkflowAlreadyStartedError:
                raise AlreadyOpen from None
        run_id = handle.result_run_id or ""
        if agent not in self.local_agents and not await self._served(agent):
            found = await self._describe(session)
            if found and found.run_id == run_id and found.history_length <= 2:
                with suppress(RPCError):  # Leave no run behind to start by surprise.
                    await handle.terminate(reason="no worker")
                raise await self._no_worker(agent, "The Turn was not started.")
        turn, ended = given.turn_id(session, run_id), partial(self._ended, agent, session, run_id)
        return Run(
            turn, self.early_reports.expect(session, turn, ended) if agent in self.local_agents else ended
        )

    async def _ended(self, agent: str, session: str, run_id: str) -> TurnReport | None:
        event = await self._closing_event(agent, session, run_id)
        return await report_in(event, self.temporal.data_converter.payload_codec)

    async def _closing_event(self, agent: str, session: str, run_id: str) -> HistoryEvent:
        """The SDK's own wait follows continue-as-new, or drops the report that rides in it."""
        request = GetWorkflowExecutionHistoryRequest(
            namespace=self.temporal.namespace,
            execution=WorkflowExecution(workflow_id=session, run_id=run_id),
            wait_new_event=True,
            history_event_filter_type=HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT,
            skip_archival=True,
        )
        patience = Patience(session)
        while True:
            async with patience:
                with self._errors():
                    reply = await self.temporal.workflow_service.get_workflow_execution_history(
                        request, retry=True
                    )
                if reply.history.events:
                    return reply.history.events[-1]
                request.next_page_token = reply.next_page_token
                await self._require_worker(agent, "The Turn is held up.")

    async def _describe(self, session: str) -> WorkflowExecutionDescription | None:
        await self.early_reports.let_close(session)
        with self._errors(), _unless_gone():
            return await self.temporal.get_workflow_handle(session).describe()
        return None

    async def _served(self, agent: str) -> bool:
        deadline = time.monotonic() + _GRACE
        while names.queue(agent) not in await self._journal.served_queues():
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.1)
        return True

    async def _require_worker(self, agent: str, consequence: str) -> None:
        if agent not in self.local_agents and not await self._served(agent):
            raise await self._no_worker(agent, consequence)

    async def _no_worker(self, agent: str, consequence: str) -> NoWorker:
        served = sorted(names.agent_of(queue) for queue in await self._journal.served_queues())
        others = ", ".join(name for name in served if "." not in name)
        advice = "Start one with `jingwei worker APP`, on the same JINGWEI_STORE."
        return NoWorker(
            f"No worker serves agent {agent!r}. {consequence} {advice}"
            + (f" Served now: {others}." if others else "")
        )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except RPCError as error:
            address = self.temporal.service_client.config.target_host
            if error.status == RPCStatusCode.RESOURCE_EXHAUSTED:
                raise Unavailable(
                    f"Temporal at {address} is throttling requests: {error.message}. "
                    "Try again shortly, or raise the namespace's limits."
                ) from None
            raise unreachable(address, error.message) from None
        except RuntimeError as error:  # how the SDK reports a first connection that fails
            if "connect" not in str(error).lower():
                raise
            raise unreachable(self.temporal.service_client.config.target_host, "no connection") from None


def unreachable(address: str, cause: str) -> Unavailable:
    return Unavailable(
        f"Temporal at {address} cannot be used: {cause}. "
        "Start it with `jingwei dev APP`, or check TEMPORAL_ADDRESS."
    )


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


def _lost_a_race(error: RPCError) -> bool:
    """Those who answer together meet a run that is closing, or that has too many updates in flight."""
    if error.status != RPCStatusCode.RESOURCE_EXHAUSTED:
        return error.status in (RPCStatusCode.FAILED_PRECONDITION, RPCStatusCode.ABORTED)
    failure = ResourceExhaustedFailure()
    return (
        any(detail.Unpack(failure) for detail in error.grpc_status.details)
        and failure.cause in _TOO_MANY_FOR_ONE_RUN
    )
