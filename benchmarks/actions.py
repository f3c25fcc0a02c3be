"""The actions that Temporal Cloud would bill for a Task, counted from its histories on a development server.

python -m benchmarks.actions

The rules are those of https://docs.temporal.io/cloud/actions.
"""

import asyncio
import tempfile
import time
from pathlib import Path

from temporalio.api.enums.v1 import EventType

import jingwei
from jingwei import Agent, tool
from jingwei.testing import ScriptedModel, call
from jingwei.workers.devserver import dev_server
from jingwei.workflows.wire import SEARCH_ATTRIBUTES, TASK_TIMEOUT

ONE_ACTION_EACH = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED,
    EventType.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED,
    EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED,
    EventType.EVENT_TYPE_TIMER_STARTED,
}


@tool
def pay(order: int) -> str:
    """Pay for an order."""
    return "Paid."


@tool(approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    return "Refunded."


def after_ten_seconds(reply):
    def step(request):
        time.sleep(10)
        return reply

    return step


TASKS = {
    "seven calls and an answer, at once": [*(call(pay, order=order) for order in range(7)), "Done."],
    "an answer after 10 s": [after_ten_seconds("Done.")],
    "a call and an answer, 10 s each": [after_ten_seconds(call(pay, order=1)), after_ten_seconds("Done.")],
    "the same, with an approval": [after_ten_seconds(call(refund, order=1)), after_ten_seconds("Done.")],
}


def actions_in(events):
    """All local activities of one workflow task are one action, and so is each heartbeat of such a task."""
    tasks_with_local_activities = {
        event.marker_recorded_event_attributes.workflow_task_completed_event_id
        for event in events
        if event.event_type == EventType.EVENT_TYPE_MARKER_RECORDED
    }
    heartbeats = {event.event_id for event in events if is_heartbeat(event, events)}
    others = [event for event in events if event.event_type in ONE_ACTION_EACH]
    return len(tasks_with_local_activities | heartbeats) + len(others)


def is_heartbeat(event, events):
    """A worker ends a workflow task at 80% of its timeout if a local activity is still running."""
    if event.event_type != EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
        return False
    started = events[event.workflow_task_completed_event_attributes.started_event_id - 1]
    return event.event_time.ToDatetime() - started.event_time.ToDatetime() > 0.75 * TASK_TIMEOUT


async def count_task(client, name, steps):
    with ScriptedModel(*steps) as script:
        async with jingwei.Worker(client, [Agent(name, model=script.model(), tools=[pay, refund])]):
            turns = [await client.run(name, "Go.", session=name)]
            if turns[0].pending:
                turns.append(await client.approve(turns[0]))
            assert turns[-1].status == "completed", turns[-1].message
            total = 0
            for turn in turns:
                run_id = await client.run_id(name, turn.turn_id)
                run = client.transport.temporal.get_workflow_handle(name, run_id=run_id)
                await run.result()
                total += actions_in((await run.fetch_history()).events)
    return total


async def count_tasks(search_attributes):
    with tempfile.TemporaryDirectory() as folder:
        async with (
            dev_server(Path(folder), search_attributes=search_attributes, tuned=False) as server,
            await jingwei.connect(server.address, store=f"sqlite:///{folder}/journal.db") as client,
        ):
            counts = (count_task(client, f"task{index}", steps) for index, steps in enumerate(TASKS.values()))
            return await asyncio.gather(*counts)


async def main():
    plain, searchable = await count_tasks(()), await count_tasks(SEARCH_ATTRIBUTES)
    print("| Task | Actions | With search attributes |\n|---|---|---|")
    for row in zip(TASKS, plain, searchable, strict=True):
        print("| {} | {} | {} |".format(*row))


if __name__ == "__main__":
    asyncio.run(main())
