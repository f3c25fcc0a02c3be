"""Run agents in this process, with no server. The loop, the ledger and the journal are the real ones."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jingwei.activities.dispatch import perform
from jingwei.activities.services import Services, open_services
from jingwei.client.client import Client
from jingwei.client.transport import AlreadyOpen, Run
from jingwei.core import names
from jingwei.core.answers import Answer, Start
from jingwei.core.budget import Budget
from jingwei.core.errors import JingweiError, NoWorker, Refused
from jingwei.core.lifecycle import run_turn
from jingwei.core.reminders import remind
from jingwei.core.report import Pending, TurnReport, report_of, stopped
from jingwei.core.runtime import AgentFunction, Lost, Placement
from jingwei.core.turn_states import stale
from jingwei.core.work import Address, ChargedWork, Open, Opened, OutcomeT, Work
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

    def function_of(self, agent: str) -> AgentFunction | None:
        return self._services.agents[agent].agent.function

    async def wait(self, seconds: float, until: asyncio.Future[Any] | None = None) -> None:
        waits: list[asyncio.Future[Any]] = [self.cancel, until] if until else [self.cancel]
        await asyncio.wait(waits, timeout=max(seconds, 0), return_when=asyncio.FIRST_COMPLETED)

    async def perform(self, work: Work[OutcomeT], placement: Placement) -> OutcomeT:
        task = asyncio.ensure_future(perform(self._services, work))
        ends_it: list[asyncio.Future[Any]] = [task, self.cancel] if placement.cancellable else [task]
        with suppress(
            asyncio.CancelledError
        ):  # As on Temporal, work that is given up on is still waited for.
            await asyncio.wait(ends_it, return_when=asyncio.FIRST_COMPLETED)
        task.cancel()
        await asyncio.wait([task])
        if task.cancelled():
            raise Lost("cancelled", unstarted=True)
        return task.result()


class _InProcess:
    """Stands where Temporal would, for both the client and the activities."""

    def __init__(self, journal: Journal) -> None:
        self.client = Client(self, journal)
        self.services: Services
        self._running: dict[str, tuple[_Runtime, asyncio.Task[TurnReport]]] = {}
        self._answered: dict[str, asyncio.Future[None]] = {}
        self._beside_waits: set[asyncio.Task[None]] = set()

    async def start(self, agent: str, session: str, start: Start, seen: int) -> Run:
        if agent not in self.services.agents:
            raise NoWorker(
                f"There is no agent {agent!r}. The agents here are: {', '.join(self.services.agents)}."
            )
        if await self.is_open(session):
            raise AlreadyOpen
        task = names.task_id(start.request_id or names.new_id(), session)
        return await self._open(Address(session=session, turn=names.first_turn(task), agent=agent), start)

    async def answer(self, agent: str, session: str, answer: Answer) -> Run:
        if session in self._running:
            raise stale(answer)
        return await self._open(
            Address(session=session, turn=names.next_turn(answer.to), agent=agent), answer
        )

    async def revive(self, agent: str, session: str, answer: Answer, seen: int) -> Run:
        return await self.answer(agent, session, answer)

    async def cancel(self, session: str, *, force: bool, before: Callable[[str], Awaitable[object]]) -> bool:
        was_running = session in self._running
        await self._stop(session)
        head = await self.client.journal.transact(session, lambda log: log.head, "read")
        if head.state == "waiting":
            await self._end_wait(head.agent, session, Answer(to=head.turn, kind="cancel"))
        return was_running or head.state == "waiting"

    async def is_open(self, session: str) -> bool:
        return session in self._running or session in self._answered

    async def until_closed(self, session: str) -> None:
        while await self.is_open(session):
            await asyncio.wait(
                [self._running[session][1] if session in self._running else self._answered[session]]
            )

    async def last_run(self, session: str) -> None:
        """Nothing but the journal remembers a Turn."""

    async def erase(self, session: str) -> None:
        """Nothing but the journal remembers a Turn."""

    async def check_run(self, work: ChargedWork[Any], within: float) -> None:
        """Nothing but the client can end a Turn, and it does so through the journal."""

    async def end_review(self, session: str, turn: str) -> None:
        with suppress(JingweiError):
            await self.client.answer(session, "continue", to=turn)

    def announce(self, report: TurnReport) -> None:
        """The caller is about to get it from the Turn itself."""

    async def close(self) -> None:
        for session in list(self._running):
            await self._stop(session)
        for task in self._beside_waits:
            task.cancel()

    async def _stop(self, session: str) -> None:
        if session in self._running:
            runtime, task = self._running[session]
            if not runtime.cancelled:
                runtime.cancel.set_result(None)
            await asyncio.wait([task])

    async def _open(self, at: Address, cause: Start | Answer) -> Run:
        runtime, opening = _Runtime(self.services), asyncio.Future[Opened]()
        task = asyncio.create_task(self._turn(runtime, at, cause, opening))
        self._running[at.session] = runtime, task
        opened = await asyncio.shield(opening)
        if isinstance(cause, Answer) and (refusal := opened.refusal or opened.opened_otherwise):
            raise Refused(*refusal)
        return Run(at.turn, partial(asyncio.shield, task))

    async def _turn(
        self, runtime: _Runtime, at: Address, cause: Start | Answer, opening: asyncio.Future[Opened]
    ) -> TurnReport:
        began = time.time()
        try:
            opened = await perform(self.services, Open(at=at, cause=cause, started=began, now=began))
            opening.set_result(opened)
            if ending := stopped("invalid_input", opened.refusal[1]) if opened.refusal else opened.halt:
                return report_of(at.session, at.turn, at.agent, ending)
            if answered := self._answered.pop(at.session, None):
                answered.set_result(None)
            message = cause.message if isinstance(cause, Start) else ""
            report = opened.closed or await run_turn(runtime, at, opened, began, message)
        finally:
            del self._running[at.session]
        if report.pending:
            self._park(at, report.pending, opened)
        return report

    def _park(self, at: Address, pending: Pending, opened: Opened) -> None:
        runtime, answered = _Runtime(self.services), asyncio.Future[None]()
        self._answered[at.session] = answered

        async def expire(expires_at: float) -> None:
            await runtime.wait(expires_at - time.time(), until=answered)
            await self._end_wait(at.agent, at.session, Answer(to=at.turn, kind="expire"))

        if pending.expires_at:
            self._run_beside(expire(pending.expires_at))
        if opened.reminders:
            self._run_beside(remind(runtime, at, pending, opened.reminders, time.time(), answered))

    def _run_beside(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._beside_waits.add(task)
        task.add_done_callback(self._beside_waits.discard)

    async def _end_wait(self, agent: str, session: str, answer: Answer) -> None:
        with suppress(Refused):  # An answer got there first.
            await (await self.answer(agent, session, answer)).ended()


@asynccontextmanager
async def local(
    *agents: Agent[Any], budget: Budget | None = None, store: str | None = None
) -> AsyncIterator[Client]:
    """A client whose Turns run right here. Its journal is thrown away, unless `store` names one."""
    with TemporaryDirectory(prefix="jingwei-") as folder:
        in_process = _InProcess(await Journal.open(store or f"sqlite:///{Path(folder, 'journal.db')}"))
        async with (
            in_process.client as client,
            open_services(client.journal, agents, in_process, budget=budget) as in_process.services,
        ):
            client.output_types = {agent.name: agent.output_type for agent in agents}
            try:
                yield client
            finally:
                await in_process.close()
