import asyncio
from functools import partial

import pytest

from tests.crash.rig import open_rig


@pytest.fixture
def new_rig(temporal, tmp_path):
    return partial(open_rig, temporal.address, tmp_path)


@pytest.fixture
async def rig(new_rig):
    async with new_rig() as opened:
        yield opened


@pytest.fixture
def together():
    """Runs variants of one test at once, since each mostly waits for a timeout."""

    async def run(test, *variants):
        async with asyncio.TaskGroup() as group:
            for variant in variants:
                group.create_task(test(variant))

    return run
