"""Passing a streamed answer and its reasoning to watchers, through the journal and never through history."""

import asyncio
from contextlib import suppress
from functools import partial
from itertools import groupby

from jingwei.activities.services import Services
from jingwei.core import keys
from jingwei.core.data import well_formed
from jingwei.core.errors import JournalError
from jingwei.core.generation import Delta
from jingwei.core.protocol import AnswerText, Prompt
from jingwei.core.records import Streamed
from jingwei.core.report import Halt
from jingwei.core.work import Infer
from jingwei.journal.log import SessionLog

_BATCH_SECONDS = 0.05


class Relay:
    def __init__(self, services: Services, work: Infer, prompt: Prompt | None) -> None:
        self.has_shown_text = False
        self._services, self._work = services, work
        self._answer = AnswerText(prompt) if prompt else None
        self._unsent: list[Delta] = []
        self._numbered = 0
        self._sender: asyncio.Task[None] | None = None
        self._stopping = asyncio.Event()

    def put(self, delta: Delta) -> None:
        if delta.kind != "reasoning":
            text = self._answer.feed(delta) if self._answer else delta.text if delta.kind == "text" else ""
            delta = Delta(kind="text", text=text)
            self.has_shown_text |= bool(text)
        if delta.text:
            self._unsent.append(delta)
            if self._sender is None or self._sender.done():
                self._sender = asyncio.create_task(self._send())

    async def stop(self) -> dict[str, Streamed]:
        """Wait for a write that is under way and return what is left, so no delta follows the response."""
        self._stopping.set()
        if self._sender:
            await asyncio.wait([self._sender])
        return self._take()

    def write(self, batch: dict[str, Streamed], log: SessionLog) -> None:
        at = self._work.at
        for key, streamed in batch.items() if log.holds(at.turn) else ():
            log.put(key, at.turn, streamed, scope=at.scope)

    async def _send(self) -> None:
        while self._unsent and not self._stopping.is_set():
            with suppress(JournalError, Halt):  # The response's own record will report it.
                await self._services.transact(self._work, partial(self.write, self._take()))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), _BATCH_SECONDS)

    def _take(self) -> dict[str, Streamed]:
        batch, unsent, self._unsent = {}, self._unsent, []
        for kind, deltas in groupby(unsent, lambda delta: delta.kind):
            self._numbered += 1
            text = well_formed("".join(delta.text for delta in deltas))
            key = keys.delta(self._work.key, self._work.attempt, self._numbered)
            batch[key] = Streamed(text=text, reasoning=kind == "reasoning")
        return batch
