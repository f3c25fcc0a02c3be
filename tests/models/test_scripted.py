"""What a scripted model can say and see, read through the gateway."""

import json

import pytest

from jingwei import Image
from jingwei.core.generation import Message, Request
from jingwei.core.protocol import wording
from jingwei.models.gateway import Gateway
from jingwei.testing import ScriptedModel, call, last_result, raw
from tests.models.server import TOOLS, Onlooker, ask, png


async def said(script, request, **settings):
    async with Gateway(script.model(**settings)) as gateway:
        return await gateway.call(request, Onlooker())


@pytest.mark.parametrize("stream", [False, True])
async def test_one_response_can_hold_reasoning_text_several_calls_and_usage(stream):
    reply = (raw("Let me look.") + call("weather", city="Oslo") + call("time")).thinking("Two things to do.")
    with ScriptedModel(reply.using(100, 30, cached=40, reasoning=20)) as script:
        response = await said(script, ask(constraint=TOOLS), stream=stream)
    assert (response.reasoning, response.text) == ("Two things to do.", "Let me look.")
    assert [made.name for made in response.tool_calls] == ["weather", "time"]
    assert (response.usage.cached_tokens, response.usage.reasoning_tokens) == (40, 20)


async def test_several_calls_in_json_take_the_form_that_an_agent_reads():
    with ScriptedModel(call("a", n=1) + call("b"), protocol="json") as script:
        action = json.loads((await said(script, ask())).text)
    calls = [{"name": "a", "arguments": {"n": 1}}, {"name": "b", "arguments": {}}]
    assert action == {"action": "call_tools", "calls": calls}


async def test_a_script_sees_images_and_the_last_of_several_results():
    image, results = Image(png()), f"{wording.result('a', '1')}\n\n{wording.result('b', '2')}"
    with ScriptedModel(lambda request: str(last_result(request))) as script:
        request = Request(messages=(Message(role="user", content=results, images=(image,)),))
        assert (await said(script, request, images=True)).text == "2"
    assert script.images == [image]
