"""The one way to a model: counted, scheduled, bounded and checked."""

import asyncio
import inspect
import re
from collections.abc import AsyncGenerator, Coroutine
from typing import TYPE_CHECKING, Protocol, Self

from jingwei.core.data import JsonObject
from jingwei.core.generation import Delta, ModelError, Request, Response, TokenCount
from jingwei.core.tokens import Estimator
from jingwei.models import checks
from jingwei.models.adapter import Adapter
from jingwei.models.call import Call, allowed_seconds
from jingwei.models.fragments import Buffer
from jingwei.models.model import Model
from jingwei.models.provider import OnDelta, Provider
from jingwei.models.recording import Recording
from jingwei.models.records import Recorder
from jingwei.models.scheduler import Scheduler, Snapshot
from jingwei.models.wire import Encoder

if TYPE_CHECKING:
    from jingwei.models.bridge.provider import Bridge

_SECRET = re.compile(
    r"(key|secret|password|authorization|headers|(access|auth|api)[-_]?token)$", re.IGNORECASE
)


class Witness(Protocol):
    """Whoever keeps the record of one call."""

    async def sending(self) -> None:
        """The call holds a slot and is about to be sent.

        Whatever this raises reaches the caller unchanged. Nothing is then sent, and `ended` is not called.
        """

    async def ended(self, response: Response | None, error: ModelError | None) -> None:
        """Called exactly once in every other case, after the slot is released.

        That includes a failure before `sending`, and a cancellation, which is raised again afterwards.
        With an `error`, `response` holds the fragments. The gateway does not shield this from cancellation.
        """


