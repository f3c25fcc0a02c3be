"""Inference inside a workflow task, where Temporal neither queues it nor ends it at shutdown."""

import asyncio
from typing import Any

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from jingwei.activities.dispatch import perform
from jingwei.activities.services import Services
from jingwei.core.errors import Unavailable
from jingwei.core.work import Infer, Outcome, Work
from jingwei.workflows.wire import DECLINED

GRACE_SECONDS = 2


class LocalWork:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._inferring: set[asyncio.Task[Any]] = set()

    async def perform(self, work: Work[Outcome]) -> Outcome:
        if not isinstance(work, Infer):
            return await perform(self._services, work)
        if not self._has_room(work):
            quiet = ApplicationErrorCategory.BENIGN
            raise ApplicationError("This worker cannot take it now.", type=DECLINED, category=quiet)
        inferring = asyncio.ensure_future(perform(self._services, work))
        self._inferring.add(inferring)
        inferring.add_done_callback(self._inferring.discard)
        while not inferring.done():
            try:
                await asyncio.wait([inferring])
            except asyncio.CancelledError:
                if not await self._is_still_wanted(work):
                    inferring.cancel()
        return inferring.result()

    def wind_down(self) -> None:
        """Begin no more inference, and soon hand what is still running to another worker."""
        self._services.is_draining = True
        asyncio.get_running_loop().call_later(GRACE_SECONDS, self._interrupt)

    def _interrupt(self) -> None:
        for task in self._inferring:
            task.cancel()

    async def _is_still_wanted(self, work: Infer) -> bool:
        """The SDK also cancels it when a workflow task times out. The next task waits for its response."""
        services = self._services
        if services.is_draining or any(member.plan.custom for member in services.agents.values()):
            return False  # A custom agent may have given up on it, and nothing outside the run can tell.
        try:
            return await services.orchestrator.check_run(work, 0) is None
        except Unavailable:
            return True

    def _has_room(self, work: Infer) -> bool:
        compiled = self._services.agents.get(work.at.agent)
        return not (self._services.is_draining or (compiled and compiled.gateway(work.fallback).is_full))
