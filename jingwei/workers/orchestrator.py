"""What a worker's activities ask of Temporal itself."""

import time
from collections import OrderedDict
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

from jingwei.client.client import Client
from jingwei.client.temporal import TemporalTransport
from jingwei.core.errors import JingweiError, Unavailable
from jingwei.core.report import CANCELLED, SUPERSEDED, Ending, TurnReport
from jingwei.core.work import ChargedWork

_MOST_RUNS = 2048
_PATIENCE = timedelta(seconds=5)


class TemporalOrchestrator:
    def __init__(self, client: Client, transport: TemporalTransport) -> None:
        self._client, self._transport, self._temporal = client, transport, transport.temporal
        self._heard_at: OrderedDict[str, float] = OrderedDict()

    async def check_run(self, work: ChargedWork[Any], within: float) -> Ending | None:
        run_id = activity.info().workflow_run_id or ""
        heard_at = max(work.heard_at or -within, self._heard_at.get(run_id, -within))
        if time.monotonic() - heard_at < within:
            return None
        request = DescribeWorkflowExecutionRequest(
            namespace=self._temporal.namespace,
            execution=WorkflowExecution(workflow_id=work.at.session, run_id=run_id),
        )
        try:
            run = await self._temporal.workflow_service.describe_workflow_execution(
                request, timeout=_PATIENCE
            )
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return SUPERSEDED
            raise Unavailable(error.message) from None
        if run.workflow_execution_info.status != WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING:
            return SUPERSEDED  # It was terminated, or reset into another run.
        if run.workflow_extended_info.cancel_requested:
            return CANCELLED
        self._heard_at[run_id] = time.monotonic()
        self._heard_at.move_to_end(run_id)
        if len(self._heard_at) > _MOST_RUNS:
            self._heard_at.popitem(last=False)
        return None

    def announce(self, report: TurnReport) -> None:
        self._transport.early_reports.announce(report)

    async def end_review(self, session: str, turn: str) -> None:
        with suppress(JingweiError):  # A person got there first, or can still `resume` it.
            await self._client.answer(session, "continue", to=turn)
