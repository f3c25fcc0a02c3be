"""What the production tests share."""

import asyncio
import inspect
import json
import socket

import httpx
from prometheus_client.parser import text_string_to_metric_families


async def until(condition, seconds=60):
    """Wait for `condition`, a plain or an async function, to give something true, and return that."""
    async with asyncio.timeout(seconds):
        while True:
            found = condition()
            if found := await found if inspect.isawaitable(found) else found:
                return found
            await asyncio.sleep(0.05)


def once(action, answer="Done."):
    """A script for any number of Tasks: `action` first, and `answer` once it has been dealt with."""
    return lambda request: answer if any(m["role"] == "assistant" for m in request["messages"]) else action


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


async def get(url):
    async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
        return await http.get(url)


async def metric(url, name, /, **labels):
    """The one sample with these labels, or None."""
    families = text_string_to_metric_families((await get(f"{url}/metrics")).text)
    found = [
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    assert len(found) <= 1
    return found[0] if found else None


async def histories(temporal, session):
    """The history of each run in the Session's latest Task, oldest first."""
    found, run_id = [], None

    async def is_at_rest():  # A report can reach its caller a moment before its run closes.
        run = (await temporal.get_workflow_handle(session).describe()).raw_description
        return not run.HasField("pending_workflow_task")

    await until(is_at_rest)
    while not found or run_id:
        found.insert(0, await temporal.get_workflow_handle(session, run_id=run_id).fetch_history())
        run_id = found[0].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return found


def as_bytes(runs):
    return b"".join(event.SerializeToString() for run in runs for event in run.events)


def summaries(runs):
    return [
        json.loads(event.user_metadata.summary.data)
        for run in runs
        for event in run.events
        if event.user_metadata.summary.data
    ]
