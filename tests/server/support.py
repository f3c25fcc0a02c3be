"""A shop with two tenants, and a model whose stream the test feeds by hand."""

import asyncio
import json
from contextlib import asynccontextmanager
from urllib.parse import quote
from uuid import uuid4

import httpx
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from jingwei import Agent, Model, OutcomeUnknown, ToolContext, tool
from jingwei.server import Person, create_app
from jingwei.server.listening import bind, listening
from jingwei.testing import local

PEOPLE = {
    "customer": Person(name="customer", labels={"tenant": "acme"}, values={"account": 7}),
    "manager": Person(name="manager", labels={"tenant": "acme"}, may_approve=True),
    "deputy": Person(name="deputy", labels={"tenant": "acme"}, may_approve=True),
    "rival": Person(name="rival", labels={"tenant": "other"}, may_approve=True),
    "operator": Person(name="operator", labels={}, may_approve=True),
}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


async def authenticate(request):
    return PEOPLE.get(request.headers.get("authorization", "").removeprefix("Bearer "))


class Shop:
    """Tools that keep a list of what they did."""

    def __init__(self):
        self.paid = []

    def agent(self, model, name="desk", **options):
        @tool(effect="read_only")
        def find_order(order: str, context: ToolContext) -> dict:
            """Look up an order."""
            return {"order": order, "cents": 3500, **context.values}

        @tool(approval=True)
        def refund(order: str, cents: int) -> str:
            """Refund an order."""
            self.paid.append((order, cents))
            return f"Paid {cents}."

        @tool
        def ship(order: str) -> str:
            """Send an order out."""
            raise OutcomeUnknown("The carrier did not answer.")

        return Agent(name, model=model, instructions="Be brief.", tools=[find_order, refund, ship], **options)


class Site:
    """The app on a loopback port."""

    def __init__(self, client, http):
        self.client, self.http, self.url = client, http, str(http.base_url).rstrip("/")

    async def get(self, path, who="manager", **options):
        return await self.http.get(path, headers={"authorization": f"Bearer {who}"}, **options)

    async def post(self, path, body, who="manager"):
        return await self.http.post(path, json=body, headers={"authorization": f"Bearer {who}"})

    async def say(self, text, session="s", who="customer", **more):
        """Send a message, and return the report of its Turn."""
        path = f"/api/sessions/{quote(session, safe='')}/messages"
        response = await self.post(path, {"text": text, **more}, who)
        assert response.status_code == 200, response.text
        return await self.outcome(session)

    async def outcome(self, session="s"):
        return [event async for event in self.client.watch(session)][-1].report.model_dump()

    async def run(self, *messages, who="manager", thread="s", run=None, **more):
        """The events of an AG-UI run. A string is a new message from the user."""
        sent = [
            {"id": uuid4().hex, "role": "user", "content": m} if isinstance(m, str) else m for m in messages
        ]
        body = {"threadId": thread, "runId": run or uuid4().hex, "messages": sent, **more}
        return events_of(await self.post("/agents/desk/ag-ui", body, who))


def events_of(response):
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: ")]


@asynccontextmanager
async def on_loopback(app):
    listener = bind("127.0.0.1", 0)
    async with listening(app, listener):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@asynccontextmanager
async def site_of(*agents, client=None, **options):
    """Without a client, the Turns run in this process."""
    if client is None:
        async with local(*agents) as client, site_of(*agents, client=client, **options) as site:
            yield site
        return
    app = create_app(*agents, client=client, **{"authenticate": authenticate, **options})
    async with on_loopback(app) as url, httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as http:
        yield Site(client, http)


class FedModel:
    """Streams what it is fed, when it is fed."""

    def __init__(self):
        self._chunks = asyncio.Queue()

    def feed(self, **delta):
        self._chunks.put_nowait({"delta": delta})

    def finish(self):
        self._chunks.put_nowait({"delta": {}, "finish_reason": "stop"})

    @asynccontextmanager
    async def serving(self):
        async def complete(request):
            await request.body()
            return StreamingResponse(self._stream(), media_type="text/event-stream")

        async with on_loopback(
            Starlette(routes=[Route("/chat/completions", complete, methods=["POST"])])
        ) as url:
            self.model = Model("fed", base_url=url, native_tools=True, stream=True)
            yield self

    async def _stream(self):
        chunk = {}
        while "finish_reason" not in chunk:
            chunk = await self._chunks.get()
            yield f"data: {json.dumps({'choices': [{'index': 0, **chunk}]})}\n\n"
        yield "data: [DONE]\n\n"


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await button(page, "Send").click()
