import asyncio
import time
from datetime import timedelta

import pytest

import jingwei
from jingwei import Agent, ConfigError, Model, Pool, tool
from jingwei.testing import call
from jingwei.workers.observe import observed
from tests.production.support import histories, metric, once, until


class Gate:
    """A pooled tool whose calls stay inside until it is opened."""

    def __init__(self):
        self.calls, self.inside, self.most, self.open = 0, 0, 0, asyncio.Event()

        @tool(pool="slow")
        async def hold() -> str:
            self.calls, self.inside = self.calls + 1, self.inside + 1
            self.most = max(self.most, self.inside)
            await self.open.wait()
            self.inside -= 1
            return "done"

        self.tool = hold


@pytest.fixture
def gate(serve):
    made = Gate()
    yield made
    made.open.set()


async def queues_used(client, session):
    (run,) = await histories(client.transport.temporal, session)
    return [
        event.activity_task_scheduled_event_attributes.task_queue.name
        for event in run.events
        if event.HasField("activity_task_scheduled_event_attributes")
    ]


async def test_a_full_pool_shows_in_metrics_and_holds_up_no_other_turn(client, serve, script, name, gate):
    def step(request):
        return "Hello." if request["messages"][-1]["content"] == "Hi" else once(call(gate.tool))

    agent = Agent(name, model=script(step).model(), tools=[gate.tool])
    turns, pool = await serve(agent), await serve(agent, pools={"slow": Pool(concurrency=2)})
    async with observed(turns, 0) as turn_url, observed(pool, 0) as url:
        held = [await client.start(name, "Wait") for _ in range(5)]

        async def backlog(count, url=url):
            return await metric(url, "jingwei_pool_backlog", agent=name, pool="slow") == count

        await until(lambda: gate.inside == 2)
        await until(lambda: backlog(3))
        await until(lambda: backlog(3, turn_url))
        assert await metric(url, "jingwei_pool_in_use", pool="slow") == 2
        assert await metric(url, "jingwei_pool_capacity", pool="slow") == 2

        assert (await client.run(name, "Hi")).text == "Hello."
        assert gate.calls == 2

        gate.open.set()
        assert [(await handle.result()).status for handle in held] == ["completed"] * 5
        assert (gate.calls, gate.most) == (5, 2)
        assert await metric(url, "jingwei_pool_in_use", pool="slow") == 0
        await until(lambda: backlog(0))


async def test_agents_that_share_a_pool_share_its_concurrency(client, serve, script, name, gate):
    model = script(once(call(gate.tool))).model()
    agents = [Agent(f"{name}{index}", model=model, tools=[gate.tool]) for index in range(2)]
    await serve(*agents, pools={"slow": Pool(concurrency=1)}, turns=True)
    held = [await client.start(agent, "Wait") for agent in agents]

    async def both_sent():
        return all([await queues_used(client, handle.session_id) for handle in held])

    await until(both_sent)
    await until(lambda: gate.inside)
    gate.open.set()

    assert [(await handle.result()).status for handle in held] == ["completed"] * 2
    assert (gate.calls, gate.most) == (2, 1)


async def test_a_pools_rate_spaces_its_calls(client, serve, script, name):
    began = []

    @tool(pool="api")
    async def fetch() -> str:
        began.append(time.monotonic())
        return "ok"

    agent = Agent(name, model=script(once(call(fetch))).model(), tools=[fetch])
    await serve(agent, pools={"api": Pool(rate=4)}, turns=True)
    sent = time.monotonic()
    reports = await asyncio.gather(*(client.run(name, "Go") for _ in range(12)))

    assert {report.status for report in reports} == {"completed"}
    # Temporal lets a second's worth through at once. A slow machine can only lengthen the rest.
    assert len(began) == 12 and began[-1] - sent > 1.5


