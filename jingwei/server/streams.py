"""Server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from sse_starlette import EventSourceResponse, ServerSentEvent

from jingwei.core.errors import JingweiError
from jingwei.server.problems import describe

_STALLED_READER_SECONDS = 30


@dataclass(frozen=True)
class Stream:
    """What an endpoint returns in order to stream."""

    events: AsyncIterator[bytes]
    resumable: bool = True
    """Whether its reader can take it up again, so that it may be ended at any point."""

    def response(self, lifetime: float) -> EventSourceResponse:
        events = self._until(time.monotonic() + lifetime if self.resumable else None)
        return EventSourceResponse(events, sep="\n", send_timeout=_STALLED_READER_SECONDS)

    async def _until(self, deadline: float | None) -> AsyncIterator[bytes]:
        while True:
            # When a reader leaves, the response cancels every await of this task, clean-up included.
            # In a task of its own, a read of the journal is cancelled once, and returns its connection.
            reading = asyncio.ensure_future(anext(self.events, None))
            try:
                await asyncio.wait([reading], timeout=deadline and deadline - time.monotonic())
                event = reading.result() if reading.done() else None
            except JingweiError as error:
                yield message(describe(error).model_dump_json(), name="error")
                return
            finally:
                reading.cancel()
            if event is None:
                return
            yield event


def message(data: str, *, name: str | None = None, cursor: int | None = None) -> bytes:
    return ServerSentEvent(data, event=name, id=None if cursor is None else str(cursor), sep="\n").encode()