class Gateway:
    """Calls one model, from one event loop. Close it when done, or use `async with`."""

    def __init__(self, model: Model, *, recorder: Recorder | None = None) -> None:
        self.model = model
        self._recorder = recorder
        self._estimator = Estimator()
        self._scheduler = Scheduler(model.concurrency, model.queue)
        # Exactly one of these two, or else the host's own provider, makes the calls.
        self._adapter = Adapter(model, model.address) if model.address and not model.extra else None
        self._bridge = _open_bridge(model) if model.extra else None
        self._counting_encoder = Encoder(model)
        self._options: JsonObject = {}
        self._options_basis: tuple[Encoder, int] | None = None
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
        if self._bridge:
            await self._bridge.aclose()

    @property
    def options(self) -> JsonObject:
        """The settings that shape each call, for the record. It holds no secrets."""
        basis = self._encoder, self._default_cap()
        if basis != self._options_basis:
            self._options_basis, self._options = basis, _options(self.model, *basis)
        return self._options

    @property
    def _encoder(self) -> Encoder:
        """Every request is checked and counted in its Chat Completions form, whichever API it goes to."""
        return self._adapter.encoder if self._adapter else self._counting_encoder

    @property
    def is_full(self) -> bool:
        return self._scheduler.is_full

    def snapshot(self) -> Snapshot:
        return self._scheduler.snapshot()

    async def window(self) -> int:
        """The declared window, or the served one if the server says that it is smaller."""
        if self._adapter is None:
            return self.model.context_window
        served = await self._adapter.served.window()
        if served:  # the server is up, so ask now, and the first call's record holds what it is sent
            await self._adapter.learn_sampling()
        return self._smaller_window(served)

    async def output_reserve(self) -> int:
        """How much of the window to keep free for the response. Send it as the request's `max_tokens`."""
        return self.model.output_reserve(await self.window())

    async def count(self, request: Request) -> TokenCount:
        """The input tokens of a whole request: messages, schemas and template."""
        counter = self.model.counter
        if counter is None:
            prompt = self._encoder.prompt(request)
            in_images = sum(image.tokens for image in prompt.images)
            return TokenCount(tokens=self._estimator.tokens(prompt.bound) + in_images)
        try:
            async with asyncio.timeout(self.model.timeout):
                if callable(counter):
                    count = counter(request)
                    count = await count if inspect.isawaitable(count) else count
                    return count if isinstance(count, TokenCount) else TokenCount(tokens=count)
                assert self._adapter
                prompt = self._encoder.prompt(request)
                in_text = await self._adapter.served.count(
                    self._encoder.body(prompt, self._cap(request), False)
                )
                in_images = sum(image.tokens for image in prompt.images)
                return TokenCount(tokens=in_text + in_images, verified=not in_images)
        except TimeoutError:
            raise ModelError("timeout", "Counting tokens took longer than the model's timeout.") from None

    async def call(
        self,
        request: Request,
        witness: Witness,
        *,
        timeout: float | None = None,
        on_delta: OnDelta | None = None,
        wait: bool = False,
        stream: bool | None = None,
    ) -> Response:
        """Make one attempt. The response is complete, but has not been held to its constraint.

        The deadline starts now. With `wait`, a full queue is no error. Unless `stream` says otherwise,
        the call is streamed if the model can stream it.
        """
        call = Call(self.model, self._attempt, timeout)
        if stream is None:
            stream = self._can_stream(request)
        try:
            self._prepare(request, stream)  # refuse now, not after queueing
            if not wait:
                self._scheduler.check_room()
            await self._scheduler.acquire(call.deadline)
        except (Exception, asyncio.CancelledError) as error:
            failure = call.failure(error)
            failure.unsent = True
            await witness.ended(failure.response, failure)
            raise
        try:
            await witness.sending()
        except BaseException:
            self._scheduler.release()
            raise
        try:
            try:
                response = await call.send(request, on_delta, stream=stream)
            finally:
                self._scheduler.release()
        except (Exception, asyncio.CancelledError) as error:
            failure = call.failure(error)
            await witness.ended(failure.response, failure)
            raise
        await witness.ended(response, None)
        return response

    async def generate(self, request: Request, *, timeout: float | None = None) -> Response:
        """One attempt, whose response is complete, satisfies its constraint and has been recorded."""
        return await self._checked_call(request, timeout, None)

    async def stream(
        self, request: Request, *, timeout: float | None = None
    ) -> AsyncGenerator[Delta | Response, None]:
        """Deltas, then what `generate` would give. Closing or dropping the iterator cancels the call."""
        buffer = Buffer()
        task = asyncio.create_task(self._checked_call(request, timeout, buffer.put), name="stream")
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
        return request.max_tokens or self._default_cap()

    def _default_cap(self) -> int:
        """What `output_reserve` gives, as far as that is known without asking the server."""
        served = self._adapter.served.last_window if self._adapter else None
        return self.model.output_reserve(self._smaller_window(served))

    def _smaller_window(self, served: int | None) -> int:
        return min(self.model.context_window, served or self.model.context_window)

    def _can_stream(self, request: Request) -> bool:
        model, kind = self.model, request.constraint.kind
        if request.logprobs and model.logprobs and kind == "native_tools" and model.server == "llamacpp":
            return False  # llama.cpp refuses the three together
        return model.streams and getattr(model, kind, True) is True

    def _input_is_estimated(self, response: Response) -> bool:
        """Ollama, with or without its preset, may have had thinking taken out of its count."""
        return bool(response.usage.reasoning_tokens) and self.model.server in ("ollama", None)

    def _prepare(self, request: Request, stream: bool) -> None:
        checks.check_request(self.model, request, stream)
        self._encoder.check_size(self._encoder.prompt(request))

    async def _attempt(self, request: Request, on_delta: OnDelta | None) -> Response:
        prompt, cap = self._encoder.prompt(request), self._cap(request)
        response = None
        try:
            if self._adapter:
                response = await self._adapter.exchange(request, cap, on_delta)
            else:
                provider = self._bridge or self.model.provider
                assert provider is not None
                messages = tuple(message.for_model(self.model.name) for message in request.messages)
                capped = request.model_copy(update={"max_tokens": cap, "messages": messages})
                response = await _provide(provider, capped, on_delta)
            if response.usage.input_tokens and not prompt.images and not self._input_is_estimated(response):
                self._estimator.learn(prompt.weight, response.usage.input_tokens)
            checks.check_complete(response, cap)
        except ModelError as error:
            error.response = error.response or response
            if error.kind == "context_overflow" and self._adapter:
                self._adapter.served.forget_window()  # the server may have been restarted with another
            raise
        return response

    async def _checked_call(
        self, request: Request, timeout: float | None, on_delta: OnDelta | None
    ) -> Response:
        stream, seconds = on_delta is not None, allowed_seconds(self.model, timeout)
        options = self.options | {self._encoder.cap_field: self._cap(request)}
        options |= {"stream": stream, "timeout": seconds}
        witness = Recording(request, options, seconds, self._recorder, self._start_writing)
        return await self.call(request, witness, timeout=timeout, on_delta=on_delta, stream=stream)

    def _start_writing(self, writing: Coroutine[None, None, None], is_result: bool) -> asyncio.Task[None]:
        """A call whose result is still being written counts as in flight, and `aclose` waits for it."""

        async def counted() -> None:
            self._scheduler.recording += is_result
            try:
                await writing
            finally:
                self._scheduler.recording -= is_result

        task = asyncio.create_task(counted())
        self._keep(task)
        return task

    def _keep(self, task: asyncio.Task[object]) -> None:
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # its owner may be gone


def _open_bridge(model: Model) -> "Bridge":
    """pydantic-ai is optional and slow to import, so only a model that needs it loads it."""
    from jingwei.models.bridge.provider import Bridge

    return Bridge(model)


def _options(model: Model, encoder: Encoder, cap: int) -> JsonObject:
    options = {key: "[hidden]" if _SECRET.search(key) else value for key, value in encoder.settings.items()}
    options |= {encoder.cap_field: cap, "stream": model.streams}
    options |= {"timeout": model.timeout, "schema_format": model.schema_format}
    options["parallel_tool_calls"] = model.parallel_tool_calls
    if encoder.dialect:
        options["dialect"] = sorted(encoder.dialect)
    if model.extra:
        options["extra"] = model.extra
    if model.address:
        return options | {"base_url": model.address.base}
    return options | {"provider": type(model.provider or model.pydantic_ai_model).__qualname__}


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
