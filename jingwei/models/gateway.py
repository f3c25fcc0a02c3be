"""The one way to a model: counted, scheduled, bounded and checked."""

import asyncio
import inspect
import re
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Self

from jingwei.core.data import JsonObject
from jingwei.core.generation import Delta, ModelError, Request, Response, TokenCount
from jingwei.core.tokens import Estimator
from jingwei.models import checks
from jingwei.models.adapter import Adapter
from jingwei.models.call import Call
from jingwei.models.fragments import Buffer
from jingwei.models.model import Model
from jingwei.models.provider import OnDelta, Provider
from jingwei.models.records import Record, Recorder, RecordError, RequestRecord, ResultRecord
from jingwei.models.scheduler import Scheduler, Snapshot
from jingwei.models.wire import Encoder

_SECRET = re.compile(r"(key|secret|password|authorization|(access|auth|api)[-_]?token)$", re.IGNORECASE)
_CLEANUP_SECONDS = 5
"""A call that has run out of time still gets this long to record that."""


class Gateway:
    """Calls one model, from one event loop. Close it when done, or use `async with`."""

    def __init__(self, model: Model, *, recorder: Recorder | None = None) -> None:
        self.model = model
        self._recorder = recorder
        self._encoder = Encoder(model)
        self._estimator = Estimator()
        self._scheduler = Scheduler(model.concurrency, model.queue)
        self._adapter = Adapter(model, model.address, self._encoder) if model.address else None
        self._background: set[asyncio.Task[object]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Cancel open streams, let their records be written, and close the connections."""
        for task in self._background:
            if task.get_name() == "stream":
                task.cancel()
        while self._background:
            await asyncio.wait(self._background)
        if self._adapter:
            await self._adapter.http.aclose()

    @cached_property
    def options(self) -> JsonObject:
        """The settings that shape each call, for the record. It holds no secrets."""
        model = self.model
        options = {k: "[hidden]" if _SECRET.search(k) else v for k, v in self._encoder.settings.items()}
        options |= {model.max_tokens_field: model.max_output_tokens, "stream": model.streams}
        options |= {"timeout": model.timeout, "schema_format": model.schema_format}
        options["parallel_tool_calls"] = model.parallel_tool_calls
        if model.address:
            return options | {"base_url": model.address.base}
        return options | {"provider": type(model.provider).__qualname__}

    @property
    def is_full(self) -> bool:
        return self._scheduler.is_full

    def snapshot(self) -> Snapshot:
        return self._scheduler.snapshot()

    async def window(self) -> int:
        """The declared window, or the served one if the server says that it is smaller."""
        served = await self._adapter.served.window() if self._adapter else None
        return min(self.model.context_window, served or self.model.context_window)

    async def count(self, request: Request) -> TokenCount:
        """The input tokens of a whole request: messages, schemas and template."""
        counter = self.model.counter
        if counter is None:
            return TokenCount(tokens=self._estimator.tokens(self._encoder.prompt(request).bound))
        try:
            async with asyncio.timeout(self.model.timeout):
                if callable(counter):
                    count = counter(request)
                    count = await count if inspect.isawaitable(count) else count
                    return count if isinstance(count, TokenCount) else TokenCount(tokens=count)
                assert self._adapter
                body = self._encoder.body(self._encoder.prompt(request), self._cap(request), stream=False)
                return TokenCount(tokens=await self._adapter.served.count(body), verified=True)
        except TimeoutError:
            raise ModelError("timeout", "Counting tokens took longer than the model's timeout.") from None

    @asynccontextmanager
    async def admit(self, timeout: float | None = None, wait: bool = True) -> AsyncIterator[Call]:
        """Hold a slot. The deadline starts now. With `wait`, a full queue is no error."""
        if not wait:
            self._scheduler.check_room()
        call = Call(self.model, self._attempt, timeout)
        await self._scheduler.acquire(call.deadline)
        try:
            yield call
        finally:
            self._scheduler.release()

    async def generate(self, request: Request, *, timeout: float | None = None) -> Response:
        """One attempt, whose response is complete, satisfies its constraint and has been recorded."""
        return await self._run(request, timeout, None)

    async def stream(
        self, request: Request, *, timeout: float | None = None
    ) -> AsyncGenerator[Delta | Response, None]:
        """Deltas, then what `generate` would give. Closing or dropping the iterator cancels the call."""
        buffer = Buffer()
        task = asyncio.create_task(self._run(request, timeout, buffer.put), name="stream")
        self._keep(task)
        task.add_done_callback(lambda _: buffer.changed.set())
        try:
            ended = False
            while not ended:
                await buffer.changed.wait()
                ended = task.done()
                for delta in buffer.take():
                    yield delta
            if task.cancelled():
                raise ModelError("cancelled", "The gateway was closed during the stream.")
            yield task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])

    def _cap(self, request: Request) -> int:
        return request.max_tokens or self.model.max_output_tokens

    async def _attempt(self, request: Request, on_delta: OnDelta | None) -> Response:
        checks.check_request(self.model, request, stream=on_delta is not None)
        prompt, cap = self._encoder.prompt(request), self._cap(request)
        body = self._encoder.body(prompt, cap, stream=on_delta is not None)
        response = None
        try:
            if self._adapter:
                response = await self._adapter.exchange(request, prompt, body, on_delta)
            else:
                assert self.model.provider is not None
                capped = request.model_copy(update={"max_tokens": cap})
                response = await _provide(self.model.provider, capped, on_delta)
            if response.usage.input_tokens:
                self._estimator.learn(prompt.weight, response.usage.input_tokens)
            checks.check_complete(response, cap)
        except ModelError as error:
            error.response = error.response or response
            if error.kind == "context_overflow" and self._adapter:
                self._adapter.served.forget_window()  # the server may have been restarted with another
            raise
        return response

    async def _run(self, request: Request, timeout: float | None, on_delta: OnDelta | None) -> Response:
        stream, cap = on_delta is not None, self._cap(request)
        checks.check_request(self.model, request, stream)
        self._encoder.body(self._encoder.prompt(request), cap, stream)  # refuse now, not after queueing
        self._scheduler.check_room()
        call, call_id = Call(self.model, self._attempt, timeout), uuid.uuid4().hex
        options = self.options | {self.model.max_tokens_field: cap, "stream": stream, "timeout": call.seconds}
        unwritten: list[Record] = [
            RequestRecord(version=1, call_id=call_id, request=request, options=options)
        ]
        try:
            await self._scheduler.acquire(call.deadline)
            try:
                await self._record(call, [unwritten.pop()])
                response = await call.send(request, on_delta, stream=stream)
            finally:
                self._scheduler.release()
            checks.check_output(request, response)
        except (ModelError, asyncio.CancelledError) as error:
            cancelled = ModelError("cancelled", "The call was cancelled.", response=call.partial)
            first = error if isinstance(error, ModelError) else cancelled
            result = ResultRecord(
                version=1, call_id=call_id, response=first.response, failure=first.kind, message=str(first)
            )
            try:
                await self._record(call, [*unwritten, result], first)
            except RecordError:
                if first is not cancelled:
                    raise
            raise
        await self._record(call, [ResultRecord(version=1, call_id=call_id, response=response)])
        return response

    async def _record(self, call: Call, records: list[Record], first: ModelError | None = None) -> None:
        """Write records. The writing outlives a caller who is cancelled meanwhile."""
        if (recorder := self._recorder) is None:
            return
        is_result = isinstance(records[-1], ResultRecord)
        grace = asyncio.get_running_loop().time() + _CLEANUP_SECONDS if is_result else 0

        async def write() -> None:
            self._scheduler.recording += is_result
            try:
                async with asyncio.timeout_at(max(call.deadline, grace)):
                    for record in records:
                        await recorder(record)
            except Exception as error:
                also = f" The call had failed too: {first}" if first else ""
                raise RecordError(f"The recorder failed with {type(error).__name__}.{also}", first) from error
            finally:
                self._scheduler.recording -= is_result

        task = asyncio.create_task(write())
        self._keep(task)
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            await asyncio.wait([task])  # so that the result cannot be written before its request
            raise

    def _keep(self, task: asyncio.Task[object]) -> None:
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # its owner may be gone


async def _provide(provider: Provider, request: Request, on_delta: OnDelta | None) -> Response:
    try:
        response = await provider.generate(request, on_delta)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError("server", f"The provider raised {type(error).__name__}. Fix it.") from error
    if not isinstance(response, Response):
        raise ModelError("protocol", f"The provider returned {type(response).__name__}, not a Response.")
    checks.check_size(response)
    return response
