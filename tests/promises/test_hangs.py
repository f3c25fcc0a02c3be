"""A Task neither hangs nor dies of a blip."""

import asyncio
import subprocess
import sys
import time
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from temporalio.api.common.v1 import GrpcStatus
from temporalio.api.enums.v1 import ResourceExhaustedCause
from temporalio.api.errordetails.v1 import ResourceExhaustedFailure
from temporalio.client import Interceptor, OutboundInterceptor
from temporalio.service import RPCError, RPCStatusCode

import jingwei
from jingwei import Agent, Budget, Executed, Model, Refused, Unavailable
from jingwei.testing import call, fail, local, raw
from tests.promises.desk import ending
from tests.promises.prompts import calls_in
from tests.promises.waiting import PATIENCE, until


class Line:
    """A loopback port that leads to a server. While it is cut, nothing listens there."""

    def __init__(self, url):
        self._target, self.port, self._ends = urlsplit(url).port, 0, []

    async def connect(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", self.port)
        self.port = self._server.sockets[0].getsockname()[1]

    def cut(self):
        self._server.close()
        for end in self._ends:
            end.close()

    async def _relay(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
        self._ends += [writer, far_writer]
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()


async def test_twenty_approved_tasks_wait_out_a_model_that_is_away_for_five_seconds(durable):
    durable.script(lambda request: "Done" if calls_in(request) else call("refund", n=1))
    line = Line(durable.server.url)
    await line.connect()
    durable.resources.callback(line.cut)
    await durable.open(model=durable.server.model(base_url=f"http://127.0.0.1:{line.port}/v1"))
    waiting = await asyncio.gather(*(durable.run(session=f"{durable.name}-{n}") for n in range(20)))

    line.cut()
    approving = asyncio.gather(*map(durable.client.approve, waiting))
    await until(lambda: len(durable.effects) == 20)
    await asyncio.sleep(5)
    await line.connect()
    turns = await approving
    assert ([ending(turn) for turn in turns], len(durable.effects)) == (["completed"] * 20, 20)
    assert {turn.usage.input_tokens for turn in turns} == {20}, "a request that never left cost tokens"


@pytest.mark.slow
async def test_a_task_that_has_had_a_response_waits_out_most_of_a_minute_of_errors(desk):
    back = time.monotonic() + 55
    await desk.open(call("pay", n=1), lambda request: "Done" if time.monotonic() > back else fail(503))
    turn = await desk.run()
    assert (ending(turn), desk.effects) == ("completed", ["pay 1"])
    assert turn.usage.model_requests == len(desk.requests)


async def test_a_first_request_to_a_server_that_is_not_there_does_not_wait_for_it(dead_url):
    agent = Agent("desk", model=Model("absent", base_url=f"{dead_url}/v1", native_tools=True))
    async with local(agent) as client, asyncio.timeout(20):
        assert ending(await client.run(agent, "Hello")) == "model_error"


@pytest.mark.parametrize(
    ("stop", "steps", "options"),
    [
        ("model_error", [fail(400)], {}),
        ("step_limit", [call("look", n=2)], {"max_steps": 2}),
        ("correction_limit", [raw(" ")], {"max_corrections": 0}),
    ],
)
async def test_resume_takes_up_a_stopped_task_on_the_same_ledger(desk, stop, steps, options):
    await desk.open(call("pay", n=1), *steps, "Done", **options)
    stopped = await desk.run()
    turn = await desk.client.resume(desk.name)
    assert (ending(stopped), turn.text, turn.task_id) == (stop, "Done", stopped.task_id)
    assert (turn.usage.model_requests, len(desk.requests), desk.effects.count("pay 1")) == (3, 3, 1)
    with pytest.raises(Refused):
        await desk.client.resume(stopped)


async def test_resuming_again_and_again_does_not_outspend_the_budget(desk):
    await desk.open(lambda request: call("look", n=len(desk.requests)), max_steps=2, budget=Budget(steps=5))
    endings = [ending(await desk.run())] + [ending(await desk.client.resume(desk.name)) for _ in range(3)]
    assert endings == ["step_limit", "step_limit", "budget_exhausted", "budget_exhausted"]
    assert len(desk.requests) == 5


@pytest.mark.parametrize("end", ["denied", "cancelled", "tool_failed", "completed"])
async def test_resume_does_not_take_up_a_task_that_was_ended_on_purpose_or_by_a_tool(desk, end):
    refund = desk.tool("refund", lambda n: 1 / (end == "completed"), approval=True)
    await desk.open(call("refund", n=1), "Done", tools=[refund])
    await desk.run()
    act = {"denied": desk.client.deny, "cancelled": desk.client.cancel}.get(end, desk.client.approve)
    assert ending(await act(desk.name)) == end
    effects = list(desk.effects)
    with pytest.raises(Refused):
        await desk.client.resume(desk.name)
    assert desk.effects == effects


async def test_resume_takes_up_a_terminated_turn(durable):
    await durable.open(call("pay", n=1), durable.gate.before("Lost"), "Done")
    handle = await durable.start()
    await durable.gate.reached()
    await durable.workflow.terminate()
    assert ending(await handle.result()) == "terminated"
    turn = await durable.client.resume(durable.name)
    assert (turn.text, durable.effects, turn.usage.model_requests) == ("Done", ["pay 1"], 3)


async def test_a_custom_agent_that_blocks_ends_as_an_agent_error(durable):
    async def block(turn):
        await turn.call("pay", n=1)
        time.sleep(2.5)
        return "Done"

    await durable.open("unused", function=block)
    try:
        async with asyncio.timeout(30):
            assert (ending(await durable.run()), durable.effects) == ("agent_error", ["pay 1"])
    finally:
        with suppress(RPCError):
            await durable.workflow.terminate()


async def test_work_that_may_last_an_hour_is_not_a_local_activity(durable):
    """Temporal evicts a local activity after 30 minutes, so its history must show a regular one."""

    async def regular_activities():
        history = await durable.workflow.fetch_history()
        scheduled = (event.activity_task_scheduled_event_attributes for event in history.events)
        return sum(activity.start_to_close_timeout.seconds > 1800 for activity in scheduled)

    durable.script(call("look", n=1), "Done", timeout=3600)
    look = durable.tool("look", effect="read_only", timeout=3600, reconcile=lambda arguments: Executed(""))
    await durable.open(tools=[look], budget=Budget(active_seconds=86400))
    assert (ending(await durable.run()), await regular_activities()) == ("completed", 3)


@pytest.mark.parametrize("slow_part", ["tool", "model", "sub-agent's tool"])
@pytest.mark.parametrize("budget", [{}, {"budget": Budget(steps=9)}], ids=["no budget", "other limits"])
async def test_the_default_active_time_fits_the_agents_own_timeouts(desk, slow_part, budget):
    desk.script("Done", **({"timeout": 900} if slow_part == "model" else {}))
    tools = [] if slow_part == "model" else [desk.tool("render", timeout=900)]
    if slow_part == "sub-agent's tool":
        tools = [Agent("clerk", model=desk.model, tools=tools)]
    await desk.open(tools=tools, **budget)
    assert (await desk.run()).limits.active_seconds > 900


async def test_an_active_time_that_the_host_wrote_is_kept(desk):
    await desk.open("Done", tools=[desk.tool("render", timeout=900)], budget=Budget(active_seconds=600))
    assert (await desk.run()).limits.active_seconds == 600


CLIENT_WITH_A_FAST_CLOCK = """
import asyncio, sys, time
true_time = time.time
time.time = lambda: true_time() + 60
import jingwei

async def main(address, store, name):
    async with await jingwei.connect(address, store=store) as client:
        print((await client.approve(await client.run(name, "Go", session=name))).text)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.slow
async def test_a_client_whose_clock_is_ahead_is_served_and_its_approval_is_in_time(durable):
    await durable.open(call("refund", n=1), "Done", wait_timeout=45)
    command = [sys.executable, "-c", CLIENT_WITH_A_FAST_CLOCK, durable.address, durable.store, durable.name]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.stdout, durable.effects) == ("Done\n", ["refund 1"]), done.stderr[-500:]


class Throttled(OutboundInterceptor):
    """Turns an update away as a namespace does that is over its rate limit."""

    async def start_workflow_update(self, input):
        status = GrpcStatus(code=RPCStatusCode.RESOURCE_EXHAUSTED, message="namespace rate limit exceeded")
        cause = ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_RPS_LIMIT
        status.details.add().Pack(ResourceExhaustedFailure(cause=cause))
        raise RPCError(status.message, RPCStatusCode.RESOURCE_EXHAUSTED, status.SerializeToString())


class Throttling(Interceptor):
    def intercept_client(self, next):
        return Throttled(next)


@pytest.mark.slow
async def test_throttling_is_reported_as_throttling(durable):
    await durable.open(call("refund", n=1), "Done")
    waiting = await durable.run()
    async with await jingwei.connect(
        durable.address, store=durable.store, interceptors=[Throttling()]
    ) as client:
        with pytest.raises(Unavailable, match=r"(?i)throttl"):
            await client.approve(waiting)
    assert ((await durable.client.approve(waiting)).text, durable.effects) == ("Done", ["refund 1"])
