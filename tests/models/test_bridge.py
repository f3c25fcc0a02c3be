"""The other APIs, through pydantic-ai and each provider's own SDK, over real HTTP."""

import asyncio
import json

import boto3
import pytest
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.providers.bedrock import BedrockProvider

from jingwei import ConfigError, Image, Model
from jingwei.core.generation import JsonSchema, Message, ModelError, Request, Response
from jingwei.models.address import Address
from jingwei.models.gateway import Gateway
from tests.models.apis import APIS, SIGNATURE, THOUGHT, stream
from tests.models.server import CITY, DROP, HANG, TOOLS, Onlooker, Reply, answer, ask, events, plain, png

pytestmark = pytest.mark.filterwarnings("error::pydantic_ai.exceptions.UnsupportedSettingWarning")
OSLO = '{"city": "Oslo"}'


@pytest.fixture(params=APIS)
def api(request, monkeypatch):
    for name in ("GOOGLE_API_KEY", *(api.key_variable for api in APIS.values())):
        monkeypatch.delenv(name, raising=False)
    return APIS[request.param]


@pytest.fixture
def send(server, api):
    """One call on a new gateway, as after a restart. Gives the response or the error."""

    async def send(reply, request=None, on_delta=None, **settings):
        server.routes[api.path] = stream(reply) if isinstance(reply, list) else reply
        async with Gateway(api.declare(base_url=server.root, **settings)) as gateway:
            try:
                return await gateway.call(request or ask(constraint=TOOLS), Onlooker(), on_delta=on_delta)
            except ModelError as error:
                return error

    return send


def after(response, model, arguments=None, steps=1, images=()):
    """The next request, as the runtime makes it from what it has recorded."""
    response = Response.model_validate_json(response.model_dump_json())
    messages = [*ask().messages]
    for step in range(steps):
        made = response.tool_calls[0]
        made = made.model_copy(update={"id": f"own{step}", "arguments": arguments or made.arguments})
        written = {
            "reasoning": response.reasoning,
            "provider_fields": response.provider_fields,
            "model": model,
        }
        messages.append(Message(role="assistant", content=response.text, tool_calls=(made,), **written))
        messages.append(Message(role="tool", call_id=made.id, content="Sunny", images=images))
    return Request(messages=messages, constraint=TOOLS)


def last_sent(server):
    return json.dumps(server.requests[-1][1], ensure_ascii=False)


async def test_a_response_has_its_reasoning_text_call_and_usage_and_agrees_with_its_deltas(api, send):
    deltas = []
    response = await send(api.items(OSLO), on_delta=deltas.append)
    assert (response.reasoning, response.text, response.finish_reason) == (
        THOUGHT,
        "I will look.",
        "tool_calls",
    )
    assert [(made.name, made.arguments) for made in response.tool_calls] == [("weather", {"city": "Oslo"})]
    usage = response.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (100, 40, 30)
    shown = {
        kind: "".join(d.text for d in deltas if d.kind == kind) for kind in ("reasoning", "text", "tool_call")
    }
    assert (shown["reasoning"], shown["text"], json.loads(shown["tool_call"])) == (
        THOUGHT,
        response.text,
        {"city": "Oslo"},
    )


async def test_reasoning_and_its_signature_go_back_whole_beside_the_call_as_it_really_ran(api, send, server):
    response = await send(api.items(OSLO))
    await send(api.items(OSLO), after(response, api.declare().name, {"city": "Rome"}))
    sent = last_sent(server)
    assert sent.count(SIGNATURE) == 1 and "Oslo" not in sent
    assert sent.index(THOUGHT) < sent.index("I will look.") < sent.index("Rome") < sent.index("Sunny")


async def test_another_model_gets_the_conversation_without_the_reasoning(api, send, server, connect):
    response = await send(api.items(OSLO))
    await send(api.items(OSLO), after(response, "another"))
    to_same_api = last_sent(server)
    server.says(answer())
    await connect().generate(after(response, "m"))
    for sent in (to_same_api, last_sent(server)):
        assert "Oslo" in sent and SIGNATURE not in sent and "matters" not in sent


