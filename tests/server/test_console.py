"""The console, in Chromium."""

import asyncio
import re
from base64 import b64decode
from dataclasses import replace

import pytest
from playwright.async_api import expect

from jingwei import Budget
from jingwei.core.errors import JournalError
from jingwei.testing import ask, call, fail
from tests.server.support import PEOPLE, PNG, button, say

REFUND = call("refund", order="42", cents=500)
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>周五</b>"


async def test_the_chat_streams_survives_a_reload_shows_in_a_second_tab_and_stops(
    open_site, browse, shop, fed
):
    site = await open_site(shop.agent(fed.model))
    page = await browse(site.url, "customer")
    await say(page, "Tell me about tea")
    fed.feed(reasoning_content="Keep it short.")
    fed.feed(content="Tea is **good**.\n\n- green\n")
    await expect(page.locator(".draft strong")).to_have_text("good")
    assert "token" not in page.url

    await page.reload()
    second = await page.context.new_page()
    await second.goto(page.url)
    fed.feed(content="- black")
    for tab in (page, second):
        await expect(tab.locator(".draft li")).to_have_text(["green", "black"])
    fed.finish()
    for tab in (page, second):
        await expect(tab.locator(".answer li")).to_have_text(["green", "black"])
        await expect(tab.locator(".markdown")).to_have_count(1)
    await expect(page.get_by_text("Keep it short.")).to_be_hidden()
    await page.get_by_text("Reasoning").click()
    await expect(page.get_by_text("Keep it short.")).to_be_visible()

    await say(page, "And coffee?")
    fed.feed(content="Coffee is")
    await expect(second.locator(".draft")).to_contain_text("Coffee is")
    await button(second, "Stop").click()
    await expect(page.locator(".ending")).to_contain_text("Cancelled")
    await expect(page.get_by_text("Coffee is")).to_have_count(0)
    await expect(page.get_by_role("link", name="Tell me about tea")).to_be_visible()


@pytest.mark.slow
async def test_the_chat_takes_an_image_a_reply_and_an_approval_and_keeps_text_as_text(
    open_site, browse, shop, script
):
    model = script(
        ask(f"Which? {MARKUP}"),
        call("refund", order=MARKUP, cents=500),
        f"Done. {MARKUP} ![chart](https://images.test/a.png)",
    )
    site = await open_site(shop.agent(model.model(images=True, stream=True)))
    page = await browse(site.url, "manager")
    await expect(page.get_by_label("Message")).to_be_visible()
    image = {"name": "a.png", "mimeType": "image/png", "buffer": b64decode(PNG)}
    await page.locator("[type=file]").set_input_files(image)
    await expect(page.get_by_alt_text("An image to send")).to_be_visible()
    await say(page, MARKUP)
    await expect(page.locator(".question")).to_have_text(f"Which? {MARKUP}")
    await expect(page.get_by_alt_text("An attached image")).to_have_js_property("naturalWidth", 1)

    await say(page, "The last one")
    await expect(page.locator(".wait dd")).to_have_text([MARKUP, "500"])
    await button(page, "Approve").press("Enter")
    await expect(page.locator(".answer")).to_have_text(f"Done. {MARKUP} Image: chart")
    assert await page.locator("#app img[src=x], #app b, .answer img").count() == 0
    assert shop.paid == [(MARKUP, 500)]


@pytest.mark.slow
async def test_a_message_stays_in_the_box_until_it_is_taken_and_is_taken_once(
    open_site, browse, shop, script
):
    model = script("Hello.")
    site = await open_site(shop.agent(model.model()))
    page = await browse(site.url, "customer")

    async def lose_the_response(route):
        await route.fetch()
        await route.abort()

    await page.route("**/messages", lose_the_response, times=1)
    await say(page, "Are you there?")
    await expect(page.get_by_text("Not sent.")).to_be_visible()
    await page.reload()
    await expect(page.get_by_label("Message")).to_have_value("Are you there?")
    await button(page, "Send").click()
    await expect(page.locator(".answer")).to_have_text("Hello.")
    await expect(page.get_by_label("Message")).to_have_value("")
    assert (len(model.requests), len(await site.client.sessions())) == (1, 1)


