"""Removing a deleted Session's runs from Temporal, whose history holds their messages and answers."""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from datetime import timedelta

from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from jingwei.core import names
from jingwei.core.errors import Unavailable

_TIMEOUT = timedelta(seconds=10)
_INDEX_SECONDS = 5


async def erase_history(temporal: Client, session: str, journal_id: str) -> None:
    """Have Temporal delete each closed run of this Session that belongs to this journal.

    A run belongs to the journal that its input names, and so does the run that it continues.
    Temporal does the deleting in the background. Raises `Unavailable` if it could not be asked.
    """
    try:
        latest = await _describe(temporal, session)
        to_look_at = [(run_id, False) for run_id in await _run_ids(temporal, session, latest)]
        erased: set[str] = set()
        while to_look_at:
            run_id, continued_by_ours = to_look_at.pop()
            run = None if run_id in erased else await _describe(temporal, session, run_id)
            if (
                not run
                or run.workflow_type != names.WORKFLOW
                or run.status == WorkflowExecutionStatus.RUNNING
            ):
                continue
            journal, previous = await _origin(temporal, session, run_id)
            if journal == journal_id or (journal is None and continued_by_ours):
                await _delete(temporal, session, run_id)
                erased.add(run_id)
                if previous:
                    to_look_at.append((previous, True))
    except RPCError as error:
        raise Unavailable(
            f"Temporal did not delete the history of Session {session!r}: {error.message}. "
            "Remove it with `temporal workflow delete`, or leave it to the namespace's retention."
        ) from None


async def _run_ids(temporal: Client, session: str, latest: WorkflowExecutionDescription | None) -> set[str]:
    """Only Temporal's index knows the runs of earlier Tasks, and it lags. Let it catch up with the latest."""
    deadline = time.monotonic() + _INDEX_SECONDS
    while True:
        listed = temporal.list_workflows(_query(session), rpc_timeout=_TIMEOUT)
        found = {run.run_id async for run in listed if run.id == session}
        if latest is None:
            return found
        if latest.run_id in found or time.monotonic() > deadline:
            return found | {latest.run_id}
        await asyncio.sleep(0.05)


def _query(session: str) -> str:
    """Temporal's index misreads escaped quotes and backslashes, so such a name is found by how it begins."""
    plain = re.split(r"""['"\\]""", session)[0]
    if plain == session:
        return f"WorkflowId = '{session}'"
    return f"WorkflowId STARTS_WITH '{plain}'" if plain else ""


async def _describe(
    temporal: Client, session: str, run_id: str | None = None
) -> WorkflowExecutionDescription | None:
    try:
        return await temporal.get_workflow_handle(session, run_id=run_id).describe(rpc_timeout=_TIMEOUT)
    except RPCError as error:
        _unless_gone(error)
        return None


async def _origin(temporal: Client, session: str, run_id: str) -> tuple[object, str]:
    """The journal that a run's input names, if any, and the run that it continues, if any."""
    handle = temporal.get_workflow_handle(session, run_id=run_id)
    try:
        event = await anext(
            handle.fetch_history_events(page_size=1, skip_archival=True, rpc_timeout=_TIMEOUT)
        )
    except RPCError as error:
        _unless_gone(error)
        return None, ""
    started = event.workflow_execution_started_event_attributes
    payloads: Sequence[Payload] = started.input.payloads
    if codec := temporal.data_converter.payload_codec:
        payloads = await codec.decode(payloads)
    try:
        journal = json.loads(payloads[0].data).get("journal")
    except (IndexError, ValueError, AttributeError):  # Anyone may start a run, with any input.
        journal = None
    return journal, started.continued_execution_run_id


async def _delete(temporal: Client, session: str, run_id: str) -> None:
    request = DeleteWorkflowExecutionRequest(
        namespace=temporal.namespace, workflow_execution=WorkflowExecution(workflow_id=session, run_id=run_id)
    )
    try:
        await temporal.workflow_service.delete_workflow_execution(request, retry=True, timeout=_TIMEOUT)
    except RPCError as error:
        _unless_gone(error)


def _unless_gone(error: RPCError) -> None:
    """Raise, unless the error only says that a run is not there. Retention may remove one at any time."""
    if error.status != RPCStatusCode.NOT_FOUND:
        raise error
