"""Several calls in one step: reads run together, and every other call alone, in the model's order."""

import asyncio
import threading
from dataclasses import dataclass
from functools import reduce
from operator import add

import pytest

import jingwei
from jingwei import Budget, ConfigError, tool
from jingwei.testing import Reply, ask, call
from tests.promises.desk import Desk, ending
from tests.promises.waiting import side_by_side


def step(*calls):
    """One response that makes all these calls, each written as "NAME N"."""
    return reduce(add, (call(name, n=int(n)) for name, n in map(str.split, calls)))


async def test_by_default_several_calls_run_nothing_and_the_stop_names_the_setting(desk, protocol):
    await desk.open(lambda request: step("look 1", "pay 2"))
    turn = await desk.run()
    assert (ending(turn), desk.effects) == ("correction_limit", [])
    assert "max_calls" in turn.message


@pytest.mark.parametrize("wrong", [0, -1, 1.5, True, 10**6])
async def test_max_calls_must_be_a_sensible_number(desk, wrong):
    with pytest.raises(ConfigError, match="max_calls"):
        await desk.open("unused", max_calls=wrong)


async def test_a_step_is_charged_once_and_each_call_is_shown_with_its_own_result(desk, protocol):
    calls = ["look 1", "pay 2", "pay 3", "look 4"]
    await desk.open(step(*calls), "Done", "Bye.", max_calls=4, max_steps=2)
    turn = await desk.run()
    assert (turn.text, desk.effects, turn.usage.steps, turn.usage.tool_calls) == ("Done", calls, 2, 4)
    assert desk.requests[0].get("parallel_tool_calls") is not False, "the server was told to send one call"
    await desk.run("Thanks.")
    for index in (1, 2):
        assert desk.shown_calls(index) == calls
        assert [desk.prompt(index).count(f"for {made}") for made in calls] == [1, 1, 1, 1]


async def test_five_reads_in_a_step_run_at_the_same_time(new_durable):
    async def meet(desk, kind, protocol):
        threads, tasks = threading.Barrier(5, timeout=20), asyncio.Barrier(5)

        def in_a_thread(n: int) -> int:
            desk.effects.append(threads.wait())
            return n

        async def in_a_task(n: int) -> int:
            desk.effects.append(await tasks.wait())
            return n

        look = tool(
            in_a_task if kind == "async" else in_a_thread, name="look", effect="read_only", timeout=20
        )
        async with desk:
            desk.protocol, calls = protocol, [f"look {n}" for n in range(5)]
            await desk.open(step(*calls), "Done", tools=[look], max_calls=5)
            assert (ending(await desk.run()), len(desk.effects), desk.shown_calls()) == (
                "completed",
                5,
                calls,
            )

    await side_by_side(
        {
            f"{kind} on {place}": meet(new_desk(), kind, protocol)
            for place, new_desk in {"local": Desk, "Temporal": new_durable}.items()
            for kind, protocol in [("sync", "native"), ("async", "json")]
        }
    )


async def test_a_call_that_is_not_a_read_runs_alone(desk):
    running = set()

    def watched(effect):
        async def run(n: int) -> int:
            desk.effects.append((n, set(running)))
            running.add(n)
            await asyncio.sleep(0.05)
            running.remove(n)
            return n

        return tool(run, name=effect, effect=effect)

    calls = step("read_only 1", "write 2", "write 3", "idempotent 4", "idempotent 5", "read_only 6")
    await desk.open(
        calls, "Done", tools=list(map(watched, ["read_only", "write", "idempotent"])), max_calls=6
    )
    assert (ending(await desk.run()), desk.effects) == ("completed", [(n, set()) for n in range(1, 7)])


@pytest.mark.parametrize(
    "bad",
    [call("pay", n="many"), step("pay 2", "pay 3"), ask("And?")],
    ids=["bad arguments", "too many", "a question"],
)
async def test_one_bad_action_keeps_the_whole_step_from_running(desk, protocol, bad):
    await desk.open(call("pay", n=1) + bad, "Done", max_calls=2)
    turn = await desk.run()
    assert (turn.text, turn.usage.corrections, desk.effects) == ("Done", 1, [])


async def test_a_tool_that_is_not_visible_keeps_the_whole_step_from_running(desk):
    await desk.open(step("pay 1", "launch 2"), "Done", max_calls=2)
    assert (ending(await desk.run()), desk.effects) == ("denied", [])


