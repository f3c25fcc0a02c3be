"""Which runs of a Session are deleted in Temporal, and which never are."""

import asyncio

import pytest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from jingwei import Agent, Unavailable
from jingwei.client.codec import data_converter
from jingwei.client.erasure import erase_history
from jingwei.journal.cipher import Cipher
from jingwei.testing import ask


@pytest.fixture
def deleted(monkeypatch):
    """`deleted(client)` is the set of runs that the real server has agreed to delete."""

    def watch(client):
        runs, delete = set(), client.workflow_service.delete_workflow_execution

        async def noted(request, **options):
            await delete(request, **options)
            runs.add(request.workflow_execution.run_id)

        monkeypatch.setattr(client.workflow_service, "delete_workflow_execution", noted)
        return runs

    return watch


async def start(temporal, session, given, kind="JingweiTurn", *, leave_open=False):
    handle = await temporal.start_workflow(kind, given, id=session, task_queue="nobody")
    if not leave_open:
        await handle.terminate()
    return handle.result_run_id


@pytest.mark.parametrize(
    ("keys", "spelling"), [(None, "{} 会话"), ("A" * 43 + "=", "{} 会_话%\\' OR \"a\" = 'a"), (None, '"{}"')]
)
async def test_only_closed_runs_of_this_journal_are_deleted(temporal, name, deleted, keys, spelling):
    client = await Client.connect(
        temporal.address, data_converter=data_converter(keys and Cipher.from_keys(keys))
    )
    session, asked = spelling.format(name), deleted(client)
    ours = {await start(client, session, {"journal": "ours"}) for _ in range(2)}
    await start(client, session, {"journal": "theirs"})
    await start(client, session, "not ours to read")
    await start(client, session, {"journal": "ours"}, "TheirWorkflow")
    await start(client, f"{session} too", {"journal": "ours"})
    await start(client, session, {"journal": "ours"}, leave_open=True)
    await erase_history(client, session, "ours")
    await erase_history(client, f"{name} never ran", "ours")
    assert asked == ours


@pytest.mark.slow
async def test_the_runs_of_every_task_are_gone_from_temporal(client, serve, script, name):
    temporal, runs = client.transport.temporal, set()
    await serve(Agent(name, model=script("Hello", ask("Which?"), "Done").model()))
    await client.run(name, "First Task", session=name)
    await client.reply(await client.run(name, "Second Task", session=name), "This")
    while len(runs) < 3:
        runs |= {run.run_id async for run in temporal.list_workflows(f"WorkflowId = '{name}'")}
    await erase_history(temporal, name, client.journal.id)
    for run in runs:
        with pytest.raises(RPCError) as caught:
            while await temporal.get_workflow_handle(name, run_id=run).fetch_history():
                await asyncio.sleep(0.2)
        assert caught.value.status == RPCStatusCode.NOT_FOUND


async def test_a_refusal_by_temporal_is_a_typed_error(temporal, name):
    client = await Client.connect(temporal.address, namespace="absent")
    with pytest.raises(Unavailable, match="retention"):
        await erase_history(client, name, "ours")
