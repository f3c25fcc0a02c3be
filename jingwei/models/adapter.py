"""The Chat Completions adapter: one request over HTTP, one response."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

import httpx
from httpx_sse import EventSource

from jingwei.core.generation import ModelError, Request, Response
from jingwei.models import ollama
from jingwei.models.address import Address
from jingwei.models.assembly import Assembly
from jingwei.models.dialect import known_dialect, quirks_in
from jingwei.models.http import Body, Http
from jingwei.models.model import Model
from jingwei.models.provider import OnDelta
from jingwei.models.refusals import ServerRefusal
from jingwei.models.served import Served
from jingwei.models.wire import Encoder, Prompt, unwrap

_EVENT_STREAM = "text/event-stream"


class Adapter:
    def __init__(self, model: Model, address: Address) -> None:
        self.http = Http(model, address)
        self.served = Served(model, self.http)
        self.encoder = Encoder(model, known_dialect(model))
        """Replaced whenever more is learned of what the server wants."""
        self._model = model
        self._url = f"{address.base}/chat/completions"
        self._sampling_known = model.server != "ollama"

    async def learn_sampling(self) -> None:
        """Ollama's Chat Completions overrides a model's own sampling unless it is sent with each call."""
        if not self._sampling_known:
            with suppress(ModelError):  # the call that follows reports what is wrong
                sampling = await ollama.own_sampling(self.served, self._model.name)
                self.encoder = Encoder(self._model, self.encoder.dialect, sampling)
                self._sampling_known = True

    async def exchange(self, request: Request, cap: int, on_delta: OnDelta | None) -> Response:
        await self.learn_sampling()
        encoder = self.encoder
        while True:
            prompt = encoder.prompt(request)
            body = encoder.body(prompt, cap, stream=on_delta is not None)
            try:
                return await self._send(request, prompt, body, on_delta)
            except ServerRefusal as refusal:
                # Each turn of the loop adds a quirk, and there are only a few.
                dialect = encoder.dialect | quirks_in(refusal.complaint)
                if dialect == encoder.dialect:
                    raise
                encoder = Encoder(self._model, dialect | self.encoder.dialect, self.encoder.sampling)
                if encoder.body(encoder.prompt(request), cap, stream=on_delta is not None) == body:
                    raise
                self.encoder = encoder

    async def _send(
        self, request: Request, prompt: Prompt, body: bytes, on_delta: OnDelta | None
    ) -> Response:
        assembly = Assembly(on_delta, request.constraint.kind == "json_schema", prompt.logprobs)
        try:
            if on_delta is None:
                assembly.add(await self.http.json(self._url, body), "message")
            else:
                async with self.http.open(self._url, body) as reply:
                    await self._read_stream(reply, assembly)
        except ModelError as error:
            # llama.cpp says this of any output that it cannot parse. With a schema, the grammar is at fault.
            if request.constraint.kind == "native_tools" and "Failed to parse input at" in str(error):
                raise ModelError(
                    "unparsed_call", "llama.cpp could not parse the model's tool call."
                ) from None
            raise
        response = assembly.response()
        if self._model.server == "ollama" or assembly.fingerprint == "fp_ollama":
            await self.served.refuse_cut_prompt(request, prompt, response)
            response = ollama.with_thinking_as_output(request, response)
        return unwrap(self._model, request, response)

    async def _read_stream(self, reply: httpx.Response, assembly: Assembly) -> None:
        if _EVENT_STREAM not in reply.headers.get("content-type", "").lower():
            self.http.parse(await self.http.read(reply))
            message = "The server answered a request for a stream with plain JSON. Set stream=False."
            raise ModelError("protocol", message)
        source = EventSource(httpx.Response(200, headers={"content-type": _EVENT_STREAM}, stream=Body(reply)))
        async with aclosing(source.aiter_sse()) as events:
            async for event in events:
                data = event.data.strip()
                if data == "[DONE]":
                    return await _drain(events)
                if event.event == "error":
                    raise self.http.refusal(200, self.http.parse(data) if data.startswith("{") else data)
                if data and event.event != "ping":
                    assembly.add(self.http.parse(data), "delta")
        if assembly.finish is None:
            message = (
                f"The stream from {self.http.address.base} stopped with no ending. Read the server's log."
            )
            raise ModelError("transport", message, transient=True)


async def _drain(events: AsyncIterator[object]) -> None:
    """A connection can be used again once its reply has ended, but that is not worth a long wait."""
    with suppress(TimeoutError, httpx.TransportError, ModelError):
        async with asyncio.timeout(0.05):
            async for _ in events:
                pass
