import pytest

from jingwei import Agent, tool
from jingwei.testing import ask, call


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize("protocol", ["native", "json"])
async def test_an_agent_is_corrected_asks_gets_approval_and_finishes(client, serve, script, name, protocol):
    paid = []

    @tool(approval=True)
    def refund(cents: int) -> str:
        paid.append(cents)
        return "paid"

    model = script(
        call(refund, cents="x"), ask("How much?"), call(refund, cents=5), "Done.", protocol=protocol
    )
    await serve(Agent(name, model=model.model(stream=True), tools=[refund]))

    turn = await client.run(name, "Refund me", session=name)
    assert (turn.status, turn.pending.question) == ("waiting", "How much?")
    turn = await client.reply(turn.pending, "5 cents")
    assert (turn.pending.kind, turn.pending.arguments, paid) == ("approval", {"cents": 5}, [])
    turn = await client.approve(turn.pending, by="desk")

    assert (turn.status, turn.text, paid) == ("completed", "Done.", [5])
    assert (turn.usage.model_requests, turn.usage.tool_calls, turn.usage.corrections) == (4, 1, 1)
    assert len(model.requests) == 4
    assert [event.kind async for event in client.watch(name)] == [
        *("opened", "tool_call", "tool_result", "step", "delta", "ended")
    ]
