"""Run a tool's body to its very end: a result that is lazy, such as a generator, is still the tool's work."""

import asyncio
import inspect
from collections.abc import AsyncIterable, Callable
from typing import Any

from jingwei.host.calling import call
from jingwei.host.results import EncodedResult, ResultEncoder, UnusableResult


async def run_body(
    body: Callable[[], Any], *, threaded: bool, limit: int, seconds: float | None
) -> EncodedResult | UnusableResult:
    """Call `body`, and encode its result in the same thread or task. Pass the outcome to `encode_result`.

    A result that cannot be used is returned and not raised, because the tool itself did not fail.
    A thread cannot be cancelled, so after `seconds` no more is taken from a generator.
    """
    encoder = ResultEncoder(limit, seconds)

    def run() -> Any:
        value = body()
        if inspect.isawaitable(value) or _is_async_stream(value):
            return _finish_async(value, encoder)
        return _encoded(value, encoder)

    outcome: EncodedResult | UnusableResult = await call(run, threaded=threaded)
    return outcome


async def _finish_async(value: Any, encoder: ResultEncoder) -> EncodedResult | UnusableResult:
    if inspect.isawaitable(value):
        value = await value
    if not _is_async_stream(value):
        return _encoded(value, encoder)
    items = []
    try:
        async for item in value:
            items.append(encoder.member(item))
            await asyncio.sleep(0)  # so that a generator that never waits can still be cancelled
        return encoder.finished(items)
    except UnusableResult as error:
        return error
    finally:
        if inspect.isasyncgen(value):
            await value.aclose()


def _is_async_stream(value: Any) -> bool:
    # Some, such as a Django query, can be read both ways. The plain way suits the thread that made them.
    return isinstance(value, AsyncIterable) and not hasattr(value, "__iter__")


def _encoded(value: Any, encoder: ResultEncoder) -> EncodedResult | UnusableResult:
    try:
        return encoder.encode(value)
    except UnusableResult as error:
        return error
