"""Work that runs inside a workflow task, where Temporal neither queues inference nor ends it at shutdown."""

import asyncio
import time
from typing import Any

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from jingwei.activities.dispatch import perform
from jingwei.activities.services import Services
from jingwei.core.lifecycle import first_inference
from jingwei.core.work import Infer, Inferred, Open, Opened, Outcome, Work
from jingwei.workflows.wire import DECLINED

GRACE_SECONDS = 2


class LocalWork:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._running: set[asyncio.Task[Any]] = set()
        self._closing = False

    async def perform(self, work: Work[Any]) -> Outcome:
        if isinstance(work, Infer):
            return await self._infer(work)
        return await (self._open(work) if isinstance(work, Open) else perform(self._services, work))

    def wind_down(self) -> None:
        """Begin no more inference, and soon hand what is still running to another worker."""
        self._closing = True
        asyncio.get_running_loop().call_later(GRACE_SECONDS, self._interrupt)

    async def _infer(self, work: Infer) -> Inferred:
        if not self._has_room(work.at.agent):
            quiet = ApplicationErrorCategory.BENIGN
            raise ApplicationError("This worker cannot take it now.", type=DECLINED, category=quiet)
        task = asyncio.current_task()
        assert task is not None
        self._running.add(task)
        try:
            return await perform(self._services, work)
        finally:
            self._running.discard(task)

    async def _open(self, work: Open) -> Opened:
        """Open a Turn, and save it an activity by making its first inference too, where that can be."""
        began = time.monotonic()
        opened = await perform(self._services, work)
        first = first_inference(work, opened, time.monotonic() - began)
        if first is None or not self._has_room(work.at.agent):
            return opened
        return opened.model_copy(update={"first": await self._infer(first)})

    def _interrupt(self) -> None:
        for task in self._running:
            task.cancel()

    def _has_room(self, agent: str) -> bool:
        kit = self._services.kits.get(agent)
        return not (self._closing or (kit and kit.gateway.is_full))
