"""Reading Turns' reports, and how far a Session got, out of Temporal's history."""

import json
from collections.abc import Iterator, Sequence

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.converter import PayloadCodec

from jingwei.client.transport import LastRun
from jingwei.core import names
from jingwei.core.errors import Refused
from jingwei.core.report import TurnReport
from jingwei.workflows.wire import TurnInput, unpack

_CLOSINGS = ("completed", "failed", "timed_out", "canceled", "terminated", "continued_as_new")


async def report_in(closing: HistoryEvent, codec: PayloadCodec | None) -> TurnReport | None:
    """The report that rides in a run's last event, if one does."""
    for payload in closing.workflow_execution_completed_event_attributes.result.payloads:
        return unpack(TurnReport, await _decoded(payload, codec))
    for payload in closing.workflow_execution_continued_as_new_event_attributes.input.payloads:
        return unpack(TurnInput, await _decoded(payload, codec)).report
    for (
        payload
    ) in closing.workflow_execution_failed_event_attributes.failure.application_failure_info.details.payloads:
        return unpack(TurnReport, await _decoded(payload, codec))
    return None


async def last_run_in(
    events: Sequence[HistoryEvent], session: str, codec: PayloadCodec | None
) -> LastRun | None:
    """None if the run is not one that Jingwei can have opened a Turn in."""
    started, last = events[0].workflow_execution_started_event_attributes, events[-1]
    if started.workflow_type.name != names.WORKFLOW or not started.input.payloads:
        return None
    try:
        given = unpack(TurnInput, await _decoded(started.input.payloads[0], codec))
        ended = await report_in(last, codec)
    except Refused:
        return None
    journal, seen = given.journal, given.seen
    for payload in _results_of_work(events):
        result = json.loads((await _decoded(payload, codec)).data)
        journal, seen = journal or result.get("journal"), max(seen, result.get("seen", 0))
    closed = ended if ended and ended.is_recorded else given.report
    return LastRun(
        run_id=started.original_execution_run_id,
        agent=names.agent_of(started.task_queue.name),
        turn_id=given.turn_id(session, started.first_execution_run_id),
        is_open=not any(last.HasField(f"workflow_execution_{how}_event_attributes") for how in _CLOSINGS),  # type: ignore[arg-type]
        was_cancelled=last.HasField("workflow_execution_canceled_event_attributes"),
        journal=journal,
        closed_turn=closed.turn_id if closed else None,
        seen=seen,
    )


def _results_of_work(events: Sequence[HistoryEvent]) -> Iterator[Payload]:
    for event in events:
        yield from event.activity_task_completed_event_attributes.result.payloads
        marker = event.marker_recorded_event_attributes.details
        if "result" in marker:  # A local activity's.
            yield from marker["result"].payloads


async def _decoded(payload: Payload, codec: PayloadCodec | None) -> Payload:
    return (await codec.decode([payload]))[0] if codec else payload