async def test_the_inbox_is_live_spells_out_hidden_characters_and_edits_without_harm(
    open_site, browse, shop, script
):
    order, cents = "4\u202e2\u200b\r\n", 2**53 + 1
    model = script(call("refund", order=order, cents=cents), REFUND, "Paid.")
    site = await open_site(shop.agent(model.model()))
    page = await browse(site.url, "manager")
    await page.get_by_role("link", name="Inbox").click()
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()

    await site.say("The first request", "a")
    card = page.locator(".wait").first
    await expect(card.locator("mark")).to_have_text(
        ["U+202E right-to-left override", "U+200B zero-width space", "U+000D carriage return"]
    )
    await expect(card.locator("dd").last).to_have_text(str(cents))
    await button(card, "Edit").click()
    await card.get_by_label("cents").fill("lots")
    await site.say("The second request", "b")
    await expect(page.locator("blockquote")).to_have_text(["The first request", "The second request"])

    await button(card, "Approve with changes").click()
    await expect(card.get_by_role("alert")).to_contain_text("Write cents as JSON")
    await card.get_by_label("cents").fill(str(cents + 2))
    await button(card, "Approve with changes").click()
    await expect(page.locator("blockquote")).to_have_text(["The second request"])
    await site.outcome("a")
    assert shop.paid == [(order, cents + 2)]


@pytest.mark.slow
async def test_the_inbox_denies_replies_reviews_and_grants(open_site, browse, shop, script):
    model = script(
        REFUND, ask("Which?"), call("ship", order="42"), call("find_order", order="42"), lambda _: "Ok."
    )
    site = await open_site(shop.agent(model.model()))
    for name in "abc":
        await site.say("Go", name)
    await site.client.run("desk", "Go", session="d", labels={"tenant": "acme"}, budget=Budget(steps=1))
    page = await browse(site.url, "manager")
    await page.get_by_role("link", name="Inbox").click()

    async def answer(kind, opener, field, text, submit):
        card = page.get_by_role("region", name=kind)
        if opener:
            await button(card, opener).press("Enter")
        await card.get_by_label(field).fill(text)
        await button(card, submit).press("Enter")
        await expect(card).to_have_count(0)

    await answer("Needs approval", "Deny", "Reason", "Too much", "Deny the call")
    await answer("Question", None, "Your reply", "The red one", "Reply")
    await answer("Outcome unknown", "It took effect", "Its result", "Parcel 9", "Record the result")
    await answer("Out of budget", None, "Why", "A long job", "Grant")

    assert [(await site.outcome(name))["status"] for name in "abcd"] == ["stopped", *["completed"] * 3]
    assert all(text in repr(model.requests) for text in ("The red one", "Parcel 9")) and shop.paid == []
    assert "Too much" in (await site.client.conversation("a"))[1].calls[0].result


@pytest.mark.slow
async def test_when_two_people_answer_at_once_one_is_told_that_they_were_late(
    open_site, browse, shop, script, client, serve, name
):
    await serve(shop.agent(script(REFUND, "Paid.").model(), name))
    site = await open_site(name, client=client)
    await site.say("Refund", name)
    pages = [await browse(site.url, who) for who in ("manager", "deputy")]
    both_clicked = asyncio.Barrier(2)

    async def hold(route):
        await both_clicked.wait()
        await route.continue_()

    for page in pages:
        await page.route("**/answers", hold)
        await page.get_by_role("link", name="Inbox").click()
        await button(page, "Approve").click()
    for page in pages:
        await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    await site.outcome(name)

    (winner,) = [record.body["by"] async for record in client.records(name, kinds=["approval"])]
    first, late = pages if winner == "manager" else reversed(pages)
    await expect(late.get_by_text("Someone else answered first")).to_be_visible()
    assert await first.get_by_text("Someone else").count() == 0 and shop.paid == [("42", 500)]


