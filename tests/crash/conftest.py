import asyncio
from functools import partial

import pytest

from tests.crash.rig import open_rig
from tests.promises.waiting import side_by_side


@pytest.fixture
def new_rig(temporal, tmp_path):
    return partial(open_rig, temporal.address, tmp_path)


@pytest.fixture
async def rig(new_rig):
    async with new_rig() as opened:
        yield opened


@pytest.fixture(scope="session")
def claim(temporal, tmp_path_factory):
    """Which transaction claims the story's first call, as a fault's point names it: "write 4", say."""

    async def watch_a_run():
        async with open_rig(temporal.address, tmp_path_factory.mktemp("claim")) as rig:
            await rig.worker()
            await (await rig.start()).result()
        return next(f"write {w['number']}" for w in rig.setup.lines("writes") if "tool_call" in w["kinds"])

    return asyncio.run(watch_a_run())


@pytest.fixture
def together():
    """Runs variants of one test at once, since each mostly waits for a timeout."""

    async def run(test, *variants):
        await side_by_side({str(variant): test(variant) for variant in variants})

    return run
