"""What servers in the wild send. The server here answers over HTTP with whatever a test gives it."""

import base64
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from jingwei.core.errors import ConfigError, OutcomeUnknown
from jingwei.core.images import Image
from jingwei.core.schema import compile_schema, simplify
from jingwei.host.mcp import MCPServer
from jingwei.host.uncertainty import may_still_take_effect
from tests.host.samples import CONTEXT, gif

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "a", "version": "1"},
}
INTEGER = {"type": "integer"}


def fields(**properties):
    return {"type": "object", "properties": properties}


def listed(name, schema=None, **more):
    return {"name": name, "inputSchema": fields() if schema is None else schema, **more}


def says(text):
    return {"type": "text", "text": text}


@asynccontextmanager
async def opened(listing, answer=None, **options):
    """Gives the tools, and the names that the server was called by."""
    called = []

    async def handle(request):
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        replies = {"initialize": {"result": HELLO}, "tools/list": {"result": {"tools": listing}}}
        reply = replies.get(message["method"], {"error": {"code": -32601, "message": "No such method"}})
        if message["method"] == "tools/call":
            called.append(message["params"]["name"])
            reply = answer or {"result": {"content": [says("ok")]}}
        if isinstance(reply, web.Response):
            return reply
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], **reply})

    app = web.Application()
    app.router.add_post("/", handle)
    async with (
        TestServer(app) as server,
        MCPServer.http(str(server.make_url("/")), **options).open() as tools,
    ):
        yield tools, called


async def result_of(answer):
    async with opened([listed("pay")], answer) as ([pay], called):
        try:
            return await pay.start({}, CONTEXT)
        finally:
            assert called == ["pay"]


@pytest.mark.parametrize("code", [-32602, -32603, -32601, -32000, 7])
async def test_a_servers_error_is_returned_in_its_own_words_since_the_call_may_have_run(code):
    result = await result_of({"error": {"code": code, "message": "余额不足", "data": {"short": 5}}})
    assert json.loads(result.text) == {"error": "余额不足", "code": code, "data": {"short": 5}}


@pytest.mark.parametrize(
    "answer",
    [
        lambda: web.Response(status=504),
        lambda: web.json_response({"message": "Bad gateway"}, status=502),
        lambda: web.Response(text="<p>Sign in</p>", content_type="text/html"),
        lambda: web.Response(text='{"jsonrpc":', content_type="application/json"),
        lambda: {"error": {"code": -32001, "message": "Request timed out"}},
    ],
)
async def test_an_error_that_stands_for_a_missing_answer_is_an_unknown_outcome(answer):
    with pytest.raises(OutcomeUnknown) as caught:
        await result_of(answer())
    assert caught.value.__cause__ is not None
    assert may_still_take_effect(caught.value)


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ({"content": [says("No.")], "isError": True}, '{"error":"No."}'),
        (
            {"content": [says("No.")], "isError": True, "structuredContent": {"a": 1}},
            '{"error":"No.","data":{"a":1}}',
        ),
        (
            {"content": [says("One row.")], "structuredContent": {"a": 1}},
            '{"text":"One row.","data":{"a":1}}',
        ),
        ({"content": [says('{"a": 1}')], "structuredContent": {"a": 1}}, '{"a": 1}'),
        ({"content": [says("1"), says("2")], "structuredContent": {"result": [1, 2]}}, "1\n2"),
        ({"structuredContent": {"a": 1}}, '{"a":1}'),
        ({"content": [], "structuredContent": [1]}, '{"result":[1]}'),
        ({"content": []}, ""),
    ],
)
async def test_structured_content_is_kept_unless_it_repeats_the_text(result, shown):
    assert (await result_of({"result": result})).text == shown


async def test_a_picture_becomes_an_image_and_a_broken_one_costs_only_itself():
    pictures = [base64.b64encode(data).decode() for data in (gif(), b"<svg/>")]
    content = [{"type": "image", "mimeType": "image/gif", "data": data} for data in pictures]
    result = await result_of({"result": {"content": content}})
    assert result.images == (Image(gif()),)
    assert json.loads(result.text)["images"] == ["[image 1]"]
    assert "not an image" in json.loads(result.text)["text"]


async def test_every_name_that_mcp_allows_reaches_its_own_tool():
    remotes = ["a" * 127 + "1", "a" * 127 + "2", "a.b", "a_b", "a/b", "查询", "下单", "ask_user", "two words"]
    async with opened([listed(name) for name in remotes]) as (tools, called):
        for made in tools:
            await made.start({}, CONTEXT)
    names = [made.name for made in tools]
    assert called == remotes
    assert len(set(names)) == len(remotes) and "ask_user" not in names
    assert (names[3], names[8]) == ("a_b", "two_words")


ODD = [
    listed("dangling", fields(a={"$ref": "#/$defs/Gone"})),
    listed("list", {"type": "array"}),
    listed("whole", fields(a={"type": "whole"})),
    listed("words", "any"),
    listed("strange", {"properties": 5, "required": "a", "anyOf": 1}),
]


async def test_a_tool_that_cannot_be_used_is_left_out_with_a_warning(caplog):
    healthy = listed("healthy", description=5, outputSchema={"type": "array"}, annotations="safe")
    async with opened([*ODD, {"title": "No name"}, None, healthy]) as (tools, _):
        assert [made.name for made in tools] == ["healthy"]
    assert all(f"Tool '{odd['name']}'" in caplog.text for odd in ODD)


async def test_a_tool_that_the_host_named_is_not_left_out_in_silence():
    with pytest.raises(ConfigError, match=r"'dangling'.*points at nothing"):
        async with opened(ODD, include=["dangling"]):
            pass


def nested(kind):
    return fields(id={"$ref": "#/$defs/Id"}) | {"$defs": {"Id": {"type": kind}}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"properties": {"a": INTEGER}}, {"a": 1}, {"a": "x"}),
        ({"type": ["object", "null"], "properties": [], "required": None, "maxProperties": 0}, {}, {"a": 1}),
        (fields(a=INTEGER | {"required": True}, b=INTEGER | {"required": False}), {"a": 1}, {"b": 1}),
        (
            fields(a=nested("integer"), b=nested("string")),
            {"a": {"id": 1}, "b": {"id": "x"}},
            {"b": {"id": 1}},
        ),
        (fields(a={"$ref": "#/definitions/Id"}) | {"$defs": {"Id": INTEGER}}, {"a": 1}, {"a": "x"}),
        (
            {"anyOf": [fields(a=INTEGER) | {"required": ["a"]}, fields(b=INTEGER) | {"required": ["b"]}]},
            {"b": 1},
            {},
        ),
    ],
)
async def test_a_schema_with_a_plain_slip_is_mended_and_still_checks_the_arguments(schema, good, bad):
    async with opened([listed("odd", schema)]) as ([odd], _):
        pass
    assert compile_schema(odd.parameters).problem(good) is None
    assert compile_schema(odd.parameters).problem(bad)
    sent = simplify(odd.parameters, grammar=False)
    assert sent["type"] == "object" and "anyOf" not in sent and good.keys() <= sent["properties"].keys()


async def test_a_hint_makes_a_tool_repeatable_but_does_not_change_its_effect():
    hints = [{"readOnlyHint": True}, {"idempotentHint": True}, {"readOnlyHint": False}, None]
    async with opened([listed(f"t{n}", annotations=hint) for n, hint in enumerate(hints)]) as (tools, _):
        assert [getattr(made, "repeatable", False) for made in tools] == [True, True, False, False]
        assert {made.effect for made in tools} == {"write"}