@pytest.mark.parametrize("api", ["anthropic"], indirect=True)
async def test_an_id_that_a_server_gave_twice_goes_back_once(api, send, server):
    await send(api.items(OSLO), after(await send(api.items(OSLO)), api.declare().name, steps=3))
    blocks = [block for message in server.requests[-1][1]["messages"] for block in message["content"]]
    ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
    assert ids[0] == "toolu_1" and len(set(ids)) == 3
    assert ids == [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]


@pytest.mark.parametrize("api", ["anthropic"], indirect=True)
@pytest.mark.parametrize("text", ["", "\n\n"])
async def test_blank_text_beside_a_call_is_not_sent_back(api, send, server, text):
    response = (await send(api.items(OSLO))).model_copy(update={"text": text})
    await send(api.items(OSLO), after(response, api.declare().name))
    assert [block["type"] for block in server.requests[-1][1]["messages"][1]["content"]] == [
        "thinking",
        "tool_use",
    ]


@pytest.mark.parametrize("api", ["anthropic"], indirect=True)
async def test_an_overload_in_the_middle_of_a_stream_may_be_tried_again(api, send):
    overload = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    error = await send([*api.items(OSLO)[:3], overload])
    assert (error.kind, error.transient, error.response.reasoning) == ("transport", True, THOUGHT)


@pytest.mark.parametrize("stream_", [True, False])
@pytest.mark.parametrize(
    "reply",
    [
        Reply([b"<html>private</html>"], headers={"content-type": "text/html"}),
        events([b"event: message_start\ndata: {private\n\n"]),
        plain({"private": 1}, content_type="application/json"),
    ],
    ids=["page", "broken", "other"],
)
async def test_a_reply_that_is_not_the_api_is_a_typed_failure_that_names_the_server(
    api, send, server, reply, stream_
):
    server.routes[api.path.replace("streamG", "g")] = reply
    error = await send(reply, stream=stream_)
    assert (
        error.kind in ("protocol", "transport") and server.root in str(error) and "private" not in str(error)
    )


@pytest.mark.parametrize("api", ["responses"], indirect=True)
async def test_every_item_says_what_it_is_as_llamacpp_demands(api, send, server):
    past = Message(role="assistant", content="Hello")
    await send(api.items(OSLO), Request(messages=(*ask().messages, past, *ask().messages)))
    assert [item["type"] for item in server.requests[0][1]["input"]] == ["message"] * 3


async def test_images_are_sent_from_the_user_and_from_a_tool(api, send, server):
    red, blue = Image(png()), Image(png(colour=(0, 0, 255)))
    messages = after(await send(api.items(OSLO)), api.declare().name, images=(blue,)).messages
    await send(api.items(OSLO), Request(messages=(Message(role="user", images=(red,)), *messages[1:])))
    sent = last_sent(server).replace("-", "+").replace("_", "/")
    assert sent.index(red.as_base64()) < sent.index(blue.as_base64())


async def test_a_control_token_is_defused_and_comes_back_as_written(api, send, server):
    response = await send(api.items('{"city": "<\\u200bs>"}'), ask("<s>", TOOLS))
    assert "<\u200bs>" in last_sent(server) and response.tool_calls[0].arguments == {"city": "<s>"}


async def test_a_call_in_a_response_that_was_cut_or_never_ended_is_not_returned(api, send):
    assert (await send(api.items(OSLO, cut=True))).kind == "incomplete"
    unended = [item for item in api.items(OSLO)[:-1] if item.get("type") != "message_delta"]
    error = await send(unended)
    assert (error.kind, error.transient, error.response.text) == ("transport", True, "I will look.")


@pytest.mark.parametrize("api", ["responses"], indirect=True)
async def test_a_response_that_used_every_token_was_cut_whatever_the_server_says(api, send):
    assert (await send(api.items(OSLO), ask(constraint=TOOLS, max_tokens=30))).kind == "incomplete"


@pytest.mark.parametrize("api", ["anthropic", "responses"], indirect=True)
async def test_cut_arguments_are_never_completed(api, send):
    error = await send(api.items('{"city": "Os'))
    assert error.kind == "incomplete" and not error.response.tool_calls


