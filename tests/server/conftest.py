import shutil
from contextlib import AsyncExitStack

import pytest

from tests.server.support import FedModel, Shop, site_of

PATIENCE_MS = 30_000


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def fed():
    async with FedModel().serving() as model:
        yield model


@pytest.fixture
async def open_site():
    """`await open_site(agent)` serves it for the rest of the test."""
    async with AsyncExitStack() as stack:
        yield lambda *agents, **options: stack.enter_async_context(site_of(*agents, **options))


@pytest.fixture
async def browse(open_site):
    """`await browse(url, who)` opens the console in a browser profile of its own.

    The test fails if a page has a script error, breaks its own policy or asks another host for anything.
    """
    from playwright.async_api import async_playwright, expect

    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    faults = []

    async def keep_on_loopback(route):
        faults.append(route.request.url)
        await route.abort()

    async def open_page(url, who=None, **options):
        profile = await browser.new_context(**options)
        profile.set_default_timeout(PATIENCE_MS)
        profile.on("weberror", lambda fault: faults.append(fault.error.message))
        profile.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        await profile.route(lambda address: not address.startswith("http://127.0.0.1:"), keep_on_loopback)
        page = await profile.new_page()
        await page.goto(f"{url}/#token={who}" if who else url)
        return page

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        yield open_page
        await browser.close()
    assert not faults
