"""Legal input at its limits, and Sessions after something has gone wrong."""

from dataclasses import replace
from functools import reduce
from typing import Literal

import pytest

from jingwei import Agent, Budget, Refused, tool
from jingwei.testing import answer, call, fail, local


async def test_a_custom_agent_can_read_more_than_one_workflow_task_carries(client, serve, script, name):
    @tool(effect="read_only")
    def document(n: int) -> str:
        return "x" * 60_000

    async def read_all(turn):
        return sum([len((await turn.call("document", n=n)).value) for n in range(80)])

    await serve(Agent(name, model=script().model(), tools=[document], function=read_all))
    turn = await client.run(name, "Read")
    assert (turn.status, turn.output) == ("completed", 80 * 60_000)


async def test_a_new_task_can_follow_a_watched_ending_at_once(client, serve, script, name):
    await serve(Agent(name, model=script(lambda _: "Hello").model()))
    for _ in range(5):
        events = [event async for event in (await client.start(name, "Hi", session=name)).watch()]
        assert events[-1].report.text == "Hello"


async def test_values_too_deep_to_read_back_are_refused(script):
    async with local(Agent("a", model=script("Hello").model())) as client:
        with pytest.raises(Refused, match="nested"):
            await client.run("a", "Hi", session="s", values={"v": reduce(lambda v, _: [v], range(210), [])})
        assert (await client.run("a", "Hi", session="s")).text == "Hello"


async def test_a_custom_agents_typed_output_can_be_a_string(script):
    async def classify(turn):
        return "spam"

    async with local(Agent("a", model=script().model(), function=classify, output=Literal["spam"])) as client:
        assert (await client.run("a", "Buy now")).output == "spam"


async def test_a_pin_that_overflows_does_not_spoil_the_session(script):
    async with local(Agent("a", model=script("Hello").model())) as client:
        assert (await client.run("a", "字" * 20_000, session="s", pin=True)).stop_reason == "context_overflow"
        assert (await client.run("a", "Hi", session="s")).text == "Hello"


async def test_an_earlier_grant_does_not_lift_a_sub_agents_own_budget(script):
    ran = []
    pay = tool(lambda: ran.append(1), name="pay")
    child = Agent("child", model=script(call(pay)).model(), tools=[pay], budget=Budget(tool_calls=0))
    model = script(call("child", message="Pay")).model()
    async with local(Agent("parent", model=model, tools=[child], budget=Budget(tool_calls=0))) as client:
        await client.run("parent", "Go", session="s")
        turn = await client.grant("s", Budget(tool_calls=5), by="desk", why="more")
    assert (turn.stop_reason, turn.usage.tool_calls, ran) == ("budget_exhausted", 1, [])


async def test_an_approval_predicate_sees_a_default_that_the_model_left_out(script):
    @tool(approval=lambda arguments: arguments["hours"] > 2)
    def book(hours: int = 3) -> str:
        return "booked"

    async with local(Agent("a", model=script(call(book)).model(), tools=[book])) as client:
        assert (await client.run("a", "Book")).pending.kind == "approval"


async def test_a_local_server_never_gets_two_user_messages_in_a_row(script):
    model = script(fail(400), replace(answer("Hello"), usage=None), protocol="json")
    async with local(Agent("a", model=model.model(server="vllm"))) as client:
        await client.run("a", "First", session="s")
        await client.run("a", "Second", session="s")
    first, closing, second = model.requests[-1]["messages"][1:]
    assert (first["content"], closing["role"], second["content"]) == ("First", "assistant", "Second")
    assert "stopped" in closing["content"]


async def test_a_long_conversation_is_not_carried_into_a_session_made_under_its_name(script):
    model = script(lambda _: "Hello")
    async with local(Agent("a", model=model.model())) as client:
        for n in range(20):
            await client.run("a", f"Old {n}", session="s")
        assert len(model.requests[-1]["messages"]) == 1 + 2 * 19 + 1
        await client.delete("s")
        await client.run("a", "New", session="s")
    assert model.requests[-1]["messages"][1:] == [{"role": "user", "content": "New"}]