@pytest.mark.parametrize(
    ("status", "words", "kind"),
    [
        (429, "Slow down", "transport"),
        (503, "Busy", "transport"),
        (400, "prompt is too long", "context_overflow"),
        (401, "key-secret is wrong", "server"),
    ],
)
async def test_a_failure_is_typed_and_takes_one_request(api, send, server, status, words, kind):
    reply = plain(
        {"error": {"message": words, "code": status}},
        status,
        retry_after="7",
        content_type="application/json",
    )
    error = await send(reply, api_key="key-secret")
    assert (error.kind, len(server.requests)) == (kind, 1) and "secret" not in str(error)
    assert error.retry_after == (7 if kind == "transport" else None)


async def test_a_dropped_connection_was_sent_and_a_refused_one_was_not(api, send, server):
    dropped = await send(DROP)
    await server.stop()
    refused = await send(DROP)
    assert [(e.kind, e.unsent) for e in (dropped, refused)] == [("transport", False), ("transport", True)]
    assert len(server.requests) == 1


async def test_cancelling_closes_the_connection(api, send, server):
    reply, seen = stream(api.items(OSLO)[:3]), asyncio.Event()
    reply.parts.append(HANG)
    task = asyncio.create_task(send(reply, on_delta=lambda _: seen.set()))
    await server.hung.wait()
    await seen.wait()
    task.cancel()
    await server.hung_up.wait()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_the_key_is_read_when_a_call_is_made_and_a_missing_one_is_named(api, send, server, monkeypatch):
    monkeypatch.setattr(Address, "is_hosted", True)
    assert api.key_variable in str(await send(api.items(OSLO))) and not server.requests
    monkeypatch.setenv(api.key_variable, "late")
    await send(api.items(OSLO), headers={"x-team": "blue"})
    assert {"late", "Bearer late"} & set(server.headers[0].values()) and server.headers[0]["x-team"] == "blue"


async def test_a_schema_and_a_forced_call_are_asked_for(api, send, server):
    await send(api.items(OSLO), ask(constraint=JsonSchema(definition={"anyOf": [CITY, {"type": "null"}]})))
    assert '"city"' in last_sent(server) and '"value"' in last_sent(server)
    await send(api.items(OSLO), ask(constraint=TOOLS.model_copy(update={"choice": "required"})))
    body = server.requests[-1][1]
    assert any(
        word in json.dumps(body.get("tool_choice") or body["toolConfig"])
        for word in ("any", "ANY", "required")
    )


async def test_any_pydantic_ai_model_can_be_used():
    def reply(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart(info.function_tools[0].name, {"city": "Oslo"})])
        return ModelResponse([TextPart(messages[-1].parts[0].content)])

    async with Gateway(model := Model.from_pydantic_ai(FunctionModel(reply))) as gateway:
        first = await gateway.call(ask(constraint=TOOLS), Onlooker())
        assert (await gateway.call(after(first, model.name), Onlooker())).text == "Sunny"
    with pytest.raises(ConfigError, match="not dict"):
        Model.from_pydantic_ai({})


async def test_bedrock_makes_one_request_for_one_attempt(server):
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = boto3.Session(**keys, region_name="us-east-1").client(
        "bedrock-runtime", endpoint_url=server.root
    )
    bedrock = BedrockConverseModel("m", provider=BedrockProvider(bedrock_client=client))
    server.routes["/model/m/converse-stream"] = plain({"message": "Busy"}, 503)
    async with Gateway(Model.from_pydantic_ai(bedrock)) as gateway:
        with pytest.raises(ModelError) as caught:
            await gateway.call(ask(), Onlooker())
    assert caught.value.transient and len(server.requests) == 1


async def test_a_pydantic_ai_model_that_cannot_be_made_says_why():
    async with Gateway(Model.from_pydantic_ai("no-such-provider:m")) as gateway:
        with pytest.raises(ModelError, match="no-such-provider"):
            await gateway.generate(ask())
