"""A model that asks for the same write again does not get it without a person's word."""

import sys
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel, Field, SecretStr

import jingwei
from jingwei import Agent, MCPServer, tool
from jingwei.testing import ask, call
from tests.promises.desk import ending
from tests.promises.waiting import until

PAY = call("pay", n=1)


async def test_a_repeat_is_first_refused_and_then_needs_an_approval_that_is_marked(desk, protocol):
    await desk.open(PAY, PAY, PAY, "Done")
    turn = await desk.run()
    assert (ending(turn), desk.effects, len(desk.requests)) == ("approval", ["pay 1"], 3)
    assert (turn.pending.repeat, turn.pending.arguments) == (True, {"n": 1})
    assert desk.prompt(2) != desk.prompt(1), "the model was not told"

    turn = await desk.client.approve(turn)
    assert (turn.text, desk.effects) == ("Done", ["pay 1", "pay 1"])
    assert [desk.prompt().count(f"receipt {number} ") for number in (1, 2)] == [1, 1]


async def test_an_approved_repeat_does_not_cover_the_next(desk):
    await desk.open(lambda request: PAY, max_steps=20)
    turn = await desk.client.approve(await desk.run())
    assert ending(turn) in ("approval", "no_progress")
    assert desk.effects == ["pay 1", "pay 1"]


async def test_a_denied_repeat_does_not_run(desk):
    await desk.open(lambda request: PAY)
    turn = await desk.client.deny(await desk.run())
    assert (ending(turn), desk.effects) == ("denied", ["pay 1"])


async def test_an_approval_of_a_call_does_not_cover_its_repeat(desk):
    await desk.open(lambda request: call("refund", n=1))
    first = await desk.run()
    second = await desk.client.approve(first)
    assert (first.pending.repeat, second.pending.repeat, desk.effects) == (False, True, ["refund 1"])


@pytest.mark.parametrize("between", [call("look", n=1), call("pay", n=2), ask("Sure?")])
async def test_a_repeat_is_known_across_other_calls_and_waits(desk, between):
    await desk.open(PAY, between, PAY, "Done")
    turn = await desk.run()
    if turn.pending:
        turn = await desk.client.reply(turn, "Yes.")
    assert (turn.text, desk.effects.count("pay 1")) == ("Done", 1)


@pytest.mark.parametrize(
    "again",
    [{"to": "Ada", "cents": 5}, {"cents": "5", "to": "Ada"}, {"cents": 5, "to": "Ada", "currency": "EUR"}],
    ids=["another order", "a number as text", "the default written out"],
)
async def test_the_same_call_in_another_spelling_is_a_repeat(desk, again):
    @tool
    def send(cents: int, to: str, currency: str = "EUR") -> int:
        desk.effects.append((cents, to, currency))
        return len(desk.effects)

    await desk.open(call(send, cents=5, to="Ada"), call(send, **again), "Done", tools=[send])
    assert (ending(await desk.run()), desk.effects) == ("completed", [(5, "Ada", "EUR")])


async def test_a_write_is_remembered_until_a_task_completes(desk):
    await desk.open(PAY, ask("More?"), ask("Sure?"), PAY, "Done", PAY, "Done again")
    await desk.run("Pay.")
    await desk.run("Hello?", if_waiting="abandon")
    assert (ending(await desk.run("Any news?", if_waiting="abandon")), desk.effects) == (
        "completed",
        ["pay 1"],
    )
    assert ((await desk.run("Pay once more.")).text, desk.effects) == ("Done again", ["pay 1", "pay 1"])


async def test_another_session_may_make_the_same_write(desk):
    await desk.open(PAY, ask("More?"), PAY, "Done")
    await desk.run()
    assert ((await desk.run(session="other")).text, desk.effects) == ("Done", ["pay 1", "pay 1"])


async def test_a_write_that_failed_may_have_happened_so_asking_again_is_a_repeat(desk):
    await desk.open(PAY, PAY, PAY, tools=[desk.tool("pay", lambda n: 1 / 0)])
    assert ending(await desk.run()) == "tool_failed"
    turn = await desk.run("Any news?")
    assert (ending(turn), desk.effects) == ("approval", ["pay 1"])
    assert turn.pending.repeat


async def test_a_write_that_a_person_says_was_executed_counts(desk):
    await desk.open(call("wire", n=1), call("wire", n=1), "Done")
    turn = await desk.client.resolve(await desk.run(), executed="sent")
    assert (ending(turn), desk.effects) == ("completed", ["wire 1"])


async def test_a_tool_error_says_that_nothing_happened_so_asking_again_is_no_repeat(desk):
    def busy_at_first(n):
        if len(desk.effects) == 1:
            raise jingwei.ToolError("Try again.")
        return "paid"

    await desk.open(PAY, PAY, "Done", tools=[desk.tool("pay", busy_at_first)])
    assert (ending(await desk.run()), desk.effects) == ("completed", ["pay 1", "pay 1"])


