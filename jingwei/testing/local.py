"""Run agents in this process, with no server. The loop, the ledger and the journal are the real ones."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from jingwei.activities.dispatch import perform
from jingwei.activities.services import Services, open_services
from jingwei.client.client import Client
from jingwei.client.transport import AlreadyOpen, Run
from jingwei.core import names
from jingwei.core.answers import Answer, Start, stale
from jingwei.core.budget import NOTHING, Budget
from jingwei.core.errors import NoWorker, Refused
from jingwei.core.lifecycle import report_of, run_turn
from jingwei.core.report import TurnReport
from jingwei.core.runtime import Lost, Placement
from jingwei.core.work import Address, Open, OutcomeT, Work
from jingwei.host.agent import Agent
from jingwei.journal.journal import Journal


class _Runtime:
    fullness = 0.0

    def __init__(self, services: Services) -> None:
        self._services = services
        self.cancel: asyncio.Future[None] = asyncio.Future()

    @property
    def cancelled(self) -> bool:
        return self.cancel.done()

    def now(self) -> float:
        return time.time()

    async def wait(self, seconds: float, until: asyncio.Future[Any] | None = None) -> None:
        waits: list[asyncio.Future[Any]] = [self.cancel, until] if until else [self.cancel]
        await asyncio.wait(waits, timeout=max(seconds, 0), return_when=asyncio.FIRST_COMPLETED)

    async def perform(self, work: Work[OutcomeT], placement: Placement) -> OutcomeT:
        task = asyncio.ensure_future(perform(self._services, work))
        if placement.cancellable:
            either: list[asyncio.Future[Any]] = [task, self.cancel]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            task.cancel()
        await asyncio.wait([task])
        if task.cancelled():
            raise Lost("cancelled", unstarted=True)
        return task.result()


class _Transport:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.running: dict[str, tuple[_Runtime, asyncio.Task[TurnReport]]] = {}

    async def start(self, agent: str, session: str, start: Start) -> Run:
        if agent not in self._services.kits:
            raise NoWorker(
                f"There is no agent {agent!r}. The agents here are: {', '.join(self._services.kits)}."
            )
        if await self.is_open(session):
            raise AlreadyOpen
        task = names.task_id(start.request_id or uuid4().hex, session)
        return await self._open(Address(session=session, turn=names.first_turn(task), agent=agent), start)

    async def answer(self, agent: str, session: str, answer: Answer) -> Run:
        if session in self.running:
            raise stale(answer)
        return await self._open(
            Address(session=session, turn=names.next_turn(answer.to), agent=agent), answer
        )

    async def cancel(self, session: str, *, force: bool) -> bool:
        if session in self.running:
            runtime, task = self.running[session]
            if not runtime.cancelled:
                runtime.cancel.set_result(None)
            await asyncio.wait([task])
            return True
        head = await self._services.journal.transact(session, lambda log: log.head, "read")
        if head.state == "waiting":
            await (await self.answer(head.agent, session, Answer(to=head.turn, kind="cancel"))).ended()
        return head.state == "waiting"

    async def is_open(self, session: str) -> bool:
        state = await self._services.journal.transact(session, lambda log: log.head.state, "read")
        return session in self.running or state == "waiting"

    async def check_served(self, agent: str) -> None:
        """This process is the worker."""

    async def _open(self, at: Address, cause: Start | Answer) -> Run:
        runtime, began = _Runtime(self._services), time.time()
        opened = await perform(self._services, Open(at=at, cause=cause, started=began))
        if opened.refusal:
            raise Refused(*opened.refusal)

        async def turn() -> TurnReport:
            try:
                if opened.halt:
                    return report_of(at, opened.halt, NOTHING)
                message = cause.message if isinstance(cause, Start) else ""
                return opened.closed or await run_turn(runtime, at, opened, began, message)
            finally:
                del self.running[at.session]

        task = asyncio.create_task(turn())
        self.running[at.session] = runtime, task
        return Run(at.turn, partial(asyncio.shield, task))


@asynccontextmanager
async def local(*agents: Agent[Any], budget: Budget | None = None) -> AsyncIterator[Client]:
    """A client whose Turns run right here, on a throwaway journal. Its waits do not expire."""
    with TemporaryDirectory(prefix="jingwei-") as folder:
        journal = await Journal.open(f"sqlite:///{Path(folder, 'journal.db')}")
        try:
            async with open_services(journal, agents, budget=budget) as services:
                transport = _Transport(services)
                client = Client(transport, journal)
                client.output_types = {agent.name: agent.output_type for agent in agents}
                try:
                    yield client
                finally:
                    for session in list(transport.running):
                        await transport.cancel(session, force=False)
        finally:
            await journal.close()
