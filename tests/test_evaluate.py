from contextlib import asynccontextmanager

import pytest

from jingwei import Agent, ConfigError, ToolError, tool
from jingwei.testing import Case, Evaluation, Expected, ask, call, evaluate, last_result
from jingwei.testing.judging import MadeCall, judge
from jingwei.testing.measures import wilson

PAY = Expected("pay", {"cents": 5})


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    @tool(effect="read_only")
    def look() -> str:
        ran.append("look")
        return "5 cents"

    @tool(approval=True)
    def pay(cents: int) -> None:
        ran.append("pay")

    @tool(effect="idempotent")
    def flag() -> None:
        ran.append("flag")

    return [look, pay, flag]


async def test_reads_run_and_writes_are_judged_without_running(script, tools, ran):
    steps = [call("look"), call("pay", cents=5), "Paid 5 Cents.", call("flag"), "Done.", ask("How much?")]
    agent = Agent("desk", model=script(*steps).model(), tools=tools)
    evaluation = await evaluate(agent, [Case("Pay.", [PAY], "5 cents"), Case("Hello."), Case("Pay!", [PAY])])
    assert ran == ["look"] and tools[1].approval is True
    assert [outcome.verdicts for outcome in evaluation.outcomes] == [("read", "right"), ("wrong",), ()]
    assert str(evaluation).splitlines() == [
        "Finished: 1/3, 33% (6-79)",
        "Writes: 1 right, 1 wrong",
        "No threshold tells the wrong ones from the right ones. Use approval=True.",
        "Not finished: 'Hello.': wrong flag {}",
        "Not finished: 'Pay!': missing pay, ended with question",
    ]


async def test_a_stub_may_be_a_value_or_a_function_and_may_refuse(script, tools, ran):
    def pay(cents):
        if cents != 5:
            raise ToolError("No.")

    model = script(call("pay", cents=9), call("pay", cents=5), call("look"), lambda asked: last_result(asked))
    agent = Agent("desk", model=model.model(), tools=tools)
    evaluation = await evaluate(
        agent, [Case("Pay.", [PAY], "stubbed")], stubs={"pay": pay, "look": "stubbed"}
    )
    assert evaluation.outcomes[0].verdicts == ("refused", "right", "read")
    assert evaluation.finished == 1 and ran == []


@pytest.mark.parametrize("delegate", [lambda agent: agent, lambda agent: agent.as_tool(approval=True)])
async def test_the_writes_of_sub_agents_and_toolsets_are_stubbed_too(script, tools, ran, delegate):
    class Toolset:
        pool = None

        @asynccontextmanager
        async def open(self):
            yield tools

    model = script(call("clerk", message="Pay."), call("pay", cents=5), "Paid.", "Paid.").model()
    agent = Agent("desk", model=model, tools=[delegate(Agent("clerk", model=model, tools=[Toolset()]))])
    assert (await evaluate(agent, [Case("Pay.", [PAY])])).finished == 1 and ran == []


@pytest.mark.parametrize(("calls", "stubs"), [([Expected("py")], {}), ([], {"py": 1})])
async def test_a_misspelt_tool_is_refused_before_any_inference(script, tools, calls, stubs):
    model = script()
    with pytest.raises(ConfigError, match="no tool 'py'"):
        await evaluate(Agent("desk", model=model.model(), tools=tools), [Case("Pay.", calls)], stubs=stubs)
    assert model.requests == []


def payment(cents, confidence=None):
    return MadeCall("pay", {"cents": cents}, writes=True, confidence=confidence)


def test_a_second_payment_is_wrong_and_the_order_of_expectations_does_not_matter():
    assert judge(Case("", [PAY]), [payment(5), payment(5)], "", "").verdicts == ("right", "wrong")
    assert judge(Case("", [Expected("pay"), PAY]), [payment(5), payment(7)], "", "").finished


def test_the_suggested_threshold_is_the_lowest_that_holds_the_most_wrong_writes():
    made = [payment(5, sure) for sure in (0.2, 0.7, 0.8, 0.9, 0.9)]
    made += [payment(9, sure) for sure in (None, 0.1, 0.42, 0.75)]
    evaluation = Evaluation(tuple(judge(Case("", [PAY]), [one], "", "") for one in made))
    assert evaluation.suggest_threshold() == 0.45 and evaluation.suggest_threshold(unattended=1) == 0.15
    assert evaluation.writes(0.45) == (4, 1, 1, 3) and evaluation.writes() == (5, 0, 4, 0)


def test_intervals_agree_with_known_values():
    assert wilson(8, 10) == pytest.approx((0.490, 0.943), abs=0.001)
