"""The Chat Completions adapter: one request over HTTP, one response."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

import httpx
from httpx_sse import EventSource

from jingwei.core.generation import ModelError, Request, Response
from jingwei.models.address import Address
from jingwei.models.assembly import Assembly
from jingwei.models.http import Body, Http
from jingwei.models.model import Model
from jingwei.models.provider import OnDelta
from jingwei.models.served import Served
from jingwei.models.wire import Encoder, Prompt

_EVENT_STREAM = "text/event-stream"


class Adapter:
    def __init__(self, model: Model, address: Address, encoder: Encoder) -> None:
        self.http = Http(model, address)
        self.served = Served(model, self.http)
        self._encoder = encoder
        self._url = f"{address.base}/chat/completions"
        self._is_ollama = model.server == "ollama"

    async def exchange(
        self, request: Request, prompt: Prompt, body: bytes, on_delta: OnDelta | None
    ) -> Response:
        assembly = Assembly(on_delta, prompt.logprobs)
        if on_delta is None:
            assembly.add(await self.http.json(self._url, body), "message")
        else:
            async with self.http.open(self._url, body) as reply:
                await self._read_stream(reply, assembly)
        response = assembly.response()
        if self._is_ollama or assembly.fingerprint == "fp_ollama":
            await self.served.refuse_cut_prompt(request, prompt, response)
        if response.text and (text := self._encoder.unwrap(request, response.text)) is not response.text:
            return response.model_copy(update={"text": text})
        return response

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
