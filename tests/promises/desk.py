"""One agent on a scripted model, with a list of its tools' effects that the runtime knows nothing of."""

from contextlib import AsyncExitStack
from uuid import uuid4

import jingwei
from jingwei import Agent, OutcomeUnknown, tool
from jingwei.testing import ScriptedModel, local
from tests.promises.prompts import calls_in, check_order, text_of
from tests.promises.waiting import Gate, until


class Desk:
    """It runs on `local`, or on Temporal if given an address. `name` is both the agent and the Session."""

    def __init__(self, address=None, store=None):
        self.address, self.store, self.name = address, store, f"a{uuid4().hex[:10]}"
        self.effects, self.gate, self.protocol = [], Gate(), "native"
        self.resources, self._worker = AsyncExitStack(), AsyncExitStack()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self.gate.open()
        await self._worker.aclose()
        await self.resources.aclose()

    def tool(self, name, body=None, **terms):
        """A tool of one number. Its effect is "NAME N", and then `body` gives its result."""

        def run(n: int):
            self.effects.append(f"{name} {n}")
            return body(n) if body else f"receipt {len(self.effects)} for {name} {n}"

        return tool(run, name=name, **terms)

    def usual_tools(self):
        def lose_the_reply(n):
            raise OutcomeUnknown("The line went dead.")

        return [
            self.tool("look", effect="read_only"),
            self.tool("pay"),
            self.tool("refund", approval=True),
            self.tool("wire", lose_the_reply),
            self.tool("slow", lambda n: self.gate.hold("at last")),
        ]

    def script(self, *steps, **settings):
        self.server = self.resources.enter_context(ScriptedModel(*steps, protocol=self.protocol))
        self.model = self.server.model(**settings)

    async def open(self, *steps, **options):
        """Serve an agent with these options. Without `steps`, it uses the script that was given before."""
        if steps:
            self.script(*steps)
        if self.address:
            await self.connect()
            await self.deploy(**options)
        else:
            self.client = await self.resources.enter_async_context(local(self._agent(options)))

    async def connect(self):
        client = await jingwei.connect(self.address, store=self.store)
        self.client = await self.resources.enter_async_context(client)

    async def deploy(self, **options):
        """Replace the worker with one whose agent has these options."""
        await self.stop_worker()
        await self._worker.enter_async_context(jingwei.Worker(self.client, [self._agent(options)]))

    async def stop_worker(self):
        await self._worker.aclose()

    def _agent(self, options):
        return Agent(self.name, **{"model": self.model, "tools": self.usual_tools(), **options})

    async def run(self, message="Go", **options):
        return await (await self.start(message, **options)).result()

    async def start(self, message="Go", **options):
        return await self.client.start(self.name, message, **{"session": self.name, **options})

    async def records(self, *kinds):
        return [record async for record in self.client.records(self.name, kinds=kinds)]

    @property
    def workflow(self):
        return self.client.transport.temporal.get_workflow_handle(self.name)

    async def signal(self, turn, **answer):
        """Answer with Temporal's own client, as a program in another language would."""

        async def has_parked():
            run = (await self.workflow.describe()).raw_info
            return run.first_run_id != run.execution.run_id and turn.turn_id in str(run.memo)

        await until(has_parked)
        await self.workflow.signal("answer", {"to": turn.turn_id, **answer})

    async def turn_after(self, turn):
        """The report of the Turn that a signal or a timer opens."""

        async def ended():
            report = await self.client.report(self.name)
            return report.turn_id != turn.turn_id and report.status != "running" and report

        return await until(ended)

    @property
    def requests(self):
        return self.server.requests

    def prompt(self, index=-1):
        check_order(self.requests[index])
        return text_of(self.requests[index])

    def shown_calls(self, index=-1):
        """The calls in a prompt, in the form of `effects`."""
        check_order(self.requests[index])
        calls = calls_in(self.requests[index])
        return [" ".join([name, *map(str, arguments.values())]) for name, arguments in calls]


def ending(turn):
    """One word for how a Turn ended: what it waits for, why it stopped, or its status."""
    return turn.pending.kind if turn.pending else turn.stop_reason or turn.status
