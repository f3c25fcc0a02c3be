"""One agent on a scripted model and a real journal, with everything that it does counted."""

import asyncio
import sqlite3
import threading
from contextlib import AsyncExitStack, closing
from inspect import isawaitable

from jingwei import Agent, OutcomeUnknown, Worker, tool
from jingwei.testing import local


class Gate:
    """Holds a sync tool, a hook or a step of a script until the test lets it go."""

    def __init__(self):
        self.entered, self.released = threading.Event(), threading.Event()

    def hold(self, value=None):
        self.entered.set()
        self.released.wait(150)
        return value

    def step(self, reply):
        return lambda _: self.hold(reply)

    async def reached(self):
        await Rig.until(self.entered.is_set)

    def open(self):
        self.released.set()


class Rig:
    """`name` is both the agent and the Session. `ran` has one entry for each time that a tool's body ran.

    With a client of Temporal, the agent runs on a worker. Without one, it runs on `local`.
    """

    def __init__(self, client, script, name, store):
        self.client, self.script, self.name, self.store = client, script, name, store
        self.temporal = client.transport.temporal if client else None
        self.protocol, self.ran, self.gate, self.workers = "native", [], Gate(), AsyncExitStack()

    def note(self, entry, result="ok"):
        self.ran.append(entry)
        return result

    def tool(self, name, body=None, **terms):
        """A tool with one optional number. `body` gives its result."""

        def run(n: int = 0):
            self.ran.append(name)
            return body(n) if body else f"{name} {n}"

        return tool(run, name=name, **terms)

    def stock(self):
        def unsure(n):
            if self.ran.count("unsure") == 1:
                raise OutcomeUnknown("The line went dead.")
            return "second try"

        return [
            self.tool("look", effect="read_only"),
            self.tool("pay"),
            self.tool("refund", approval=True),
            self.tool("unsure", unsure),
            self.tool("slow", lambda n: self.gate.hold("at last")),
        ]

    async def serve(self, *steps, model=None, host=None, **options):
        self.model = self.script(*steps, protocol=self.protocol)
        self._settings = self.model.model(**model or {})
        await self.deploy(host=host, **options)

    async def deploy(self, *, host=None, **options):
        """Replace the worker with one whose agent has these options. The script goes on where it was."""
        await self.workers.aclose()
        self.agent = Agent(self.name, model=self._settings, **{"tools": self.stock(), **options})
        if self.temporal:
            await self.workers.enter_async_context(Worker(self.client, [self.agent], budget=host))
        else:
            self.client = await self.workers.enter_async_context(
                local(self.agent, budget=host, store=self.store)
            )

    async def run(self, message="Go", **options):
        return await self.client.run(self.name, message, **{"session": self.name, **options})

    async def start(self, message="Go", **options):
        return await self.client.start(self.name, message, **{"session": self.name, **options})

    def counts(self, turn):
        """Model requests, tool executions and corrections. What the server saw must be what was charged."""
        assert turn.usage.model_requests == turn.usage.steps == len(self.model.requests)
        return len(self.model.requests), len(self.ran), turn.usage.corrections

    def messages(self, index=-1):
        return self.model.requests[index]["messages"]

    def prompt(self, index=-1):
        return "\n".join(message["content"] or "" for message in self.messages(index))

    async def records(self, *kinds):
        return [record async for record in self.client.records(self.name, kinds=kinds)]

    async def bodies(self, *kinds):
        return [record.body for record in await self.records(*kinds)]

    @property
    def workflow(self):
        return self.temporal.get_workflow_handle(self.name)

    async def history_has(self, *kinds):
        """Whether the run's history has events of these kinds, in this order."""
        events = (event.WhichOneof("attributes") for event in (await self.workflow.fetch_history()).events)
        return all(f"{kind}_event_attributes" in events for kind in kinds)

    async def ended(self, turn_id):
        """The report of a Turn that a signal or a timer opens."""

        async def closed():
            return [record for record in await self.records("turn_closed") if record.turn == turn_id]

        await self.until(closed)
        return await self.client.report(self.name)

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.store.removeprefix("sqlite://"), timeout=10)) as db, db:
            return db.execute(statement, values).fetchall()

    @staticmethod
    async def until(condition):
        async with asyncio.timeout(60):
            while not (found := await found if isawaitable(found := condition()) else found):
                await asyncio.sleep(0.02)
        return found
