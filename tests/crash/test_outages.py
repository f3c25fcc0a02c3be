"""Temporal or the journal fails under a running Task."""

import asyncio
import os
import resource
import signal
import subprocess
from contextlib import suppress

import pytest

from jingwei.workers.devserver import dev_server
from tests.crash.rig import open_rig, until
from tests.crash.worker import Fault
from tests.support.postgres import Postgres


async def test_killing_temporal_inside_a_write_and_under_a_parked_task_repeats_nothing(tmp_path):
    first = dev_server(tmp_path / "temporal")
    server = await first.__aenter__()
    async with open_rig(server.address, tmp_path) as rig:
        try:
            worker = await rig.worker(Fault("after effect 2", hold=True))
            parked = await (await rig.start("parked")).result()
            turn = await rig.answer(await (await rig.start()).result())
            handle = await rig.client.answer(turn, "approve")
            await rig.fault_of(worker)
            os.kill(server.pid, signal.SIGKILL)
        finally:
            await first.__aexit__(None, None, None)
        rig.release()  # The tool returns while there is no server to tell.
        async with dev_server(tmp_path / "temporal", port=int(server.address.partition(":")[2])):
            for turn in await asyncio.gather(rig.finish(handle), rig.finish(parked)):
                await rig.check_story(turn)
                assert (turn.usage.tool_calls, rig.reviews[turn.session_id]) == (2, [])


@pytest.mark.parametrize("restarts", [2, pytest.param(10, marks=pytest.mark.slow)])
async def test_postgres_crashing_under_load_loses_nothing(new_rig, restarts):
    async def task(session):
        return await rig.finish(await rig.start(session))

    with Postgres() as postgres:
        async with new_rig(postgres.new_database(), tool_seconds=0.1) as rig:
            await rig.worker()
            tasks = asyncio.gather(*(task(f"{rig.name}-{number}") for number in range(5 * restarts)))
            for restart in range(restarts):
                await until(lambda due=15 * restart: rig.requests.total() > due or tasks.done())
                assert not tasks.done(), tasks.result()
                await asyncio.to_thread(postgres.restart, immediate=True)
            for turn in await tasks:
                await rig.check_story(turn)
                assert not rig.reviews[turn.session_id]


def limit_files(worker, size):
    """Past this size, every write to a file fails in the worker."""
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.fixture(params=["limit", "tmpfs"])
def disk(request, tmp_path):
    """A store, and functions that fill its disk and free it."""
    folder = tmp_path / "disk"
    folder.mkdir()
    store = f"sqlite:///{folder}/journal.db"
    if request.param == "limit":
        if not hasattr(resource, "prlimit"):
            pytest.skip("only Linux can limit another process's files")
        yield store, lambda w: limit_files(w, 4096), lambda w: limit_files(w, resource.RLIM_INFINITY)
        return

    def fill(worker):
        with suppress(OSError):
            (folder / "filler").write_bytes(bytes(8 << 20))

    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder]).returncode:
        pytest.skip("this user may not mount a tmpfs")
    yield store, fill, lambda worker: (folder / "filler").unlink()
    subprocess.run(["umount", "--lazy", folder], check=True)


async def test_a_full_journal_stops_a_write_before_its_effect(new_rig, disk, claim):
    store, fill, free = disk
    async with new_rig(store) as rig:
        worker = await rig.worker(Fault(f"before {claim}", hold=True))
        handle = await rig.start()
        await rig.fault_of(worker)
        fill(worker)
        rig.release()
        turn = await handle.result()
        assert (turn.stop_reason, rig.setup.lines("entries")) == ("record_failed", [])
        assert turn.unrecorded

        free(worker)
        await rig.check_story(await rig.finish(await rig.start("afterwards")))


async def test_an_effect_that_a_full_journal_missed_is_no_success_and_is_recorded_later(new_rig, disk):
    store, fill, free = disk
    async with new_rig(store) as rig:
        worker = await rig.worker(Fault("after effect 1", hold=True))
        handle = await rig.start()
        await rig.fault_of(worker)
        fill(worker)
        rig.release()
        turn = await handle.result()
        assert (turn.stop_reason, rig.requests[rig.name]) == ("record_failed", 1)
        assert turn.unrecorded

        free(worker)
        await until(lambda: rig.records("tool_result"))
        await rig.check_story(await rig.finish(await rig.start()))