async def test_a_pool_worker_needs_no_model_key(client, serve, script, name, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def app(model, where):
        @tool(pool="payments")
        def pay() -> str:
            return f"paid by the {where} worker"

        return Agent(name, model=model, tools=[pay])

    model = script(call("pay"), "Done.")
    await serve(app(model.model(api_key="key"), "Turn"))
    pool = await serve(app(Model.openai("scripted", base_url=model.url), "pool"), pools=["payments"])

    assert (await client.run(name, "Pay")).status == "completed"
    assert "paid by the pool worker" in model.requests[1]["messages"][-1]["content"]
    assert pool.queues == [f"jingwei.{name}.payments"]


async def test_inference_in_a_pool_is_sent_by_that_pools_worker(client, serve, script, name):
    here, there = script(), script("From the GPU.")
    await serve(Agent(name, model=here.model(pool="gpu")))
    await serve(Agent(name, model=there.model(pool="gpu")), pools=["gpu"])

    assert (await client.run(name, "Hi", session=name)).text == "From the GPU."
    assert here.requests == []
    assert await queues_used(client, name) == [f"jingwei.{name}.gpu"]


async def test_a_pool_with_no_worker_is_named_and_nothing_ran(client, serve, script, name, gate, monkeypatch):
    monkeypatch.setattr("jingwei.workflows.runtime._PICK_UP", timedelta(seconds=1))
    gate.open.set()
    agent = Agent(name, model=script(call(gate.tool), call(gate.tool), "Done.").model(), tools=[gate.tool])
    await serve(agent)

    report = await client.run(name, "Go", session=name)

    assert (report.stop_reason, report.usage.tool_calls, report.notices) == ("no_worker", 0, ())
    assert "--pool slow" in report.message
    # Neither the abandoned call nor a review of it comes back to haunt the next Task.
    await serve(agent, pools=["slow"])
    assert (await client.run(name, "Again", session=name)).status == "completed"
    assert gate.calls == 1


async def test_a_long_wait_in_a_busy_pool_is_no_failure(client, serve, script, name, gate, monkeypatch):
    monkeypatch.setattr("jingwei.workflows.runtime._PICK_UP", timedelta(seconds=0.2))
    agent = Agent(name, model=script(once(call(gate.tool))).model(), tools=[gate.tool])
    await serve(agent, pools={"slow": Pool(concurrency=1)}, turns=True)
    first = await client.start(name, "First")
    await until(lambda: gate.inside)
    second = await client.start(name, "Second", session=name)

    async def past_its_retries():
        return len(await queues_used(client, name)) > gate.tool.retries + 1

    await until(past_its_retries)
    gate.open.set()

    reports = [await first.result(), await second.result()]
    assert [(report.status, report.usage.tool_calls) for report in reports] == [("completed", 1)] * 2
    assert gate.calls == 2


async def test_workers_of_different_agents_share_a_namespace(client, serve, script, name):
    def agent(label):
        @tool(pool="shared")
        def whose() -> str:
            return f"tool of {label}"

        def step(request):
            return once(call(whose), request["messages"][-1]["content"])

        return Agent(f"{name}-{label}", model=script(step).model(), tools=[whose])

    for label in "ab":
        await serve(agent(label), pools=["shared"], turns=True)
    reports = await asyncio.gather(*(client.run(f"{name}-{label}", "Whose?") for label in "abab"))

    assert all(f"tool of {label}" in report.text for label, report in zip("abab", reports, strict=True))


async def test_a_pool_that_nothing_uses_is_refused(client, script, name):
    with pytest.raises(ConfigError, match=r"'slwo'.*slow"):
        jingwei.Worker(client, [Agent(name, model=script().model(), tools=[Gate().tool])], pools=["slwo"])


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
async def test_a_burst_of_500_turns_completes_under_default_settings(client, serve, script, name):
    paid = []

    @tool
    def pay(context: jingwei.ToolContext) -> str:
        paid.append(context.session_id)
        return "paid"

    def step(request):
        time.sleep(0.1)  # so that requests queue for the model's four slots
        return once(call(pay))

    await serve(Agent(name, model=script(step).model(), tools=[pay]))
    reports = await asyncio.gather(*(client.run(name, "Pay") for _ in range(500)))

    assert [report.message for report in reports if report.status != "completed"] == []
    assert sorted(paid) == sorted(report.session_id for report in reports)
