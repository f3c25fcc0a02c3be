import asyncio
import itertools
import sqlite3
import threading
import time

import pytest

from jingwei.host.results import encode_result
from jingwei.host.tools import tool
from tests.host.samples import CONTEXT


async def result_of(function, **options):
    return encode_result(await tool(function, name="probe", **options).start({}, CONTEXT))


def yields():
    yield from (1, 2)


async def yields_async():
    for number in yields():
        yield number


async def returns_a_generator():
    return yields()


async def returns_an_async_generator():
    return yields_async()


@pytest.mark.parametrize("function", [yields, yields_async, returns_a_generator, returns_an_async_generator])
async def test_what_a_tool_yields_is_its_result(function):
    assert (await result_of(function)).text == "[1,2]"


async def test_a_lazy_result_is_read_in_the_thread_that_made_it():
    def rows():  # SQLite refuses a cursor in any other thread.
        return {"rows": sqlite3.connect(":memory:").execute("select 1")}

    assert (await result_of(rows)).text == '{"rows":[[1]]}'


async def test_an_error_inside_a_generator_is_the_tools_own():
    def fails():
        yield 1
        raise ValueError("The shelf is empty.")

    with pytest.raises(ValueError, match="shelf"):
        await tool(fails).start({}, CONTEXT)


def endless():
    yield from itertools.count()


async def endless_async():
    while True:
        yield 1


@pytest.mark.parametrize("function", [endless, endless_async])
async def test_an_endless_generator_is_an_unusable_result_and_not_a_tool_that_raised(function):
    outcome = await tool(function, max_output=100).start({}, CONTEXT)
    with pytest.raises(ValueError, match="max_output=100"):
        encode_result(outcome)


async def test_a_slow_endless_read_does_not_keep_its_thread_past_the_timeout():
    def trickle():
        while True:
            time.sleep(0.01)
            yield 1

    with pytest.raises(TimeoutError):
        await tool(trickle, effect="read_only", timeout=0.05).start({}, CONTEXT)


async def test_a_write_that_yields_is_not_stopped_halfway_by_its_timeout():
    release = threading.Event()

    def transfer():
        yield "debited"
        release.wait(30)
        yield "credited"

    body = tool(transfer, timeout=0.01).start({}, CONTEXT)
    await asyncio.wait([body], timeout=0.05)
    release.set()
    assert (await body).text == '["debited","credited"]'
