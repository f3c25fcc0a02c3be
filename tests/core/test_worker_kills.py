"""Telling someone, and summarising, when the worker's process is really killed."""

import asyncio
import signal
import sys
from contextlib import suppress
from subprocess import PIPE

import pytest

from jingwei.testing import ask, raw
from tests.core.test_context import alert, is_for_a_summary, summarising, text_of
from tests.promises.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
async def start_worker(temporal, store, name, tmp_path):
    workers = []

    async def start(model):
        arguments = (temporal.address, store, model.url, name, tmp_path / "told")
        command = (sys.executable, "-m", "tests.core.dying_worker", *arguments)
        workers.append(await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE))
        while (line := await workers[-1].stdout.readline()) != b"ready\n":
            assert line, "the worker did not start"
        return workers[-1]

    yield start
    for worker in workers:
        with suppress(ProcessLookupError):
            worker.kill()
        await worker.communicate()


async def test_a_hook_that_dies_with_its_worker_is_run_again_with_the_same_key(
    client, script, name, start_worker, tmp_path
):
    model = script(ask("Which one?"), "Done.")
    worker = await start_worker(model)
    turn = await client.run(name, "Go")
    assert await worker.wait() == -signal.SIGKILL

    await start_worker(model)
    await until(lambda: len((tmp_path / "told").read_text().split()) == 2)
    assert (await client.reply(turn, "That one")).text == "Done."
    assert (tmp_path / "told").read_text().split() == [f"{turn.turn_id}/0"] * 2


async def test_a_summary_is_not_made_again_after_its_worker_is_killed(client, script, name, start_worker):
    loop = asyncio.get_running_loop()

    def kill_after_the_summary(request):
        if len(model.requests) > 1 and is_for_a_summary(model.requests[-2]):
            loop.call_soon_threadsafe(worker.kill)
            asyncio.run_coroutine_threadsafe(start_worker(model), loop).result()
        return summarising(raw("A summary."))

    model = script(kill_after_the_summary)
    worker = await start_worker(model)
    while not (turn := await client.run(name, alert(len(model.requests)), session=name)).notices:
        assert turn.status == "completed"

    assert (turn.status, turn.usage.model_requests, worker.returncode) == ("completed", 3, -signal.SIGKILL)
    assert sum(map(is_for_a_summary, model.requests)) == 1 and "A summary." in text_of(model.requests[-1])
