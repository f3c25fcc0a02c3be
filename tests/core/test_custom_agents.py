"""Typed output, and agents that are plain functions on the same budget, journal and waits."""

import asyncio
import json
from contextlib import suppress
from datetime import date
from itertools import count

import pytest
from pydantic import BaseModel, field_validator

from jingwei import Budget, Rejected
from jingwei.testing import answer, ask, raw


class Parcel(BaseModel):
    grams: int
    due: date

    @field_validator("grams")
    @classmethod
    def is_even(cls, grams):
        assert grams % 2 == 0
        return grams


GOOD = {"grams": 2, "due": "2030-01-02"}
PARCEL = Parcel(**GOOD)


@pytest.mark.parametrize(
    ("output", "wrong", "right", "value"),
    [
        (Parcel, [{"grams": "x"}, GOOD | {"grams": 3}], GOOD, PARCEL),
        (list[Parcel], ["plain text", [1]], [GOOD], [PARCEL]),
        ({"type": "integer", "maximum": 5}, [6, None], 0, 0),
        (int | None, [1.5, [1]], None, None),
    ],
    ids=["model", "list", "schema", "null"],
)
async def test_typed_output_is_corrected_and_reaches_the_client_typed(
    rig, protocol, output, wrong, right, value
):
    await rig.serve(ask("Which?"), *map(answer, [*wrong, right]), answer(right), output=output)
    turn = await rig.client.reply(await rig.run(), "This")
    assert (turn.status, turn.output, rig.counts(turn)) == ("completed", value, (4, 0, 2))
    assert (await rig.client.report(rig.name)).output == value
    assert {body["category"] for body in await rig.bodies("correction_v1")} == {"bad_output"}
    await rig.run()
    if protocol == "json":  # A past answer is shown in the form that the model must use.
        assert json.loads(rig.messages()[-2]["content"]) == {"action": "final", "output": right}


async def test_a_pipeline_that_is_no_loop_runs_on_the_same_books(rig):
    async def pipeline(turn):
        parcel = await turn.generate(f"Read: {turn.message}", Parcel)
        found = await turn.call("look", n=parcel.grams)
        await turn.emit("turn_closed", {"found": found.value})
        return await turn.generate(f"Say: {found.value}")

    steps = [raw("not JSON"), raw(PARCEL.model_dump_json()), raw("Done")]
    await rig.serve(*steps, function=pipeline, model={"json_schema": True})
    turn = await rig.run()
    assert (turn.text, rig.counts(turn), rig.prompt()) == ("Done", (3, 1, 1), "Say: look 2")
    events = [(e.name, e.data) async for e in rig.client.watch(rig.name) if e.kind == "event"]
    assert (events, len(await rig.records("turn_closed"))) == ([("turn_closed", {"found": "look 2"})], 1)


async def test_a_pydantic_validator_that_refuses_a_generated_value_is_a_correction(rig):
    async def read(turn):
        return await turn.generate("Read", Parcel)

    steps = [
        raw('{"grams":3,"due":"2030-01-02"}'),
        raw('{"grams":2,"due":"soon"}'),
        raw(PARCEL.model_dump_json()),
    ]
    await rig.serve(*steps, function=read, output=Parcel, model={"json_schema": True})
    turn = await rig.run()
    assert (turn.output, rig.counts(turn)) == (PARCEL, (3, 0, 2)), turn.message


async def test_an_agent_is_entered_again_with_its_state_and_nothing_is_done_twice(rig):
    async def desk(turn):
        if turn.state is None:
            await turn.call("pay")
            turn.ask("How much?", state="asked")
        if turn.state == "asked":
            turn.checkpoint({"cents": int(turn.reply)})
        note = await turn.generate("Write a note")
        await turn.emit("noted")
        await turn.call("pay", n=1)
        await turn.call("refund", n=turn.state["cents"])
        return f"{turn.message}, {note}, {(await turn.call('unsure')).value}"

    await rig.serve(raw(" "), raw("note"), function=desk)
    turn = await rig.client.resume(await rig.client.reply(await rig.run(), "5"))
    assert turn.pending.arguments == {"n": 5}
    turn = await rig.client.resolve(await rig.client.approve(turn), executed="stated")
    assert (turn.text, rig.ran) == ("Go, note, stated", ["pay", "pay", "refund", "unsure"])
    assert (rig.counts(turn), turn.usage.tool_calls, turn.usage.input_tokens) == ((2, 4, 1), 4, 20)
    assert (turn.usage.tool_output_bytes, len(await rig.records("event"))) == (24, 1)


async def test_a_correction_is_charged_even_if_a_grant_came_between(rig):
    async def write(turn):
        return await turn.generate("Write")

    await rig.serve(raw(" "), raw("Done"), function=write, budget=Budget(corrections=0))
    turn = await rig.client.resume(await rig.run())
    assert (turn.stop_reason, rig.counts(turn)) == ("budget_exhausted", (1, 0, 0))
    turn = await rig.client.grant(rig.name, Budget(corrections=1), by="ops", why="more")
    assert (turn.text, rig.counts(turn)) == ("Done", (2, 0, 1))


