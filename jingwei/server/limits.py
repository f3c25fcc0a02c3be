"""How much one process of the server takes from its callers."""

import math
import time
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from pydantic import PositiveFloat, PositiveInt
from starlette.requests import Request

from jingwei.core.data import MIB, Frozen
from jingwei.server.people import Person
from jingwei.server.problems import Problem


class Limits(Frozen):
    body_bytes: PositiveInt = 16 * MIB
    reads_a_minute: PositiveInt = 6000
    """GET requests from one person."""
    writes_a_minute: PositiveInt = 600
    """Every other request from one person."""
    streams: PositiveInt = 1024
    streams_a_person: PositiveInt = 256
    stream_seconds: PositiveFloat = 600
    """A stream that can be taken up again ends after this long, so that its reader is authenticated anew."""


class Limiter:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._minute_ends = 0.0
        self._requests: Counter[Hashable] = Counter()
        self._streams: Counter[Hashable] = Counter()

    def count_request(self, person: Person, *, writes: bool) -> None:
        now = time.monotonic()
        if now >= self._minute_ends:
            self._minute_ends = now + 60
            self._requests.clear()
        key = (_identity(person), writes)
        allowed = self.limits.writes_a_minute if writes else self.limits.reads_a_minute
        self._requests[key] += 1
        if self._requests[key] > allowed:
            seconds = math.ceil(self._minute_ends - now)
            raise Problem(
                "rate_limited",
                f"That is over the limit of {allowed} requests a minute. Try again in {seconds} s.",
                headers={"retry-after": str(seconds)},
            )

    @contextmanager
    def open_stream(self, person: Person) -> Iterator[None]:
        key = _identity(person)
        if self._streams[key] >= self.limits.streams_a_person:
            raise Problem(
                "too_many_streams",
                f"You have {self.limits.streams_a_person} streams open, which is the limit. Close one.",
            )
        if self._streams.total() >= self.limits.streams:
            raise Problem(
                "too_many_streams",
                f"The server has {self.limits.streams} streams open, which is its limit. Try again later.",
            )
        self._streams[key] += 1
        try:
            yield
        finally:
            self._streams[key] -= 1
            if not self._streams[key]:
                del self._streams[key]

    async def read_body(self, request: Request) -> bytes:
        limit = self.limits.body_bytes
        too_large = Problem("too_large", f"The request is over the limit of {limit} bytes. Send less.")
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise too_large
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
        return bytes(body)


def _identity(person: Person) -> Hashable:
    """Two tenants may each have a person of one name."""
    return person.name, frozenset(person.labels.items())
