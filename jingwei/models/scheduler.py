"""A fixed number of running calls for one model, and a first-in, first-out queue for the rest."""

import asyncio

from jingwei.core.data import Frozen
from jingwei.core.generation import ModelError


class Snapshot(Frozen):
    """Counts only: it holds no prompts."""

    running: int
    queued: int
    in_flight: int
    """Running, queued, or finished and still being recorded."""
    concurrency: int
    queue: int
    max_in_flight: int


class Scheduler:
    def __init__(self, concurrency: int, queue: int) -> None:
        self.recording = 0
        self._concurrency, self._queue = concurrency, queue
        self._max_in_flight = max(64, concurrency + queue)
        self._slots = asyncio.Semaphore(concurrency)
        self._running = self._queued = 0

    @property
    def is_full(self) -> bool:
        busy = self._running + self._queued
        return busy >= self._concurrency + self._queue or busy + self.recording >= self._max_in_flight

    def check_room(self) -> None:
        if self.is_full:
            message = "The model's queue is full. Try again later, or raise its concurrency or queue."
            raise ModelError("overloaded", message, transient=True)

    async def acquire(self, deadline: float) -> None:
        self._queued += 1
        try:
            if self._slots.locked():
                async with asyncio.timeout_at(deadline):
                    await self._slots.acquire()
            else:
                await self._slots.acquire()
        except TimeoutError:
            message = "The deadline passed in the model's queue. Raise its concurrency or its timeout."
            raise ModelError("queue_timeout", message) from None
        finally:
            self._queued -= 1
        self._running += 1

    def release(self) -> None:
        self._running -= 1
        self._slots.release()

    def snapshot(self) -> Snapshot:
        return Snapshot(
            running=self._running,
            queued=self._queued,
            in_flight=self._running + self._queued + self.recording,
            concurrency=self._concurrency,
            queue=self._queue,
            max_in_flight=self._max_in_flight,
        )
