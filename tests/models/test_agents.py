"""What a provider wants back reaches it from the journal, through a whole agent."""

import json

import pytest

from jingwei import Agent, Model, tool
from jingwei.testing import local
from tests.models.apis import APIS, SIGNATURE, THOUGHT, stream
from tests.models.server import answer, call, plain


@pytest.mark.parametrize("name", APIS)
async def test_signed_reasoning_goes_back_whole_after_an_approval(server, name):
    @tool(approval=True)
    def weather(city: str) -> str:
        return f"Sunny in {city}"

    api, cities = APIS[name], iter(["Oslo", "Rome"])
    server.routes[api.path] = lambda _: stream(api.items(json.dumps({"city": next(cities)})))
    async with local(Agent("a", model=api.declare(base_url=server.root), tools=[weather])) as client:
        turn = await client.approve(await client.run("a", "Weather?"))
    sent = json.dumps(server.requests[1][1])
    assert turn.pending.arguments == {"city": "Rome"} and sent.count(SIGNATURE) == 1
    assert sent.index(THOUGHT) < sent.index("I will look.") < sent.index("Sunny in Oslo")
    assert (turn.usage.input_tokens, turn.usage.cached_tokens, turn.usage.output_tokens) == (200, 80, 60)


async def test_a_server_that_wants_all_reasoning_back_gets_it_in_later_turns(server):
    @tool(effect="read_only")
    def weather(city: str) -> str:
        return "Sunny"

    def deepseek(body):
        if any("reasoning_content" not in m for m in body["messages"] if m["role"] == "assistant"):
            return plain({"error": {"message": "The `reasoning_content` must be passed back."}}, 400)
        thought = f"Thought {len(body['messages'])}"
        if len(body["messages"]) == 2:
            return answer(None, tool_calls=[call()], reasoning_content=thought)
        return answer("Sunny.", reasoning_content=thought)

    server.says(deepseek)
    model = Model("m", base_url=server.url, native_tools=True)
    async with local(Agent("a", model=model, tools=[weather])) as client:
        turns = [await client.run("a", text, session="s") for text in ("Weather?", "Sure?")]
    past = [m["reasoning_content"] for m in server.bodies()[-1]["messages"] if m["role"] == "assistant"]
    assert [turn.text for turn in turns] == ["Sunny.", "Sunny."] and past == ["Thought 2", "Thought 4"]
