"""Temporal's own tools read an encrypted run through the codec endpoint."""

import subprocess
from asyncio import to_thread
from base64 import b64encode

import pytest
from playwright.async_api import expect

import jingwei
from jingwei.workers.temporal_cli import find_temporal
from tests.server.support import button

TEXT = "a-message-in-the-clear"


@pytest.fixture
async def encrypted(temporal, store, open_site, shop, script, name, monkeypatch):
    monkeypatch.setenv("JINGWEI_KEYS", b64encode(bytes(range(32))).decode())
    agent = shop.agent(script("Hello.").model(), name)
    async with (
        await jingwei.connect(temporal.address, store=store) as client,
        jingwei.Worker(client, [agent]),
    ):
        await client.run(name, TEXT, session=name)
        yield await open_site(
            name, client=client, authenticate=None, token="letmein", temporal_ui=temporal.ui_url
        )


@pytest.mark.slow
async def test_the_temporal_command_reads_a_run_only_with_the_token(encrypted, temporal, name):
    async def show(*options):
        command = [await find_temporal(), "workflow", "show", "--address", temporal.address, "-w", name]
        command += ["--detailed", "--codec-endpoint", f"{encrypted.url}/codec", *options]
        return (await to_thread(subprocess.run, command, capture_output=True, text=True)).stdout

    assert TEXT in await show("--codec-auth", "Bearer letmein")
    assert TEXT not in await show()


async def test_what_is_encoded_decodes_again_and_a_malformed_payload_is_refused(encrypted):
    plain = {"payloads": [{"metadata": {"encoding": b64encode(b"json/plain").decode()}, "data": "e30="}]}
    sealed = (await encrypted.post("/codec/encode", plain, "letmein")).json()
    assert sealed != plain == (await encrypted.post("/codec/decode", sealed, "letmein")).json()
    assert (await encrypted.post("/codec/decode", {"payloads": [{"data": 1}]}, "letmein")).status_code == 400


@pytest.mark.slow
async def test_the_web_ui_reads_a_run_in_a_browser_that_has_opened_the_console(encrypted, browse, name):
    console = await browse(encrypted.url, "letmein")
    await console.locator(".session").click()
    await console.get_by_role("link", name="Run", exact=True).click()
    async with console.expect_popup() as opened:
        await console.get_by_role("link", name="Open in Temporal").click()
    page = await opened.value
    await expect(page.get_by_text("Workflow Execution Started").first).to_be_visible()
    assert TEXT not in await page.content()

    await button(page, "Configure Codec Server").click()
    await page.get_by_text("Use my browser setting").click()
    await page.get_by_role("dialog").get_by_role("textbox").fill(f"{encrypted.url}/codec")
    await page.get_by_text("Include cross-origin credentials").click()
    await button(page, "Apply").click()
    await page.reload()
    await expect(page.get_by_text(TEXT).first).to_be_visible()