async def test_an_agent_that_takes_another_path_after_a_wait_runs_nothing(rig):
    amounts = count()

    async def fickle(turn):
        await turn.call("refund", n=next(amounts))

    await rig.serve(function=fickle)
    turn = await rig.client.approve(await rig.run())
    assert (turn.stop_reason, rig.ran) == ("diverged", [])


async def test_an_agent_that_skips_a_call_it_made_before_a_wait_does_not_repeat_the_next(rig):
    entries = count()

    async def fickle(turn):
        if next(entries) == 0:
            await turn.emit("first time")
        await turn.call("pay")
        await turn.call("refund")

    await rig.serve(function=fickle)
    turn = await rig.client.approve(await rig.run())
    assert (turn.stop_reason, rig.ran) == ("diverged", ["pay"])


async def catches_the_budget_stop(turn):
    for n in range(3):
        with suppress(BaseException):
            await turn.call("pay", n=n)
    return "Done"


async def catches_a_wait(turn):
    with suppress(Exception):
        await turn.call("refund")
    with suppress(Exception):
        await turn.call("pay")
    return "Done"


async def raises(turn):
    await turn.call("pay")
    raise KeyError("boom")


async def exits(turn):
    raise SystemExit(1)


async def cancels_itself(turn):
    raise asyncio.CancelledError


async def sleeps(turn):
    await asyncio.sleep(3600)


async def uses_a_thread(turn):
    return await asyncio.to_thread(str, 1)


async def calls_a_stranger(turn):
    await turn.call("other")


async def calls_wrongly(turn):
    await turn.call("pay", n="x")


async def saves_too_much(turn):
    turn.checkpoint("x" * 70_000)


async def returns_no_json(turn):
    return object()


async def returns_a_parcel(turn):
    return {"grams": 3, "due": "2030-01-02"}


async def leaves_work_behind(turn):
    paying = asyncio.create_task(turn.call("pay"))
    await asyncio.sleep(0)
    return f"Done: {paying.done()}"


@pytest.mark.temporal
@pytest.mark.parametrize(
    ("function", "options", "ending", "runs"),
    [
        (catches_the_budget_stop, {"budget": Budget(tool_calls=1)}, "budget_exhausted", 1),
        (catches_a_wait, {}, "waiting", 0),
        (raises, {}, "agent_error", 1),
        (exits, {}, "agent_error", 0),
        (cancels_itself, {}, "agent_error", 0),
        (sleeps, {"budget": Budget(active_seconds=1)}, "budget_exhausted", 0),
        (uses_a_thread, {}, "agent_error", 0),
        (calls_a_stranger, {}, "denied", 0),
        (calls_wrongly, {}, "denied", 0),
        (saves_too_much, {}, "agent_error", 0),
        (returns_no_json, {}, "agent_error", 0),
        (returns_a_parcel, {"output": list[int]}, "agent_error", 0),
        (returns_a_parcel, {"output": Parcel}, "agent_error", 0),
        (returns_a_parcel, {"completion_check": lambda _: Rejected("no")}, "completion_rejected", 0),
        (leaves_work_behind, {}, "completed", 1),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
async def test_whatever_an_agent_does_the_runtime_gives_the_ending(rig, function, options, ending, runs):
    await rig.serve(function=function, **options)
    turn = await asyncio.wait_for(rig.run(), 30)
    assert (turn.stop_reason or turn.status, len(rig.ran), turn.usage.tool_calls) == (ending, runs, runs)
    assert await rig.client.report(rig.name) == turn


async def test_a_sleeping_agent_can_be_cancelled(rig):
    await rig.serve(function=sleeps)
    await rig.start()
    await rig.until(lambda: rig.client.sessions())
    assert (await rig.client.cancel(rig.name)).status == "cancelled"


async def test_gathered_calls_run_in_order_and_once_across_an_approval(rig):
    async def fan_out(turn):
        calls = [turn.call(name, n=n) for n, name in enumerate(["pay", "refund", "pay"])]
        text, *results = await asyncio.gather(turn.generate("Write"), *calls)
        return ", ".join([text, *(result.value for result in results)])

    await rig.serve(raw("note"), function=fan_out)
    turn = await rig.client.approve(await rig.run())
    assert (turn.text, rig.counts(turn)) == ("note, pay 0, refund 1, pay 2", (1, 3, 0))


@pytest.mark.temporal
@pytest.mark.parametrize("slow", ["tool", "model"])
async def test_an_agents_own_timeout_repeats_nothing_and_loses_no_charge(rig, slow):
    async def impatient(turn):
        with suppress(TimeoutError):
            work = turn.call("slow") if slow == "tool" else turn.generate("Write")
            await asyncio.wait_for(work, 1)
        return "Done"

    await rig.serve(rig.gate.step(raw("late")), raw("again"), function=impatient)
    handle = await rig.start()
    await rig.gate.reached()
    if slow == "tool":  # A running tool is never interrupted, so the agent's timeout waits for it.
        await rig.until(lambda: rig.history_has("timer_started"))
        await asyncio.sleep(1.5)
        rig.gate.open()
    turn = await handle.result()
    assert (turn.text, turn.notices) == ("Done", ()), turn.message
    assert rig.counts(turn) == ((0, 1, 0) if slow == "tool" else (1, 0, 0))
