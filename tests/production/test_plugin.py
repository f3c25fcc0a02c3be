import asyncio
import base64
import os
from contextlib import AsyncExitStack, suppress

import pytest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import DataConverter
from temporalio.worker import Replayer, Worker

from jingwei import Agent, ConfigError, Refused, tool
from jingwei.temporal import JingweiPlugin, encrypting
from jingwei.testing import ask, call
from tests.production.support import as_bytes, histories, until
from tests.production.their_workflows import Ticket

converters = pytest.mark.parametrize(
    "converter", [DataConverter.default, pydantic_data_converter], ids=["default", "pydantic"]
)


@pytest.fixture
async def ticket(temporal, store, name):
    """`await ticket(agent)` starts the application's worker, with the plugin, and one workflow on it."""
    async with AsyncExitStack() as stack:

        async def start(agent, converter=DataConverter.default, message="Help"):
            theirs = await Client.connect(temporal.address, data_converter=converter)
            plugins = [JingweiPlugin([agent], store=store)]
            await stack.enter_async_context(
                Worker(theirs, task_queue=name, workflows=[Ticket], plugins=plugins, build_id="test")
            )
            return await theirs.start_workflow(
                Ticket.run, args=[name, message], id=f"ticket-{name}", task_queue=name
            )

        yield start


async def reaches(client, session, status):
    async def look():
        with suppress(Refused):
            report = await client.report(session)
            return report if report.status == status else None

    return await until(look)


@converters
async def test_a_workflow_gets_the_answer_of_a_task_that_waited(ticket, client, script, name, converter):
    handle = await ticket(Agent(name, model=script(ask("Which?"), "完成").model()), converter)
    await client.reply(await reaches(client, name, "waiting"), "That one")

    assert await handle.result() == ["completed", None, "完成"]
    replayer = Replayer(workflows=[Ticket], plugins=[JingweiPlugin()], data_converter=converter, build_id="x")
    await replayer.replay_workflow(await handle.fetch_history())


@converters
async def test_a_stopped_turn_is_a_report_and_no_exception(ticket, script, name, converter):
    @tool(effect="read_only")
    def look(page: int) -> int:
        return page

    model = script(*(call(look, page=page) for page in range(5)))
    handle = await ticket(Agent(name, model=model.model(), tools=[look]), converter)

    assert await handle.result() == ["stopped", "budget_exhausted", None]
    assert len(model.requests) == 3


async def test_an_empty_message_fails_the_workflow_with_its_cause(ticket, script, name):
    handle = await ticket(Agent(name, model=script().model()), message=" ")

    with pytest.raises(WorkflowFailureError) as failure:
        await handle.result()
    assert failure.value.cause.type == "invalid_input"
    assert "empty" in failure.value.cause.message


async def test_cancelling_the_parent_cancels_a_parked_task(ticket, client, script, name):
    handle = await ticket(Agent(name, model=script(ask("Which?")).model()))

    async def parked():
        return len(await histories(client.transport.temporal, name)) == 2

    await reaches(client, name, "waiting")
    await until(parked)
    await handle.cancel()

    with pytest.raises(WorkflowFailureError):
        await asyncio.wait_for(handle.result(), 30)
    assert (await handle.describe()).status == WorkflowExecutionStatus.CANCELED
    assert (await client.report(name)).status == "cancelled"


async def test_terminating_the_parent_lets_a_running_tool_finish(ticket, client, script, name):
    began, release = asyncio.Event(), asyncio.Event()

    @tool
    async def pay() -> str:
        began.set()
        await release.wait()
        return "paid"

    async def told():
        run = await client.transport.temporal.get_workflow_handle(name).fetch_history()
        return any(e.HasField("workflow_execution_cancel_requested_event_attributes") for e in run.events)

    handle = await ticket(Agent(name, model=script(call(pay), "Done.").model(), tools=[pay]))
    await asyncio.wait_for(began.wait(), 60)
    await handle.terminate()
    try:
        await until(told)
    finally:
        release.set()

    report = await reaches(client, name, "cancelled")
    assert (report.usage.tool_calls, report.notices) == (1, ())
    assert any("paid" in line for line in [line async for line in client.export(name)])


async def test_a_plugin_that_cannot_start_stops_the_worker_with_the_cause(temporal, script, name):
    plugin = JingweiPlugin([Agent(name, model=script().model())], store="mysql://nowhere")
    theirs = await Client.connect(temporal.address)
    worker = Worker(theirs, task_queue=name, workflows=[Ticket], plugins=[plugin], build_id="test")

    with pytest.raises(ConfigError, match="sqlite:///"):
        await worker.run()
    assert worker.is_shutdown


async def test_with_keys_the_applications_client_must_encrypt_too(
    ticket, temporal, script, name, monkeypatch
):
    monkeypatch.setenv("JINGWEI_KEYS", base64.b64encode(os.urandom(32)).decode())
    agent = Agent(name, model=script("canary-answer").model())
    with pytest.raises(ConfigError, match="encrypting"):
        await ticket(agent)

    handle = await ticket(agent, encrypting(pydantic_data_converter), "canary-message")

    assert await handle.result() == ["completed", None, "canary-answer"]
    keyless = await Client.connect(temporal.address)
    assert b"canary" not in as_bytes([*await histories(keyless, name), *await histories(keyless, handle.id)])
