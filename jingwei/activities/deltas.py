"""Passing a streamed answer to watchers through the journal. Deltas never enter workflow history."""

import asyncio
from contextlib import suppress
from functools import partial

from jingwei.activities.services import Services
from jingwei.core.data import well_formed
from jingwei.core.errors import JournalError
from jingwei.core.generation import Delta
from jingwei.core.protocol import AnswerText, Prompt
from jingwei.core.work import Infer
from jingwei.journal.log import SessionLog

_BATCH_SECONDS = 0.05


class Relay:
    def __init__(self, services: Services, work: Infer, prompt: Prompt | None) -> None:
        self._services, self._work = services, work
        self._answer = AnswerText(prompt) if prompt else None
        self._unsent: list[str] = []
        self._batches = 0
        self._sender: asyncio.Task[None] | None = None

    def put(self, delta: Delta) -> None:
        text = self._answer.feed(delta) if self._answer else delta.text if delta.kind == "text" else ""
        if text:
            self._unsent.append(text)
            if self._sender is None or self._sender.done():
                self._sender = asyncio.create_task(self._send())

    async def stop(self) -> None:
        """Wait for a write that is under way, so that no delta comes after the response."""
        unsent, self._unsent = self._unsent, []
        if self._sender:
            await asyncio.wait([self._sender])
        self._unsent = unsent

    def write_rest(self, log: SessionLog) -> bool:
        """Return whether watchers were shown anything."""
        if self._unsent:
            self._write(self._batches + 1, "".join(self._unsent), log)
        return bool(self._unsent or self._batches)

    async def _send(self) -> None:
        while self._unsent:
            text, self._unsent = "".join(self._unsent), []
            self._batches += 1
            with suppress(JournalError):  # The response's own record will report it.
                await self._services.transact(self._work.at, partial(self._write, self._batches, text))
            if self._unsent or self._batches > 1:
                await asyncio.sleep(_BATCH_SECONDS)

    def _write(self, batch: int, text: str, log: SessionLog) -> None:
        work = self._work
        if log.holds(work.at.turn):
            key = f"{work.key}/delta/{work.attempt}/{batch}"
            log.put(key, "delta", work.at.turn, {"text": well_formed(text)}, scope=work.at.scope)
