"""Our activities, as Temporal sees them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from jingwei.activities.dispatch import HANDLERS, perform
from jingwei.activities.services import Services
from jingwei.core.errors import Refused
from jingwei.core.work import Infer, Outcome, Work
from jingwei.workflows.wire import DECLINED, pack, unpack, unreadable

_HEARTBEAT_SECONDS = 1
GRACE_SECONDS = 2

Activity = Callable[[RawValue], Awaitable[RawValue]]


def activities(services: Services, gate: AbstractAsyncContextManager[Any] | None = None) -> list[Activity]:
    """`gate` is held while each one runs."""
    return [_activity(services, kind, gate or nullcontext()) for kind in HANDLERS]


def _activity(services: Services, kind: type[Work[Any]], gate: AbstractAsyncContextManager[Any]) -> Activity:
    @activity.defn(name=kind.name)
    async def run(raw: RawValue) -> RawValue:
        try:
            work = unpack(kind, raw)
        except Refused as refusal:
            return pack(Outcome(halt=unreadable(refusal)))
        heart = None if activity.info().is_local else _Heart()
        usher = None
        if kind is Infer and heart is None:
            if activity.is_worker_shutdown() or _model_is_full(services, work.at.agent):
                quiet = ApplicationErrorCategory.BENIGN
                raise ApplicationError("This worker cannot take it now.", type=DECLINED, category=quiet)
            usher = asyncio.create_task(_interrupt_on_shutdown(asyncio.current_task()))
        try:
            async with gate:
                return pack(await perform(services, work))
        finally:
            if heart:
                heart.stop()
            if usher:
                usher.cancel()

    return run


def _model_is_full(services: Services, agent: str) -> bool:
    load = services.kits[agent].gateway.snapshot() if agent in services.kits else None
    return load is not None and load.running + load.queued >= load.concurrency + load.queue


async def _interrupt_on_shutdown(task: asyncio.Task[Any] | None) -> None:
    """A worker that shuts down cancels its regular activities, but waits for local ones without limit."""
    await activity.wait_for_worker_shutdown()
    await asyncio.sleep(GRACE_SECONDS)
    if task:
        task.cancel()


class _Heart:
    """Beats from the first second on, so that short work sends nothing."""

    def __init__(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_HEARTBEAT_SECONDS, self._beat)

    def _beat(self) -> None:
        activity.heartbeat()
        self._timer = asyncio.get_running_loop().call_later(_HEARTBEAT_SECONDS, self._beat)

    def stop(self) -> None:
        self._timer.cancel()
