"""What a later prompt and a report say of work that was cut short."""

import asyncio

import pytest

from jingwei import Agent, Budget, tool
from jingwei.testing import call, fail, raw
from tests.promises.desk import ending
from tests.promises.waiting import until


@pytest.mark.parametrize("how", ["deny", "cancel", "unknown", "model_error"])
async def test_a_parent_is_shown_what_a_stopped_sub_agent_had_paid(desk, how):
    second = {"unknown": call("wire", n=2), "model_error": fail(400)}.get(how, call("refund", n=2))
    desk.script(call("clerk", message="Do it."), call("pay", n=1), second, "No news.")
    await desk.open(tools=[Agent("clerk", model=desk.model, tools=desk.usual_tools())])
    turn = await desk.run()
    if turn.pending:
        await (desk.client.deny(turn, "No") if how == "deny" else desk.client.cancel(desk.name))
    await desk.run("Any news?")
    prompt = desk.requests[-1]["messages"][3]["content"]
    assert prompt.count('pay with {"n":1}. That ran.') == 1
    assert ('wire with {"n":2}. That may have taken effect.' in prompt) == (how == "unknown")


async def test_a_custom_agents_denied_call_is_shown_with_its_reason(desk):
    async def clerk(turn):
        if turn.message == "Go":
            await turn.call("refund", n=1)
        return await turn.generate("Answer.", history=True)

    await desk.open(raw("It is held."), function=clerk)
    await desk.client.deny(await desk.run("Go"), "Legal hold")
    await desk.run("Why?")
    assert "Legal hold" in str(desk.requests[-1]["messages"])


async def test_a_cancel_names_the_writes_that_ran_even_if_the_last_one_raises(desk):
    tools = [desk.tool("pay"), desk.tool("slow", lambda n: desk.gate.hold(1) / 0)]
    await desk.open(call("pay", n=1), call("slow", n=2), "Done", tools=tools)
    await desk.start()
    await desk.gate.reached()
    cancelling = asyncio.create_task(desk.client.cancel(desk.name))
    await until(lambda: desk.records("cancel_requested"))
    desk.gate.open()
    turn = await cancelling
    assert (turn.status, "'pay'" in turn.message, "'slow'" in turn.message) == ("cancelled", True, True)


async def test_a_cancel_takes_a_task_that_ran_out_of_budget_off_the_inbox(desk):
    await desk.open(call("look", n=1), "Done", budget=Budget(steps=1))
    await desk.run()
    assert len([item async for item in desk.client.inbox(kind="budget")]) == 1
    assert ending(await desk.client.cancel(desk.name)) == "cancelled"
    assert [item async for item in desk.client.inbox(kind="budget")] == []


async def test_an_edit_that_only_spells_a_number_otherwise_runs(desk):
    @tool(approval=True)
    def send(amount: float) -> str:
        desk.effects.append(amount)
        return "ok"

    await desk.open(call(send, amount=40.0), "Done", tools=[send])
    turn = await desk.client.approve(await desk.run(), arguments={"amount": 40})
    assert (ending(turn), desk.effects) == ("completed", [40])
