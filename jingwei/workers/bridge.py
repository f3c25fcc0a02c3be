"""Our activities, as Temporal sees them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from temporalio import activity
from temporalio.common import RawValue

from jingwei.activities.dispatch import HANDLERS
from jingwei.core.errors import Refused
from jingwei.core.work import Outcome, Work
from jingwei.workflows.wire import pack, unpack, unreadable

_HEARTBEAT_SECONDS = 1

Activity = Callable[[RawValue], Awaitable[RawValue]]
Perform = Callable[[Work[Any]], Awaitable[Outcome]]


def activities(regular: Perform, local: Perform | None = None) -> list[Activity]:
    return [_activity(kind, regular, local or regular) for kind in HANDLERS]


def _activity(kind: type[Work[Any]], regular: Perform, local: Perform) -> Activity:
    @activity.defn(name=kind.name)
    async def run(raw: RawValue) -> RawValue:
        try:
            work = unpack(kind, raw)
        except Refused as refusal:
            return pack(Outcome(halt=unreadable(refusal)))
        if activity.info().is_local:
            return pack(await local(work))
        with _Heart():
            return pack(await regular(work))

    return run


class _Heart:
    """Beats from the first second on, so that short work sends nothing."""

    def __enter__(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_HEARTBEAT_SECONDS, self._beat)

    def _beat(self) -> None:
        activity.heartbeat()
        self.__enter__()

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