async def test_the_same_write_twice_in_a_step_runs_once(desk, protocol):
    await desk.open(step("pay 1", "look 2", "pay 1"), "Done", max_calls=3)
    assert (ending(await desk.run()), desk.effects) == ("completed", ["pay 1", "look 2"])


async def test_each_wait_in_a_step_is_its_own_and_the_step_goes_on_with_no_new_inference(new_durable):
    async def wait_thrice(desk, protocol):
        async with desk:
            desk.protocol, calls = protocol, ["look 1", "refund 2", "wire 3", "refund 4", "pay 5"]
            await desk.open(step(*calls), "Done", max_calls=5)
            turn = await desk.run()
            assert (turn.pending.arguments, desk.effects) == ({"n": 2}, calls[:1])
            turn = await desk.client.approve(turn)
            assert (ending(turn), desk.effects) == ("review", calls[:3])
            turn = await desk.client.resolve(turn, executed="sent")
            assert (turn.pending.arguments, desk.effects, len(desk.requests)) == ({"n": 4}, calls[:3], 1)
            turn = await desk.client.approve(turn)
            assert (turn.text, desk.effects, desk.shown_calls()) == ("Done", calls, calls)
            assert (turn.usage.model_requests, turn.usage.tool_calls) == (2, 5)

    await side_by_side(
        {"local": wait_thrice(Desk(), "json"), "Temporal": wait_thrice(new_durable(), "native")}
    )


async def test_a_budget_that_ends_in_a_step_is_not_overspent_and_a_grant_runs_the_rest(desk):
    calls = ["look 1", "look 2", "look 3", "pay 4"]
    await desk.open(step(*calls), "Done", max_calls=4, budget=Budget(tool_calls=2))
    turn = await desk.run()
    assert ending(turn) == "budget_exhausted" and len(desk.effects) == turn.usage.tool_calls <= 2
    turn = await desk.client.grant(desk.name, Budget(tool_calls=2), by="ops", why="The rest.")
    assert (turn.text, sorted(desk.effects), desk.shown_calls(), len(desk.requests)) == (
        "Done",
        calls,
        calls,
        2,
    )


@pytest.mark.parametrize("middle", ["refund", "broken"])
async def test_after_a_denial_or_a_failure_the_rest_of_the_step_is_shown_and_not_run(desk, protocol, middle):
    calls, broken = ["pay 1", f"{middle} 2", "pay 3"], desk.tool("broken", lambda n: 1 / 0)
    await desk.open(step(*calls), "Nothing new.", tools=[*desk.usual_tools(), broken], max_calls=3)
    turn = await desk.run()
    assert ending(await desk.client.deny(turn) if turn.pending else turn) in ("denied", "tool_failed")
    await desk.run("Any news?")
    assert "pay 3" not in desk.effects and desk.shown_calls() == calls


async def test_a_read_that_fails_does_not_lose_its_neighbours_results(desk):
    look = desk.tool("look", lambda n: f"found {6 // n}", effect="read_only")
    await desk.open(step("look 1", "look 0", "look 2"), "Nothing new.", tools=[look], max_calls=3)
    turn = await desk.run()
    assert (ending(turn), turn.usage.tool_calls) == ("tool_failed", 3)
    await desk.run("Any news?")
    assert "found 6" in desk.prompt() and "found 3" in desk.prompt()


async def test_a_step_that_changes_nothing_again_and_again_is_no_progress(desk):
    def busy(n):
        raise jingwei.ToolError("Busy.")

    tools = [desk.tool("look", lambda n: "same", effect="read_only"), desk.tool("pay", busy)]
    await desk.open(lambda request: step("look 1", "pay 2"), tools=tools, max_calls=2)
    assert (ending(await desk.run()), len(desk.requests)) == ("no_progress", 3)


async def test_a_checkpoint_comes_after_the_whole_step(desk):
    await desk.open(step("pay 1", "pay 2"), "Done", max_calls=2, checkpoint_each_step=True)
    turn = await desk.run()
    assert (ending(turn), desk.effects) == ("checkpoint", ["pay 1", "pay 2"])
    assert ((await desk.client.resume(turn)).text, len(desk.effects)) == ("Done", 2)


@dataclass(frozen=True)
class Talkative(Reply):
    def message(self, request):
        return super().message(request) | {"content": "Let me check both."}


async def test_text_beside_the_calls_stays_in_the_conversation(desk):
    await desk.open(Talkative(step("look 1", "refund 2").actions), "Done", max_calls=2)
    await desk.client.approve(await desk.run())
    assert (desk.prompt().count("Let me check both."), desk.shown_calls()) == (1, ["look 1", "refund 2"])