async def test_a_denied_write_never_happened_so_asking_again_is_no_repeat(desk):
    await desk.open(call("refund", n=1), call("refund", n=1), "Done")
    await desk.client.deny(await desk.run())
    turn = await desk.run("Please do it after all.")
    assert (ending(turn), turn.pending.repeat) == ("approval", False)
    assert ((await desk.client.approve(turn)).text, desk.effects) == ("Done", ["refund 1"])


@pytest.mark.parametrize(
    "terms",
    [{"repeatable": True}, {"repeat_limit": 5}, {"effect": "idempotent"}, {"effect": "read_only"}],
    ids=str,
)
async def test_the_host_may_let_a_tool_repeat(desk, terms):
    await desk.open(PAY, PAY, PAY, "Done", tools=[desk.tool("pay", **terms)])
    assert (ending(await desk.run()), desk.effects) == ("completed", ["pay 1"] * 3)


async def test_a_custom_agents_own_calls_may_repeat(desk):
    async def pay_twice(turn):
        await turn.call("pay", n=1)
        await turn.call("pay", n=1)
        return "Done"

    await desk.open("unused", function=pay_twice)
    assert (ending(await desk.run()), desk.effects) == ("completed", ["pay 1", "pay 1"])


async def test_a_sub_agent_that_is_asked_twice_does_not_pay_twice(desk):
    delegate = call("clerk", message="Pay.")
    desk.script(delegate, PAY, "Paid", delegate, PAY, "Paid", "Done")
    await desk.open(tools=[Agent("clerk", model=desk.model, tools=desk.usual_tools())])
    assert (ending(await desk.run()), desk.effects) == ("completed", ["pay 1"])


async def test_an_mcp_write_that_gave_an_error_is_not_repeated_but_hinted_tools_are(desk, tmp_path):
    effects = tmp_path / "effects"
    bank = MCPServer.stdio(sys.executable, Path(__file__).with_name("mcp_bank.py"), effects, start_timeout=90)
    await desk.open(
        *(call(name, n=1) for name in ("balance", "freeze", "pay") for _ in "12"), "Done", tools=[bank]
    )
    assert ending(await desk.run()) == "completed"
    assert effects.read_text().splitlines() == ["balance 1", "balance 1", "freeze 1", "freeze 1", "pay 1"]


async def test_a_model_that_calls_a_custom_sub_agent_again_does_not_repeat_its_writes(desk):
    async def clerk(turn):
        return [(await turn.call("pay", n=1)).value for _ in range(2)]

    desk.script(lambda request: call("clerk", message="Pay both halves."))
    await desk.open(tools=[Agent("clerk", model=desk.model, tools=desk.usual_tools(), function=clerk)])
    turn = await desk.run()
    assert (turn.pending.tool, turn.pending.repeat, desk.effects) == ("pay", True, ["pay 1", "pay 1"])


class Order(BaseModel):
    amount: Decimal = Decimal(1)
    notes: list[str] = Field(default_factory=list)
    tags: set[str] = set()
    due: datetime | None = None
    card: SecretStr | None = None


@pytest.mark.parametrize(
    ("first", "second", "effects"),
    [
        ({"amount": 19.9}, {"amount": "19.90"}, 1),
        ({"amount": 20}, {"amount": "20.00"}, 1),
        ({}, {"notes": []}, 1),
        ({"tags": ["a", "b"]}, {"tags": ["b", "a"]}, 1),
        ({"due": "2030-01-01T08:00:00+08:00"}, {"due": "2030-01-01T00:00:00Z"}, 1),
        ({"amount": "1" + "0" * 40}, {"amount": "1" + "0" * 39 + "1"}, 2),
        ({"card": "4242"}, {"card": "5555"}, 2),
    ],
)
async def test_a_repeat_is_known_by_the_values_that_the_tool_would_get(desk, first, second, effects):
    @tool
    def send(order: Order) -> int:
        desk.effects.append(order)
        return len(desk.effects)

    await desk.open(call(send, order=first), call(send, order=second), "Done", tools=[send])
    assert ((await desk.run()).text, len(desk.effects)) == ("Done", effects)


async def test_an_approval_is_asked_for_again_if_its_call_has_since_become_a_repeat(desk):
    refund = desk.tool("refund", lambda n: desk.gate.hold("paid"), approval=True, timeout=0.2)
    await desk.open(call("refund", n=1), call("refund", n=1), "Done", tools=[refund])
    await desk.client.approve(await desk.run())
    await desk.client.cancel(desk.name)
    await desk.client.resolve(desk.name, not_executed=True)
    first = await desk.run("Try again.")
    desk.gate.open()
    await until(lambda: desk.records("tool_result"))
    second = await desk.client.approve(first)
    assert (first.pending.repeat, second.pending.repeat, desk.effects) == (False, True, ["refund 1"])
