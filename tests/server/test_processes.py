"""`jingwei serve`, the demo and the example, each as a real process."""

import asyncio
import os
import re
import socket
import stat
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
from playwright.async_api import expect

from jingwei.testing import answer, call, last_result
from tests.cli.support import PATIENCE, Cli
from tests.production.support import free_port
from tests.server.support import button, events_of, say

ROOT = Path(__file__).parents[2]
APP = """
import os
from jingwei import Agent, Model
from jingwei.server import Person

model = Model("scripted", base_url=os.environ["MODEL_URL"], native_tools=True, stream=True)
desk = Agent(os.environ["DESK"], model=model)

def who(request):
    return Person(name="known", labels={}) if request.headers.get("x-key") == "open" else None
"""


@pytest.fixture
def project(tmp_path, temporal, store, name, fed):
    (tmp_path / "app.py").write_text(APP)
    settings = {"TEMPORAL_ADDRESS": temporal.address, "JINGWEI_STORE": store, "MODEL_URL": fed.model.base_url}
    return Cli(tmp_path, DESK=name, **settings)


@asynccontextmanager
async def serving(cli, *options):
    """The model shares this event loop, so the waiting is done on a thread."""
    running = cli.serving("serve", "app.py", *options)
    try:
        yield await asyncio.to_thread(running.__enter__)
    finally:
        await asyncio.to_thread(running.__exit__, None, None, None)


async def test_serve_uses_the_configured_temporal_and_the_given_token_and_stops_with_a_stream_open(
    project, fed, name, client
):
    headers = {"authorization": "Bearer letmein"}
    async with serving(project.but(JINGWEI_TOKEN="letmein"), "--port", "0") as server:
        url = server.facts["console_url"]
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/", url) and "letmein" not in server.log.read_text()
        fed.feed(content="Hello.")
        fed.finish()
        async with httpx.AsyncClient(
            base_url=url, headers=headers, trust_env=False, timeout=PATIENCE
        ) as http:
            run = {"threadId": name, "runId": "r", "messages": [{"id": "1", "role": "user", "content": "Hi"}]}
            assert events_of(await http.post(f"agents/{name}/ag-ui", json=run))[-1]["type"] == "RUN_FINISHED"
            async with http.stream("GET", "api/changes"):
                server.terminate()
                assert await asyncio.to_thread(server.wait, PATIENCE) == 0
    assert "error" not in server.log.read_text().lower()
    assert (await client.transport.temporal.get_workflow_handle(name).describe()).id == name


@pytest.mark.slow
async def test_serve_takes_an_authenticate_function_from_the_app(project):
    async with serving(project, "--port", "0", "--no-worker", "--authenticate", "who") as server:
        me = f"{server.facts['console_url']}api/me"
        assert httpx.get(me, trust_env=False).status_code == 401
        assert httpx.get(me, headers={"x-key": "open"}, trust_env=False).json()["name"] == "known"


@pytest.mark.slow
def test_serve_names_what_is_wrong_with_its_settings(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, cause in (
            (("--port", str(taken.getsockname()[1])), "Cannot listen"),
            (("--authenticate", "nobody"), "no function 'nobody'"),
            (("--allow-host", "agents.example.test"), "short enough to guess"),
            (("--allow-origin", "*"), "is not an origin"),
        ):
            status, _, said = project.but(JINGWEI_TOKEN="short").spawn(
                "serve", "app.py", "--no-worker", *options
            )
            assert status and cause in said and "Traceback" not in said


@pytest.mark.slow
async def test_a_page_outlives_a_server_that_is_killed_in_mid_stream(project, browse, serve, shop, fed, name):
    await serve(shop.agent(fed.model, name))
    options = ("--no-worker", "--port", str(free_port()))
    async with serving(project, *options) as first:
        page = await browse(first.facts["console_url"])
        await say(page, "Count to three")
        fed.feed(content="One, ")
        await expect(page.locator(".draft .markdown")).to_have_text("One,")
        first.kill()
    await expect(page.get_by_text("Offline")).to_be_visible()
    await page.get_by_label("Message").fill("A next message")
    fed.feed(content="two, ")

    async with serving(project, *options):
        await expect(page.locator(".draft .markdown")).to_have_text("One, two,")
        await expect(page.get_by_text("Offline")).to_be_hidden()
        fed.feed(content="three.")
        fed.finish()
        await expect(page.locator(".answer")).to_have_text("One, two, three.")
        await expect(page.locator(".markdown")).to_have_count(1)
        await expect(page.get_by_label("Message")).to_have_value("A next message")
    assert stat.S_IMODE((project.folder / ".jingwei/token").stat().st_mode) == 0o600


@pytest.mark.slow
async def test_an_answer_cut_off_by_killing_everything_is_replaced_after_a_restart(project, browse, fed):
    embedded = project.but(TEMPORAL_ADDRESS=None, JINGWEI_STORE=None)
    options = ("--port", str(free_port()), "--ui-port", "0")
    async with serving(embedded, *options) as first:
        page = await browse(first.facts["console_url"])
        await say(page, "Count to three")
        fed.feed(content="A first try")
        await expect(page.locator(".draft .markdown")).to_have_text("A first try")
        first.kill()
    await expect(page.get_by_text("Offline")).to_be_visible()

    async with serving(embedded, *options):
        fed.feed(content="One, two, three.")
        fed.finish()
        await expect(page.locator(".answer")).to_have_text("One, two, three.", timeout=120_000)
        await expect(page.get_by_text("A first try")).to_have_count(0)


@contextmanager
def program(folder, *words, **settings):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(folder), **settings}
    with subprocess.Popen(
        [sys.executable, *words], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield (found[0] for line in process.stdout if (found := re.search(r"http://\S+", line)))
        finally:
            process.terminate()
            process.wait(PATIENCE)


@pytest.mark.slow
async def test_the_demo_on_the_web_asks_waits_for_approval_and_refunds(browse, tmp_path):
    with program(tmp_path, "-m", "examples.demo", "--web") as links:
        page = await browse(next(links))
        await say(page, "My teapot arrived broken.")
        await expect(page.locator(".question")).to_have_text("What is your order number?")
        await say(page, "It is order 1042.")
        await button(page, "Approve").click()
        await expect(page.locator(".answer")).to_contain_text("I have refunded 24 dollars.")


@pytest.mark.slow
async def test_in_the_example_a_manager_approves_what_a_customer_asked_for(browse, script, tmp_path):
    # The Ollama preset would take a script's token counts for a prompt that was cut.
    model = script(
        replace(call("refund", order_id="42", cents=500), usage=None),
        lambda request: replace(answer(last_result(request)), usage=None),
    )
    port = free_port()
    with program(tmp_path, ROOT / "examples/web/app.py", MODEL_URL=model.url, PORT=str(port)) as links:
        logins = [next(links), next(links)]
        async with httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(retries=7)) as http:
            assert (await http.get(f"http://127.0.0.1:{port}/support/api/me")).status_code == 401
        customer, manager = [await browse(link) for link in logins]
        await say(customer, "Refund order 42")
        await expect(customer.get_by_text("waits for someone who may approve")).to_be_visible()
        await manager.get_by_role("link", name="Inbox").click()
        await button(manager, "Approve").click()
        await expect(customer.locator(".answer")).to_have_text("Refunded 500 cents on order 42 to account 7.")
