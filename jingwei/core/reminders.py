"""Telling someone that a Task waits: at once, and then at each interval until it is answered."""

import asyncio
import math
from contextlib import suppress
from typing import Any

from jingwei.core.plans import Reminders
from jingwei.core.report import Pending
from jingwei.core.runtime import Lost, Placement, Runtime
from jingwei.core.work import Address, Tell

_TRIES = 12
"""With pauses that double from a second, a hook that keeps failing is tried for about half an hour."""


async def remind(
    runtime: Runtime,
    at: Address,
    pending: Pending,
    reminders: Reminders,
    since: float,
    answered: asyncio.Future[Any],
) -> None:
    """Run beside a wait that began at `since`. Whatever the hook does, the wait is not touched."""
    number = failures = 0
    while not (answered.done() or runtime.cancelled):
        due = math.inf
        if reminders.every:  # Reminders that fell due while no worker ran are not made up for.
            number = max(number, int((runtime.now() - since) // reminders.every))
            due = since + (number + 1) * reminders.every

        is_told = False
        with suppress(Lost):
            work = Tell(at=at, pending=pending, reminder=number)
            told = await runtime.perform(work, Placement("tell someone of the wait", local=False))
            is_told = told.halt is None

        failures = 0 if is_told else failures + 1
        if 0 < failures < _TRIES and runtime.now() + 2 ** (failures - 1) < due:
            await runtime.wait(2 ** (failures - 1), until=answered)
        elif reminders.every:
            await runtime.wait(due - runtime.now(), until=answered)
            number, failures = number + 1, 0
        else:
            return
