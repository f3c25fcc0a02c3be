"""Connections to one model server.

httpx's pool looks at every connection for every request. Here each connection is a transport of its own,
called directly, which also leaves out cookies and redirects.
"""

import codecs
import ssl
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, cached_property

import httpx

from jingwei.core import strict_json
from jingwei.core.data import Json
from jingwei.core.generation import ModelError
from jingwei.models.address import Address
from jingwei.models.checks import RESPONSE_LIMIT, too_large
from jingwei.models.credentials import api_key, basic_login, secrets
from jingwei.models.model import Model
from jingwei.models.refusals import is_complaint, refusal, unreachable

# llama.cpp and uvicorn close a connection that has been idle for five seconds.
_LIMITS = httpx.Limits(max_connections=1, keepalive_expiry=4)
_EXTENSIONS = {"timeout": {"connect": 10.0}}


@cache
def _tls(needed: bool) -> ssl.SSLContext:
    """Loading the trusted certificates is slow, so plain HTTP gets a context that trusts nobody."""
    return httpx.create_ssl_context() if needed else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _about_to_close(headers: httpx.Headers) -> bool:
    """llama.cpp hangs up after every stream without saying so, and a quick next call would be lost."""
    return headers.get("server") == "llama.cpp" and "event-stream" in headers.get("content-type", "")


class Body(httpx.AsyncByteStream):
    """A reply's bytes, held to the size limit and to UTF-8, which httpx would patch up in silence."""

    def __init__(self, response: httpx.Response) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._stream = response.stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, decoder = 0, codecs.getincrementaldecoder("utf-8")()
        async for chunk in self._stream:
            size += len(chunk)
            if size > RESPONSE_LIMIT:
                raise too_large()
            try:
                decoder.decode(chunk)
            except UnicodeDecodeError:
                raise ModelError("protocol", "The reply is not UTF-8 text. Check base_url.") from None
            yield chunk


class Http:
    def __init__(self, model: Model, address: Address) -> None:
        self.address = address
        self._model = model
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._targets: dict[tuple[str, str], tuple[httpx.URL, list[tuple[bytes, bytes]]]] = {}
        self._closed = False

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            await self._idle.pop().aclose()

    @asynccontextmanager
    async def open(self, url: str, body: bytes | None = None) -> AsyncIterator[httpx.Response]:
        """POST `body`, or GET. Leaving before the reply's end closes the connection."""
        request = self._request(url, body)
        transport = self._idle.pop() if self._idle else self._connect()
        reusable = False
        try:
            response = await transport.handle_async_request(request)
            try:
                if response.status_code != 200:
                    raise await self._refusal(response)
                yield response
            finally:
                await response.aclose()
            reusable = not (self._closed or _about_to_close(response.headers))
        except (httpx.TransportError, OSError) as error:
            unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            raise unreachable(self._model, self.address.base, error, unsent) from None
        finally:
            if reusable:
                self._idle.append(transport)
            else:
                await transport.aclose()

    async def json(self, url: str, body: bytes | None = None) -> Json:
        async with self.open(url, body) as response:
            text = await self.read(response)
        return self.parse(text)

    async def read(self, response: httpx.Response) -> str:
        return b"".join([chunk async for chunk in Body(response)]).decode(errors="replace")

    def parse(self, text: str) -> Json:
        """The JSON of a reply or an event, unless it is an error under status 200."""
        try:
            reply = strict_json.loads(text)
        except ValueError as error:
            message = f"The reply from {self.address.base} cannot be used: {error}. Check base_url."
            raise ModelError("protocol", message) from None
        if is_complaint(reply):
            raise self.refusal(200, reply)
        return reply

    def refusal(self, status: int, reply: Json, retry_after: str = "") -> ModelError:
        return refusal(status, reply, self.address.base, secrets(self._model), retry_after)

    async def _refusal(self, response: httpx.Response) -> ModelError:
        reply: Json = ""
        try:
            reply = await self.read(response)
            reply = strict_json.loads(reply)
        except (ValueError, ModelError):
            pass  # the status still says something
        return self.refusal(response.status_code, reply, response.headers.get("retry-after", ""))

    def _request(self, url: str, body: bytes | None) -> httpx.Request:
        key = api_key(self._model)
        if (url, key) not in self._targets:
            self._targets[url, key] = self._target(url, key)
        target, headers = self._targets[url, key]
        if body is not None:
            headers = [*headers, (b"Content-Length", b"%d" % len(body))]
        method, stream = "GET" if body is None else "POST", httpx.ByteStream(body or b"")
        return httpx.Request(method, target, headers=headers, stream=stream, extensions=_EXTENSIONS)

    def _target(self, url: str, key: str) -> tuple[httpx.URL, list[tuple[bytes, bytes]]]:
        try:
            target = httpx.URL(f"{url}?{self.address.query}" if self.address.query else url)
        except (httpx.InvalidURL, ValueError):
            raise ModelError("invalid_request", f"{self.address.base!r} is not a valid base_url.") from None
        headers = httpx.Headers({"Host": target.netloc.decode(), "User-Agent": "jingwei"})
        headers.update({"Accept-Encoding": "identity", "Content-Type": "application/json"})
        if key:
            headers["Authorization"] = f"Bearer {key}"
        elif self.address.login:
            headers["Authorization"] = f"Basic {basic_login(self.address.login)}"
        headers.update(self._model.headers)
        return target, headers.raw

    @cached_property
    def _proxy(self) -> str | None:
        if self.address.is_local or urllib.request.proxy_bypass(self.address.host):
            return None
        proxies = urllib.request.getproxies()
        proxy = proxies.get(self.address.base.partition(":")[0]) or proxies.get("all")
        return f"http://{proxy}" if proxy and "://" not in proxy else proxy

    def _connect(self) -> httpx.AsyncHTTPTransport:
        tls = _tls(self.address.base.startswith("https:"))
        try:
            return httpx.AsyncHTTPTransport(verify=tls, limits=_LIMITS, proxy=self._proxy)
        except (ImportError, ValueError, httpx.InvalidURL):
            message = "The proxy set in the environment cannot be used. SOCKS needs the socksio package."
            raise ModelError("invalid_request", message) from None