async def test_the_run_shows_each_step_the_budget_the_stop_and_a_link_to_temporal(
    open_site, browse, shop, script, client, serve, name, temporal
):
    model = script("Hello.", replace(call("find_order", order="42"), usage=(321, 12)), fail(400), "Found.")
    await serve(shop.agent(model.model(), name))
    site = await open_site(name, client=client, temporal_ui=temporal.ui_url)
    await site.say("Hi", name)
    turn = (await site.say("Find order 42", name))["turn_id"]
    page = await browse(site.url, "manager")
    await page.locator(".session").click()
    await page.get_by_role("link", name="Run", exact=True).click()

    outcome, step = page.get_by_role("region", name="Outcome and budget"), page.locator(".steps li").first
    await expect(outcome).to_contain_text(re.compile("Stopped.*Model error.*Tool calls1 of 128"))
    await expect(step).to_contain_text(re.compile(r"Called find_order[\d.]+ m?s · 321 tokens in · 12 out"))
    await step.get_by_text("Prompt").click()
    await expect(step.locator(".prompt")).to_contain_text(re.compile("Be brief.*Find order 42", re.DOTALL))
    await step.locator(".call summary").click()
    await expect(step.get_by_label("Result")).to_contain_text('"cents":3500')
    link = f"{temporal.ui_url}/namespaces/default/workflows/{name}/{await client.run_id(name, turn)}/history"
    await expect(page.get_by_role("link", name="Open in Temporal")).to_have_attribute("href", link)

    await page.get_by_label("Task").select_option(label="1. Hi")
    await expect(outcome).to_contain_text("Completed")
    await page.get_by_role("link", name="Chat", exact=True).click()
    await button(page, "Go on from here").click()
    await expect(page.locator(".answer").last).to_have_text("Found.")


@pytest.mark.slow
async def test_on_a_phone_a_customer_waits_for_approval_and_nothing_overflows(
    open_site, browse, shop, script
):
    site = await open_site(shop.agent(script(call("refund", order="4" * 300, cents=1)).model()))
    await site.say("x" * 300)
    page = await browse(site.url, "customer", viewport={"width": 360, "height": 640}, color_scheme="dark")
    await button(page, "Menu").click()
    await page.locator(".session").click()
    await expect(page.get_by_text("waits for someone who may approve")).to_be_visible()
    assert await button(page, "Approve").count() == await page.get_by_role("link", name="Run").count() == 0
    assert await page.locator(".scroll").evaluate("node => node.scrollWidth") <= 360


@pytest.mark.slow
async def test_without_the_token_the_page_asks_for_it(open_site, browse, shop, script):
    site = await open_site(shop.agent(script().model()), authenticate=None, token="letmein")
    page = await browse(site.url)
    for token, shown in (("密码", "not this server's token"), (" letmein ", "What needs doing?")):
        await page.get_by_label("Token").fill(token)
        await button(page, "Continue").click()
        await expect(page.get_by_text(shown)).to_be_visible()


@pytest.mark.slow
async def test_the_page_says_why_it_cannot_load_and_loads_once_it_can(open_site, browse, shop, script):
    faults = [JournalError("The journal cannot be read.")]

    async def authenticate(request):
        if faults:
            raise faults[0]
        return PEOPLE["manager"]

    site = await open_site(shop.agent(script().model()), authenticate=authenticate)
    page = await browse(site.url)
    await expect(page.get_by_text("The journal cannot be read.")).to_be_visible()
    faults.clear()
    await expect(page.get_by_text("What needs doing?")).to_be_visible()
    await expect(page.get_by_text("The journal cannot be read.")).to_be_hidden()
