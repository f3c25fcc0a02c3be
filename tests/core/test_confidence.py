"""Confidence, from a server's probabilities to hooks, approvals, the inbox and the journal."""

import json
import math

import pytest

from jingwei import Agent, ConfigError, Model, ToolContext, tool, when_unsure
from jingwei.testing import local
from tests.models.server import Server, answer, plain


@pytest.fixture
async def desk():
    server = Server()
    await server.start()

    def desk(chance, approval, **settings):
        """A model that pays 25 cents with this probability, and then answers."""

        def reply(body):
            if len(body["messages"]) > 2:
                return answer('{"action": "final", "text": "Paid."}')
            parts = {
                '{"action": "call_tool", "name": "pay", "arguments": {"cents": ': 1,
                "25": chance,
                "}}": 1,
            }
            choice = {"message": {"content": "".join(parts)}, "finish_reason": "stop"}
            if chance and body.get("logprobs"):
                tokens = [{"token": text, "logprob": math.log(p)} for text, p in parts.items()]
                choice["logprobs"] = {"content": tokens}
            return plain({"choices": [choice]})

        @tool(approval=approval)
        def pay(cents: int, context: ToolContext):
            desk.paid.append(context.confidence)

        server.says(reply)
        model = Model("m", base_url=server.url, json_schema=True, logprobs=True)
        return local(Agent("desk", model=model, tools=[pay], **settings))

    desk.paid, desk.server = [], server
    yield desk
    await server.stop()


async def test_a_sure_call_runs_unattended(desk):
    async with desk(0.9, when_unsure()) as client:
        assert (await client.run("desk", "Pay.")).status == "completed"
    assert desk.paid == [0.9]


@pytest.mark.parametrize(
    ("chance", "rule"), [(0.3, when_unsure()), (0.9, when_unsure(0.95)), (None, when_unsure(0))]
)
async def test_a_doubtful_or_unmeasured_call_waits_for_a_person(desk, chance, rule):
    async with desk(chance, rule) as client:
        turn = await client.run("desk", "Pay.", session="s")
        assert (turn.pending.kind, turn.pending.confidence, desk.paid) == ("approval", chance, [])
        assert [item.confidence async for item in client.inbox()] == [chance]
        await client.approve(turn)
        response = await anext(aiter(client.records("s", kinds=["model_response"])))
    assert desk.paid == [chance] and response.data.outcome.decision.confidence == chance


async def test_probabilities_are_asked_for_only_by_an_agent_that_uses_them(desk):
    async with desk(0.9, False) as client:
        await client.run("desk", "Pay.")
    assert "logprobs" not in json.dumps(desk.server.bodies())
    async with desk(0.9, False, measure_confidence=True) as client:
        await client.run("desk", "Pay.")
    assert desk.paid == [None, 0.9]


@pytest.mark.parametrize("threshold", [70, -0.1, "0.5", True, math.nan])
def test_a_threshold_outside_0_to_1_is_refused(threshold):
    with pytest.raises(ConfigError, match="from 0 to 1"):
        when_unsure(threshold)


def test_the_rule_without_its_parentheses_is_refused_at_once():
    with pytest.raises(ConfigError, match=r"when_unsure\(\)"):
        tool(lambda: None, name="pay", approval=when_unsure)
