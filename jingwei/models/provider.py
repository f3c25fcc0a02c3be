"""The two things that a host can replace: what generates, and what counts."""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeAlias

from jingwei.core.generation import Delta, Request, Response, TokenCount

OnDelta: TypeAlias = Callable[[Delta], None]

Counter: TypeAlias = Callable[[Request], int | TokenCount | Awaitable[int | TokenCount]]
"""Counts a whole request. A plain number is an estimate."""


class Provider(Protocol):
    """A source of generations. The gateway adds scheduling, deadlines, limits and validation."""

    async def generate(self, request: Request, on_delta: OnDelta | None) -> Response:
        """Make one attempt, within `request.max_tokens`, which is always set.

        `on_delta` is None unless the call is streamed. Raise `ModelError` to say how a call failed.
        """
