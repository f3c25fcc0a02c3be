"""What a run shows of itself in Temporal's Web UI. None of it holds text from a user or a model."""

from typing import Any

from temporalio import workflow

from jingwei.core import names
from jingwei.core.report import Pending, TurnReport
from jingwei.core.turn_states import ANSWERS_TO
from jingwei.core.work import Opened
from jingwei.workflows import wire

_FIELDS_OF_ANSWER = {"reply": ', "text": "..."', "executed": ', "result": "..."'}


def index_running(opened: Opened, agent: str, turn: str, *, was_waiting: bool) -> None:
    if not opened.indexed:
        return
    updates = [
        wire.AGENT.value_set(agent),
        wire.TASK.value_set(names.task_of(turn)),
        wire.STATE.value_set("running"),
    ]
    if was_waiting and opened.indexes_waits:
        updates += [wire.WAIT.value_unset(), wire.TOOL.value_unset()]
    workflow.upsert_search_attributes(updates)


def index_ending(opened: Opened, report: TurnReport) -> None:
    if not opened.indexed:
        return
    updates: list[Any] = [wire.STATE.value_set(report.status)]
    if report.stop_reason:
        updates.append(wire.STOP_REASON.value_set(report.stop_reason))
    if report.pending and opened.indexes_waits:
        updates.append(wire.WAIT.value_set(report.pending.kind))
        if report.pending.tool:
            updates.append(wire.TOOL.value_set(report.pending.tool))
    workflow.upsert_search_attributes(updates)


def describe_wait(pending: Pending) -> str:
    """Markdown, with the exact answers to send."""
    inputs = (
        f'`{{"to": "{pending.turn_id}", "kind": "{kind}"{_FIELDS_OF_ANSWER.get(kind, "")}}}`'
        for kind in ANSWERS_TO[pending.kind]
    )
    subject = f" of `{pending.tool}`" if pending.tool else ""
    return (
        f"Waiting: **{pending.kind}**{subject}. "
        f"Send the signal `{names.ANSWER}` with {' or '.join(inputs)}.\n\n"
        "**Request Cancellation** ends this Task. "
        "**Terminate** does not: the Task goes on waiting in the journal."
    )


def memo_of_wait(pending: Pending) -> dict[str, str]:
    return {"jingwei": f"Answer to {pending.turn_id} ({pending.kind}) by the signal `{names.ANSWER}`"}
