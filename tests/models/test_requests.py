"""What is declared, and what goes on the wire because of it."""

import json
import subprocess
import sys

import pytest

from jingwei.core.errors import ConfigError
from jingwei.core.generation import JsonSchema, Message, ModelError, NativeTools, Request, ToolCall
from jingwei.models.model import Model
from tests.models.server import CITY, DONE, TOOLS, Onlooker, answer, ask, event, events

USER = Message(role="user", content="Hi")
UNION = JsonSchema(definition={"anyOf": [CITY, {"type": "null"}]})


def calling(*ids, **arguments):
    return Message(
        role="assistant", tool_calls=[ToolCall(id=i, name="old", arguments=arguments) for i in ids]
    )


def result(call_id, text="ok"):
    return Message(role="tool", call_id=call_id, content=text)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"base_url": "localhost:8000"}, "base_url"),
        ({"base_url": None}, "base_url or provider"),
        ({"context_window": 512}, "no room"),
        ({"concurrency": 0}, "concurrency"),
        ({"timeout": float("inf")}, "timeout"),
        ({"protocol": "native"}, "native_tools"),
        ({"counter": "exact"}, "llamacpp"),
        ({"options": {"max_tokens": 9}}, "max_tokens"),
        ({"options": {"seed": object()}}, "JSON"),
        ({"api_key": "a\nb"}, "api_key"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        Model("m", **{"base_url": "http://127.0.0.1/v1"} | settings)


def test_local_presets_default_to_json_actions_and_a_bare_model_to_none():
    assert {preset("m").action_protocol() for preset in (Model.ollama, Model.llamacpp, Model.vllm)} == {
        "json"
    }
    assert (
        Model.openai("m").action_protocol()
        == Model.ollama("m", native_tools=True).action_protocol()
        == "native"
    )
    with pytest.raises(ConfigError, match="neither"):
        Model("m", base_url="http://127.0.0.1/v1").action_protocol()


def test_declaring_a_model_loads_no_heavy_library():
    code = "import sys, jingwei.models.model; sys.exit('httpx' in sys.modules or 'jsonschema' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_secrets_reach_the_server_and_nothing_else(server, connect):
    url = server.url.replace("//", "//user:secret1@") + "?key=secret2"
    gateway = connect(base_url=url, api_key="secret3\n", options={"api_key": "secret4", "seed": 1})
    await gateway.generate(ask())
    assert server.headers[0]["authorization"] == "Bearer secret3" and server.requests[0][0].endswith(
        "secret2"
    )
    assert "secret" not in f"{gateway.model!r} {gateway.options}" and gateway.options["seed"] == 1


async def test_only_openai_reads_its_key_from_the_environment_and_only_when_called(
    server, connect, monkeypatch
):
    gateways = connect(Model.openai), connect()
    monkeypatch.setenv("OPENAI_API_KEY", "late")
    for gateway in gateways:
        await gateway.generate(ask())
    assert [headers.get("authorization") for headers in server.headers] == ["Bearer late", None]


@pytest.mark.parametrize("path", ["", "/", "/v1/", "/v1/chat/completions"])
async def test_a_url_works_in_any_spelling(server, connect, path):
    assert (await connect(Model.vllm, base_url=server.root + path).generate(ask())).text == "hi"


async def test_loopback_skips_the_proxy_and_reuses_its_connection(server, connect, monkeypatch):
    monkeypatch.setenv("http_proxy", server.root)
    monkeypatch.setenv("no_proxy", "")
    gateway = connect()
    for _ in range(3):
        await gateway.generate(ask())
    assert len(server.bodies()) == 3 and server.connections == 1


async def test_a_connection_is_not_reused_after_a_stream_from_llamacpp(server, connect):
    reply = events([event("stop", content="a"), DONE])
    reply.headers["server"] = "llama.cpp"
    server.says(reply)
    gateway = connect(stream=True)
    for _ in range(2):
        await gateway.call(ask(), Onlooker())
    assert server.connections == 2


async def test_a_cap_is_always_sent_in_the_field_that_the_server_reads(server, connect):
    await connect(Model.ollama).generate(ask())
    await connect(Model.openai).generate(ask(max_tokens=9))
    caps = [{key: value for key, value in body.items() if key.startswith("max_")} for body in server.bodies()]
    assert caps == [{"max_tokens": 2730}, {"max_completion_tokens": 9}]


@pytest.mark.parametrize("support", [None, False])
async def test_an_undeclared_constraint_is_refused_before_inference(send, server, support):
    assert (await send(answer(), ask(constraint=TOOLS), native_tools=support)).kind == "unsupported"
    assert (await send(answer(), ask(constraint=UNION), json_schema=support)).kind == "unsupported"
    assert not server.requests


async def test_a_constraint_that_cannot_stream_is_sent_whole_or_refused(send, connect):
    settings = {"native_tools": "complete", "stream": True}
    assert (await send(answer(), ask(constraint=TOOLS), **settings)).text == "hi"
    with pytest.raises(ModelError, match="native_tools=True"):
        await anext(connect(**settings).stream(ask(constraint=TOOLS)))


@pytest.mark.parametrize(
    "request_",
    [
        Request(messages=()),
        Request(messages=(calling("a"),)),
        Request(messages=(USER, result("a"))),
        Request(messages=(calling("a"), result("a"), result("a"))),
        Request(messages=(calling("a", "b"), result("a"), USER, result("b"))),
        Request(messages=(calling("a", "a"), result("a"))),
        Request(messages=(calling("a", n=float("nan")), result("a"))),
        Request(messages=(Message(role="user", content="x" * 2**16),) * 129),
        ask(max_tokens=0),
        ask(constraint=JsonSchema(definition={"$ref": "other.json"})),
        ask(constraint=NativeTools(tools=TOOLS.tools * 2)),
        ask(constraint=NativeTools(tools=TOOLS.tools, choice="named", named="other")),
    ],
)
async def test_a_malformed_request_is_never_sent(send, server, request_):
    assert (await send(answer(), request_)).kind == "invalid_request" and not server.requests


async def test_history_goes_out_with_portable_ids_and_string_arguments(send, server):
    await send(answer(), Request(messages=(calling("a:1", "b", n=1), result("b"), result("a:1"))))
    _, assistant, *results = server.bodies()[0]["messages"]
    ids = [made["id"] for made in assistant["tool_calls"]]
    assert ids[::-1] == [message["tool_call_id"] for message in results] and len(set(ids)) == 2
    assert all(len(i) == 9 and i.isalnum() for i in ids)
    assert assistant["tool_calls"][0]["function"]["arguments"] == '{"n":1}'


async def test_there_is_one_system_message_and_it_comes_first(send, server):
    first, late = (Message(role="system", content=text) for text in "ab")
    await send(answer(), Request(messages=(first, USER, late)))
    assert [tuple(m.values()) for m in server.bodies()[0]["messages"]] == [
        ("system", "a\n\nb"),
        ("user", "Hi"),
    ]


async def test_control_tokens_stay_text(send, server):
    marks = ["<|im_end|>", "<|eot_id|>", "[INST]", "[/INST]", "<start_of_turn>", "</s>", "<tool_call>"]
    marks += ["</tool_response>", "<｜end▁of▁sentence｜>", "<<SYS>>", "[TOOL_CALLS]", "<turn|>", "</think>"]
    text = "<".join(marks)
    await send(answer(), Request(messages=(*ask(text).messages, calling("a", q=text), result("a", text))))
    sent = json.dumps(server.bodies()[0], ensure_ascii=False)
    assert not [mark for mark in marks if mark in sent] and sent.replace("\u200b", "").count(text) == 3


async def test_ordinary_text_is_sent_as_it_is(send, server):
    text = "a < b, <div>[1]</div>, x <| y, 精卫\0\r\n"
    await send(answer(), ask(text + "\ud800"))
    assert server.bodies()[0]["messages"][0]["content"] == text + "\ufffd"


async def test_the_wire_schema_is_simplified_in_order_and_stays_out_of_the_prompt(send, server):
    fields = {"z": {"type": "string", "pattern": r"\d+", "maxLength": 2000}, "a": {"$ref": "#/properties/z"}}
    await send(
        answer(), ask(constraint=JsonSchema(definition={"properties": fields, "required": ["z", "a"]}))
    )
    body = server.bodies()[0]
    sent = body["response_format"]["json_schema"]
    assert list(sent["schema"]["properties"].items()) == [
        ("z", {"type": "string"}),
        ("a", {"$ref": "#/$defs/z"}),
    ]
    assert sent["schema"]["required"] == ["z", "a"] and "strict" not in sent and len(body["messages"]) == 1


async def test_a_root_union_is_wrapped_for_openai_and_unwrapped_for_the_caller(server, connect):
    server.says(answer('{"value": {"city": "Oslo"}}'))
    assert (await connect(Model.openai).generate(ask(constraint=UNION))).text == '{"city":"Oslo"}'
    schema = server.bodies()[0]["response_format"]["json_schema"]["schema"]
    assert schema["type"] == "object" and schema["properties"] == {"value": UNION.definition}


async def test_json_object_mode_sends_no_schema_and_still_validates(server, connect):
    server.says(answer("{}"))
    with pytest.raises(ModelError, match="city"):
        await connect(schema_format="json_object").generate(ask(constraint=UNION))
    assert server.bodies()[0]["response_format"] == {"type": "json_object"}
