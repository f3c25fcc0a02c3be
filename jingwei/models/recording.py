"""The witness of a call made with `generate` or `stream`: it checks the output and writes the records."""

import asyncio
import uuid
from collections.abc import Callable, Coroutine
from typing import TypeAlias

from jingwei.core.data import JsonObject
from jingwei.core.generation import ModelError, Request, Response
from jingwei.models.checks import check_output
from jingwei.models.records import Record, Recorder, RecordError, RequestRecord, ResultRecord

StartWriting: TypeAlias = Callable[[Coroutine[None, None, None], bool], asyncio.Task[None]]

_CLEANUP_SECONDS = 5
"""A call that has run out of time still gets this long to record that."""
_NEVER_ACCEPTED = ("invalid_request", "unsupported", "overloaded")


class Recording:
    def __init__(
        self,
        request: Request,
        options: JsonObject,
        seconds: float,
        recorder: Recorder | None,
        start: StartWriting,
    ) -> None:
        self._request, self._recorder, self._start = request, recorder, start
        self._deadline = asyncio.get_running_loop().time() + seconds
        self._call_id = uuid.uuid4().hex
        self._unwritten: list[Record] = [
            RequestRecord(version=1, call_id=self._call_id, request=request, options=options)
        ]

    async def sending(self) -> None:
        try:
            await self._write([self._unwritten.pop()])
        except asyncio.CancelledError:  # the request is on record, so it needs a result
            await self.ended(None, ModelError("cancelled", "The call was cancelled.", response=Response()))
            raise

    async def ended(self, response: Response | None, error: ModelError | None) -> None:
        if error:
            if not (self._unwritten and error.kind in _NEVER_ACCEPTED):
                await self._write_failure(error)
            return
        assert response is not None
        try:
            check_output(self._request, response)
        except ModelError as rejection:
            await self._write_failure(rejection)
            raise
        await self._write([ResultRecord(version=1, call_id=self._call_id, response=response)])

    async def _write_failure(self, error: ModelError) -> None:
        result = ResultRecord(
            version=1, call_id=self._call_id, response=error.response, failure=error.kind, message=str(error)
        )
        try:
            await self._write([*self._unwritten, result], error)
        except RecordError:
            if error.kind != "cancelled":
                raise

    async def _write(self, records: list[Record], first: ModelError | None = None) -> None:
        """The writing outlives a caller who is cancelled meanwhile."""
        if (recorder := self._recorder) is None:
            return
        is_result = isinstance(records[-1], ResultRecord)
        grace = asyncio.get_running_loop().time() + _CLEANUP_SECONDS if is_result else 0

        async def write() -> None:
            try:
                async with asyncio.timeout_at(max(self._deadline, grace)):
                    for record in records:
                        await recorder(record)
            except Exception as error:
                also = f" The call had failed too: {first}" if first else ""
                raise RecordError(f"The recorder failed with {type(error).__name__}.{also}", first) from error

        task = self._start(write(), is_result)
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            await asyncio.wait([task])  # so that the result cannot be written before its request
            raise
