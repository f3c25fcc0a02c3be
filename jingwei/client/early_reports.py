"""Reports that come straight from a worker in this process.

A completed Turn's report is final once the journal has it on disk. Its run closes in Temporal two round
trips later. The caller does not wait for those; whatever next asks Temporal about the Session does.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from jingwei.core.errors import Unavailable
from jingwei.core.report import TurnReport

AskTemporal = Callable[[], Awaitable[TurnReport | None]]

_HEAD_START_SECONDS = 0.02
"""Then Temporal is asked as well, because another process may have taken the Turn."""
_SECONDS_TO_CLOSE = 2
_MOST_CLOSING = 1024


class EarlyReports:
    """Threads may share it."""

    def __init__(self) -> None:
        self._expected: WeakValueDictionary[tuple[str, str], Future[TurnReport]] = WeakValueDictionary()
        self._closing: dict[str, tuple[float, AskTemporal]] = {}

    def expect(self, session: str, turn: str, ask_temporal: AskTemporal) -> AskTemporal:
        """Return a way to wait for the Turn's report, from whichever side gives it first."""
        early: Future[TurnReport] = Future()
        early.set_running_or_notify_cancel()  # so that one waiter's leaving does not cancel it for all
        self._expected[session, turn] = early

        async def ended() -> TurnReport | None:
            from_worker = asyncio.wrap_future(early)
            await asyncio.wait([from_worker], timeout=_HEAD_START_SECONDS)
            if not from_worker.done():
                from_temporal = asyncio.ensure_future(ask_temporal())
                either: list[asyncio.Future[Any]] = [from_worker, from_temporal]
                try:
                    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    from_temporal.cancel()
                if from_temporal.done():
                    return from_temporal.result()
            if len(self._closing) > _MOST_CLOSING:
                self._closing = dict(list(self._closing.items())[_MOST_CLOSING // 2 :])
            self._closing[session] = time.monotonic() + _SECONDS_TO_CLOSE, ask_temporal
            return from_worker.result()

        return ended

    def announce(self, report: TurnReport) -> None:
        if report.status == "completed" and (
            early := self._expected.pop((report.session_id, report.turn_id), None)
        ):
            early.set_result(report)

    async def let_close(self, session: str) -> None:
        """Wait for a run whose report was given early."""
        deadline, ask_temporal = self._closing.pop(session, (0, None))
        if ask_temporal and deadline > time.monotonic():
            with suppress(TimeoutError, Unavailable):
                await asyncio.wait_for(ask_temporal(), deadline - time.monotonic())
