"""What an operator sees in Temporal's Web UI. Set SCREENSHOT to a file's path to keep a picture of it."""

import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect
from temporalio.api.sdk.v1 import WorkflowMetadata

import jingwei
from jingwei import Agent, tool
from jingwei.testing import ask, call, fail
from jingwei.workers.devserver import dev_server
from tests.production.support import histories, summaries, until

PATIENCE = 60_000


@tool(effect="read_only")
def find_order(order_id: str) -> str:
    return f"order {order_id}"


@tool(approval=True, pool="payments")
def refund(order_id: str) -> str:
    return f"refunded {order_id}"


@pytest.fixture
async def page(temporal):
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        opened = await browser.new_page(base_url=temporal.ui_url, viewport={"width": 1440, "height": 1250})
        opened.set_default_timeout(PATIENCE)
        await opened.route(lambda url: not url.startswith(temporal.ui_url), lambda route: route.abort())
        yield opened
        await browser.close()


async def listed(client, query):
    return [found async for found in client.transport.temporal.list_workflows(query)]


async def test_an_operator_finds_a_waiting_run_reads_its_steps_and_answers_it(client, serve, script, page):
    model = script(call(find_order, order_id="42"), call(refund, order_id="42"), "Refunded.")
    await serve(
        Agent("shop", model=model.model(), tools=[find_order, refund]), pools=["payments"], turns=True
    )
    await client.run("shop", "Refund order 42", session="order-42")
    inbox = "JingweiAgent='shop' AND JingweiState='waiting' AND ExecutionStatus='Running'"
    await until(lambda: listed(client, inbox))

    await page.goto(f"/namespaces/default/workflows?query={inbox}")
    await page.get_by_role("link", name="order-42").first.click()
    await page.get_by_role("tab", name="User Metadata").click()
    details = page.frame_locator("iframe").last
    await expect(details.get_by_text("Waiting: approval of refund")).to_be_visible()
    approval = await details.get_by_text('"kind": "approve"').inner_text()

    await page.get_by_role("tab", name="Relationships").click()
    await page.get_by_role("button", name="First Execution").get_by_role("link").click()
    await page.get_by_role("tab", name="Event History").click()
    await page.get_by_text("Compact").click()
    for step in ("open the Turn", "step 1: find_order", "step 2: model", "step 2: refund"):
        await expect(page.get_by_text(step).first).to_be_visible()
    if path := os.environ.get("SCREENSHOT"):
        await page.screenshot(path=path)

    await page.goto(f"/namespaces/default/workflows?query={inbox}")
    await page.get_by_role("link", name="order-42").first.click()
    await page.get_by_role("button", name="More Actions").click()
    await page.get_by_role("menuitem", name="Send a Signal").click()
    dialog = page.get_by_role("dialog", name="Send a Signal")
    await dialog.get_by_role("button", name="Select a signal").click()
    await dialog.get_by_role("option", name="Custom").click()
    await dialog.get_by_label("Signal name").fill("answer")
    await dialog.get_by_role("textbox").last.fill(approval)
    await dialog.get_by_role("heading", name="Input").click()  # The editor reports its text on losing focus.
    await dialog.get_by_role("button", name="Submit").click()

    await expect(page.get_by_text("Completed").first).to_be_visible()
    report = await client.transport.temporal.get_workflow_handle("order-42").result()
    assert (report["text"], report["usage"]["tool_calls"]) == ("Refunded.", 2)


async def test_what_the_ui_shows_outside_payloads_holds_no_text(client, serve, script, name):
    model = script(
        *(call(find_order, order_id="canary"), call(find_order, canary="canary"), ask("canary?")),
        *(call(refund, order_id="canary"), fail(400, "canary")),
    )
    await serve(Agent(name, model=model.model(), tools=[find_order, refund]), pools=["payments"], turns=True)
    handle = client.transport.temporal.get_workflow_handle(name)
    shown = []

    async def look():
        found = await handle.describe()
        metadata = await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
        shown.append(f"{metadata.current_details} {await found.memo()} {found.search_attributes}")
        return shown[-1]

    asked = await client.run(name, "canary", session=name)
    assert f'"to": "{asked.turn_id}", "kind": "reply"' in await look()
    held = await client.reply(asked, "canary")
    assert "**approval** of `refund`" in await look()
    await client.approve(held)
    await look()

    steps = summaries(await histories(client.transport.temporal, name))
    assert {"step 2: model", "step 1: find_order", "step 4: refund"} <= set(steps)
    assert "canary" not in repr([shown, steps])
    query = f"JingweiAgent='{name}' AND JingweiTask='{held.task_id}' AND JingweiState='stopped'"
    await until(lambda: listed(client, f"{query} AND JingweiStopReason='model_error'"))


async def test_a_server_with_no_search_attributes_or_tuning_works(tmp_path, store, script, name):
    agent = Agent(name, model=script(call(refund, order_id="42"), "Refunded.").model(), tools=[refund])
    async with (
        dev_server(tmp_path / "plain", tuned=False) as server,
        await jingwei.connect(server.address, store=store) as client,
        jingwei.Worker(client, [agent], pools=["payments"], turns=True),
    ):
        waiting = await client.run(name, "Refund order 42", session=name)
        assert len(await client.sessions(waiting=True)) == 1
        assert (await client.approve(waiting)).text == "Refunded."
