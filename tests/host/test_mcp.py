import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from jingwei.core.errors import ConfigError, OutcomeUnknown, Unavailable
from jingwei.host.mcp import MCPServer
from jingwei.host.tools import ToolContext, Toolset

CONTEXT = ToolContext("key", 1, "session", "task", "turn", "agent", "tool", {})
SCRIPT = Path(__file__).with_name("mcp_server.py")


async def text_of(tool, arguments):
    return (await tool.start(arguments, CONTEXT)).text


@asynccontextmanager
async def http_server(log, port):
    process = subprocess.Popen([sys.executable, SCRIPT, log, str(port)])
    try:
        while not psutil.Process(process.pid).net_connections():
            assert process.poll() is None
            await asyncio.sleep(0.05)
        yield process
    finally:
        process.kill()
        process.wait()


async def test_a_stdio_server_runs_on_the_hosts_terms_and_is_restarted_but_never_asked_twice(tmp_path):
    server = MCPServer.stdio(
        sys.executable, SCRIPT, "log", cwd=tmp_path, env={"GREETING": "你好"}, start_timeout=60,
        effect={"pid": "read_only"}, prefix="x_", pool="shop", approval=True,
    )  # fmt: skip
    assert isinstance(server, Toolset)
    opened = server.open()
    tools = {tool.name: tool for tool in await asyncio.create_task(opened.__aenter__())}
    try:
        greet, pid = tools["x_shop_greet"], tools["x_pid"]
        assert (greet.effect, pid.effect) == ("write", "read_only")
        assert (greet.pool, greet.approval, greet.description) == ("shop", True, "Greet someone.")
        assert await text_of(greet, {"name": "Ada"}) == "你好 Ada"
        assert "out of stock" in json.loads(await text_of(tools["x_fail"], {}))["error"]

        first = await text_of(pid, {})
        assert await text_of(pid, {}) == first
        with pytest.raises(OutcomeUnknown, match="'die'"):
            await tools["x_die"].start({}, CONTEXT)
        (second,) = set(await asyncio.gather(*(text_of(pid, {}) for _ in range(5))))
        assert second != first
    finally:
        await asyncio.create_task(opened.__aexit__(None, None, None))
    assert (tmp_path / "log").read_text() == "called\n"
    assert not psutil.pid_exists(int(second))


async def test_an_http_server_that_dies_is_an_unknown_outcome_and_serves_again_once_back(
    tmp_path, unused_tcp_port
):
    log = tmp_path / "log"
    url = f"http://127.0.0.1:{unused_tcp_port}/mcp/"
    async with (
        http_server(log, unused_tcp_port) as first,
        MCPServer.http(url, include=["pid", "die"]).open() as (pid, die),
    ):
        with pytest.raises(ConfigError, match="has no tool 'pdi'"):
            await MCPServer.http(url, effect={"pdi": "read_only"}).open().__aenter__()
        assert await text_of(pid, {}) == str(first.pid)
        with pytest.raises(OutcomeUnknown):
            await die.start({}, CONTEXT)
        first.wait()
        with pytest.raises(Unavailable, match="not sent"):
            await text_of(pid, {})
        async with http_server(log, unused_tcp_port) as second:
            assert await text_of(pid, {}) == str(second.pid)
    assert log.read_text() == "called\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["no-such-mcp-server", "--token", "secret"], "'no-such-mcp-server' did not start: .*No such file"),
        ([sys.executable, "-m", "no_such_module"], "no_such_module' did not start"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], r"did not answer within 0\.5 s"),
    ],
)
async def test_a_server_that_will_not_start_is_named(command, message):
    with pytest.raises(ConfigError, match=message) as caught:
        await MCPServer.stdio(*command, start_timeout=0.5).open().__aenter__()
    assert "secret" not in str(caught.value)


async def test_headers_are_sent_and_stay_out_of_errors():
    seen = set()

    async def refuse(request):
        seen.add(request.headers["Authorization"])
        return web.Response(status=401)

    app = web.Application()
    app.router.add_post("/mcp", refuse)
    async with TestServer(app) as web_server:
        server = MCPServer.http(
            f"{web_server.make_url('/mcp')}?key=secret", {"Authorization": "Bearer secret"}
        )
        with pytest.raises(ConfigError, match=f"{web_server.port}' did not start") as caught:
            await server.open().__aenter__()
    assert seen == {"Bearer secret"}
    assert "secret" not in f"{caught.value} {server!r}"


async def test_a_missing_sdk_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigError, match="`mcp` extra"):
        await MCPServer.stdio("server").open().__aenter__()


@pytest.mark.parametrize(
    "options", [{"effect": "safe"}, {"effect": {"a": "safe"}}, {"timeout": 0}, {"prefix": "a b"}]
)
def test_wrong_options_fail_where_they_are_written(options):
    with pytest.raises(ConfigError, match="MCP server 'server'"):
        MCPServer.stdio("server", **options)
