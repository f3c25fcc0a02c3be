"""Watching a Turn from elsewhere, and Turns that are long or slow."""

import asyncio

import pytest

import jingwei
from jingwei import Budget
from jingwei.core.generation import Delta, ModelError, Response
from jingwei.testing import call

pytestmark = pytest.mark.temporal


class Speaker:
    """A provider that says a word, waits for the test, and then breaks off or finishes."""

    def __init__(self, *outcomes):
        self.outcomes, self.go = list(outcomes), asyncio.Event()

    async def generate(self, request, on_delta):
        on_delta(Delta(kind="text", text="Hello"))
        await self.go.wait()
        if isinstance(outcome := self.outcomes.pop(0), Exception):
            raise outcome
        on_delta(Delta(kind="text", text=outcome))
        return Response(text=f"Hello{outcome}", finish_reason="stop")

    @property
    def settings(self):
        return {"provider": self, "base_url": None, "stream": True}


@pytest.fixture
async def watcher(temporal, store):
    async with await jingwei.connect(temporal.address, store=store) as second:
        yield second


async def until_delta(watcher, session):
    async for event in watcher.watch(session):
        if event.kind == "delta":
            return event
    raise AssertionError("The Turn ended with no delta.")


async def test_a_watcher_can_pick_up_at_any_cursor(rig, protocol, watcher):
    text = 'Done: "好" \\ 😀\n' * 4
    await rig.serve(call("look", n="x"), call("pay"), text, "Later", model={"stream": True})
    turn = await rig.run()
    events = [event async for event in watcher.watch(rig.name)]
    assert [event.kind for event in events if event.kind not in ("delta", "abandoned")] == [
        *("opened", "step", "correction", "step", "tool_call", "tool_result", "step", "ended")
    ]
    assert "".join(event.text for event in events if event.kind == "delta") == text
    assert events[-1].report == turn
    await rig.run()
    for index, event in enumerate(events[:-1]):
        assert [later async for later in watcher.watch(rig.name, after=event.cursor)] == events[index + 1 :]


async def test_deltas_come_live_and_those_of_a_failed_attempt_are_withdrawn_and_in_no_history(rig, watcher):
    speaker = Speaker(ModelError("transport", "The line broke.", transient=True), " world")
    await rig.serve(model=speaker.settings)
    handle = await rig.start()
    await rig.until(lambda: rig.client.sessions())
    first = await until_delta(watcher, rig.name)  # and walks away, which cancels nothing
    speaker.go.set()
    rest = [event async for event in watcher.watch(rig.name, after=first.cursor)]
    assert (first.text, rest[0].kind, rest[0].step, rest[0].attempt) == ("Hello", "abandoned", first.step, 1)
    assert "".join(event.text for event in rest if event.kind == "delta") == "Hello world"
    assert ((await handle.result()).text, rest[-1].report.usage.model_requests) == ("Hello world", 2)
    await rig.workflow.result()
    history = b"".join(event.SerializeToString() for event in (await rig.workflow.fetch_history()).events)
    assert history.count(b"Hello") == history.count(b"Hello world") > 0


@pytest.mark.parametrize("force", [False, True])
async def test_the_deltas_of_a_cancelled_turn_are_withdrawn(rig, watcher, force):
    await rig.serve(model=Speaker().settings)
    await rig.start()
    await rig.until(lambda: rig.client.sessions())
    first = await until_delta(watcher, rig.name)
    await watcher.cancel(rig.name, force=force)
    rest = [event async for event in watcher.watch(rig.name, after=first.cursor)]
    assert ([event.kind for event in rest], rest[-1].report.status) == (["abandoned", "ended"], "cancelled")


@pytest.mark.parametrize("seconds", [12, pytest.param(90, marks=pytest.mark.slow)])
async def test_an_inference_that_outlasts_workflow_tasks_is_sent_once_and_starves_nobody(rig, seconds):
    await rig.serve(rig.gate.step("Done"), lambda _: "Other")
    handle = await rig.start()
    await rig.gate.reached()
    for _ in range(4):
        await asyncio.sleep(seconds / 4)
        assert (await rig.run("Other", session=None)).text == "Other"
    rig.gate.open()
    turn = await handle.result()
    assert (turn.text, turn.usage.model_requests, len(rig.model.requests)) == ("Done", 1, 5)
    assert turn.usage.active_seconds >= seconds


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("effect", ["read_only", "write"])
async def test_a_turn_of_1024_steps_completes(rig, effect):
    def step(request):
        rig.model.requests[-1] = None  # together they would fill memory
        return call("look", n=len(rig.ran)) if len(rig.ran) < 1023 else "Done"

    budget = Budget(steps=1024, model_requests=1024, tool_calls=1024, active_seconds=900)
    await rig.serve(
        step,
        tools=[rig.tool("look", effect=effect)],
        max_steps=1024,
        budget=budget,
        model={"context_window": 200_000},
    )
    turn = await rig.run()
    assert (turn.text, rig.counts(turn)) == ("Done", (1024, 1023, 0)), turn.message


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_a_turn_stops_before_temporal_would_end_its_history(rig):
    async def endless(turn):
        while True:
            await turn.call("look")

    tools = [rig.tool("look", lambda n: "x" * 60_000, effect="read_only")]
    await rig.serve(function=endless, tools=tools, budget=Budget(tool_calls=2000, tool_output_bytes=2**30))
    turn = await rig.run()
    assert (turn.stop_reason, turn.usage.tool_calls) == ("history_limit", len(rig.ran))
