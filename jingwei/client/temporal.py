"""The client's side of the workflow. Temporal's errors become ours here."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.enums.v1 import HistoryEventFilterType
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

from jingwei.client.transport import AlreadyOpen, Patience, Run
from jingwei.core import names
from jingwei.core.answers import Answer, Start, stale
from jingwei.core.errors import NoWorker, Refused, Unavailable
from jingwei.core.report import TurnReport
from jingwei.journal.journal import Journal
from jingwei.workflows.wire import TASK_TIMEOUT, Receipt, TurnInput, pack, unpack

_GRACE = 3
_STARTS_AT_ONCE = 16
"""A burst queues here, where waiting is free, and not in the server, where its requests would time out."""
_ANSWER_SECONDS = 30
_LOST_RACE = (RPCStatusCode.RESOURCE_EXHAUSTED, RPCStatusCode.FAILED_PRECONDITION, RPCStatusCode.ABORTED)


class TemporalTransport:
    def __init__(self, temporal: Client, journal: Journal) -> None:
        self.temporal, self._journal = temporal, journal
        self.local_agents: list[str] = []
        """Those that a worker on this same connection serves."""
        self.indexed = False
        """Such a worker found our search attributes in the namespace."""
        self._starting = asyncio.Semaphore(_STARTS_AT_ONCE)
        self.exclusive = False
        """No other worker is expected."""

    async def start(self, agent: str, session: str, start: Start) -> Run:
        if self.exclusive and agent not in self.local_agents:
            raise NoWorker(
                f"There is no agent {agent!r}. The agents here are: {', '.join(self.local_agents)}."
            )
        given = TurnInput(**vars(start), journal=self._journal.id, indexed=self.indexed)
        run_id = await self._launch(agent, session, given)
        task = names.task_id(start.request_id, session) if start.request_id else names.task_id(run_id)
        return Run(names.first_turn(task), partial(self._ended, agent, session, run_id))

    async def answer(self, agent: str, session: str, answer: Answer) -> Run:
        await self._require_worker(agent, "The answer was not sent.")
        with self._errors():
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    raw = await self.temporal.get_workflow_handle(session).execute_update(
                        names.ANSWER, pack(answer), result_type=RawValue
                    )
                run_id = unpack(Receipt, raw).run_id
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
                if error.status in _LOST_RACE:
                    raise stale(answer) from None
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                run_id = await self._revive(agent, session, answer)
        return Run(names.next_turn(answer.to), partial(self._ended, agent, session, run_id))

    async def cancel(self, session: str, *, force: bool) -> bool:
        found = await self._describe(session)
        if found is None or found.status != WorkflowExecutionStatus.RUNNING:
            return False
        parked = found.raw_info.first_run_id != found.run_id
        if found.workflow_type != names.WORKFLOW or (
            parked and not await self._journal.transact(session, lambda log: log.exists, "read")
        ):
            return False  # Someone else's workflow, or a Session of another journal.
        run_id, agent = found.run_id, names.agent_of(found.task_queue)
        while run_id:  # A run that parks as the cancel arrives is followed.
            handle = self.temporal.get_workflow_handle(session, run_id=run_id)
            with self._errors():
                try:
                    await (handle.terminate(reason="cancel --force") if force else handle.cancel())
                except RPCError as error:
                    if error.status != RPCStatusCode.NOT_FOUND:
                        raise
            if not force:
                await self._require_worker(agent, "The cancel stands until one does; `--force` needs none.")
            event = await self._closing_event(agent, session, run_id)
            run_id = event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id
        return True

    async def is_open(self, session: str) -> bool:
        found = await self._describe(session)
        return found is not None and found.status == WorkflowExecutionStatus.RUNNING

    async def check_served(self, agent: str) -> None:
        await self._require_worker(agent, "The Turn is held up.")

    async def _launch(self, agent: str, session: str, given: TurnInput) -> str:
        with self._errors():
            try:
                async with self._starting:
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
        return run_id

    async def _revive(self, agent: str, session: str, answer: Answer) -> str:
        """Go on from the journal, for a Task that ran out of budget or whose parked run was terminated."""
        found = await self._describe(session)
        if found and found.status == WorkflowExecutionStatus.CANCELED:
            raise Refused("cancelled", f"The Task in Session {session!r} was cancelled. Start a new one.")
        if await self._journal.transact(session, lambda log: log.head.turn, "read") != answer.to:
            raise stale(answer)  # Another answer won, and its Turn is already over.
        try:
            return await self._launch(agent, session, TurnInput(answer=answer, journal=self._journal.id))
        except AlreadyOpen:
            raise stale(answer) from None

    async def _ended(self, agent: str, session: str, run_id: str) -> TurnReport | None:
        event = await self._closing_event(agent, session, run_id)
        codec = self.temporal.data_converter.payload_codec

        async def opened(payload: Payload) -> Payload:
            return (await codec.decode([payload]))[0] if codec else payload

        for payload in event.workflow_execution_completed_event_attributes.result.payloads:
            return unpack(TurnReport, await opened(payload))
        for payload in event.workflow_execution_continued_as_new_event_attributes.input.payloads:
            return unpack(TurnInput, await opened(payload)).report
        failure = event.workflow_execution_failed_event_attributes.failure
        for payload in failure.application_failure_info.details.payloads:
            return unpack(TurnReport, await opened(payload))
        return None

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
                    service = self.temporal.workflow_service
                    reply = await service.get_workflow_execution_history(request, retry=True)
                if reply.history.events:
                    return reply.history.events[-1]
                request.next_page_token = reply.next_page_token
                await self.check_served(agent)

    async def _describe(self, session: str) -> WorkflowExecutionDescription | None:
        with self._errors():
            try:
                return await self.temporal.get_workflow_handle(session).describe()
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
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
            raise unreachable(self.temporal.service_client.config.target_host, error.message) from None
        except RuntimeError as error:  # how the SDK reports a first connection that fails
            if "connect" not in str(error).lower():
                raise
            raise unreachable(self.temporal.service_client.config.target_host, "no connection") from None


def unreachable(address: str, cause: str) -> Unavailable:
    return Unavailable(
        f"Temporal at {address} cannot be used: {cause}. "
        "Start it with `jingwei dev APP`, or check TEMPORAL_ADDRESS."
    )
