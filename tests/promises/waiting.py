"""Waiting for a condition, and letting slow cases wait at the same time."""

import asyncio
import threading
from inspect import isawaitable

PATIENCE = 90
"""Seconds after which something counts as hung."""


async def until(condition):
    """Wait for a function, plain or async, to give something true."""
    async with asyncio.timeout(PATIENCE):
        while True:
            found = condition()
            if found := await found if isawaitable(found) else found:
                return found
            await asyncio.sleep(0.02)


async def side_by_side(cases):
    """Run named coroutines at once, each to its end, and raise every failure under its name."""
    failures = []
    endings = await asyncio.gather(*cases.values(), return_exceptions=True)
    for name, ending in zip(cases, endings, strict=True):
        if isinstance(ending, BaseException):
            ending.add_note(f"in the case {name!r}")
            failures.append(ending)
    if failures:
        raise BaseExceptionGroup(f"{len(failures)} of {len(cases)} cases failed", failures)


class Gate:
    """Holds a sync tool, a server or a step of a script until the test opens it."""

    def __init__(self):
        self._entered, self._opened = threading.Event(), threading.Event()

    def hold(self, value=None):
        self._entered.set()
        self._opened.wait(2 * PATIENCE)
        return value

    def before(self, reply):
        """A step of a script: the model thinks until the gate opens, and then gives `reply`."""
        return lambda request: self.hold(reply)

    async def reached(self):
        await until(self._entered.is_set)

    def open(self):
        self._opened.set()
