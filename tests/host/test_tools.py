import asyncio
import contextvars
import math
import subprocess
import sys
import threading

import pytest

from jingwei.core.errors import ConfigError
from jingwei.host.tools import Tool, ToolContext, tool

CONTEXT = ToolContext("key", 1, "session", "task", "turn", "agent", "tool", {})


def plain(run, **options):
    return Tool(**{"name": "probe", "parameters": {"type": "object"}, "run": run, **options})


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("name", name) for name in ("", "two words", "x" * 65, "end\n")),
        *(("timeout", seconds) for seconds in (0, math.inf, math.nan, "5", True)),
        *(("retries", count) for count in (-1, 17, 1.5)),
        *(("repeat_limit", count) for count in (1, 1025)),
        ("pool", "a/b"),
        ("effect", "readonly"),
        ("max_output", 0),
        ("approval", "yes"),
        ("guards", ["deny"]),
        ("reconcile", True),
        ("run", "refund"),
        ("parameters", {"type": "string"}),
        ("parameters", {"properties": {"a": {"type": "whole"}}}),
        ("parameters", {"properties": {"a": {"$ref": "https://schemas.invalid/a.json"}}}),
    ],
)
def test_a_wrong_option_is_refused_by_name(option, value):
    with pytest.raises(ConfigError, match=f"^Tool '.*': {option}"):
        plain(**{"run": lambda: None, option: value})


def test_limits_include_their_ends_and_one_group_needs_no_list():
    made = plain(lambda: None, retries=16, repeat_limit=1024, timeout=0.001, groups="billing")
    assert made.groups == ("billing",)
    assert plain(lambda: None, retries=0, repeat_limit=2).retries == 0


def test_a_name_in_place_of_the_function_is_explained():
    with pytest.raises(ConfigError, match=r"name=\.\.\."):
        tool("refund")


async def test_stuck_bodies_starve_nobody_and_their_late_results_arrive():
    release = threading.Event()
    stuck = plain(lambda: release.wait(30) and "late")
    futures = [stuck.start({}, CONTEXT) for _ in range(64)]
    assert (await plain(lambda: "prompt").start({}, CONTEXT)).text == "prompt"
    assert not stuck.interruptible
    assert not any(future.cancel() or future.done() for future in futures)
    release.set()
    assert [result.text for result in await asyncio.gather(*futures)] == ["late"] * 64


async def test_a_cancelled_async_body_is_done_only_after_its_clean_up():
    events = []

    async def body():
        try:
            await asyncio.sleep(30)
        finally:
            await asyncio.sleep(0.01)
            events.append("cleaned")

    future = plain(body).start({}, CONTEXT)
    await asyncio.sleep(0)
    future.cancel()
    await asyncio.wait([future])
    assert future.cancelled()
    assert events == ["cleaned"]


async def test_a_sync_body_sees_context_variables_and_cannot_change_the_recorded_arguments():
    variable = contextvars.ContextVar("variable")
    variable.set("inherited")
    arguments = {"items": [1]}
    result = await plain(lambda items: (items.pop(), variable.get())).start(arguments, CONTEXT)
    assert result.text == '[1,"inherited"]'
    assert arguments == {"items": [1]}


@pytest.mark.parametrize(
    "kind",
    [SystemExit, KeyboardInterrupt, StopIteration, asyncio.CancelledError, TimeoutError],
)
@pytest.mark.parametrize("sync", [True, False])
async def test_whatever_a_body_raises_arrives_as_an_ordinary_exception(kind, sync):
    def body():
        raise kind()

    async def async_body():
        body()

    future = plain(body if sync else async_body).start({}, CONTEXT)
    await asyncio.wait([future], timeout=5)
    error = future.exception()
    assert isinstance(error, Exception)
    assert isinstance(error, kind) or isinstance(error.__cause__, kind)


def test_a_stuck_body_does_not_keep_the_process_alive():
    program = """
import asyncio, threading
from jingwei.host.tools import Tool
async def main():
    future = Tool("stuck", parameters={}, run=lambda: threading.Event().wait()).start({}, None)
    await asyncio.wait([future], timeout=0.05)
    print(future.done())
asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "False\n", "")
