import socket
from uuid import uuid4

import pytest

from tests.promises.desk import Desk


@pytest.fixture
async def desk():
    """A desk on `local`."""
    async with Desk() as opened:
        yield opened


@pytest.fixture
def new_durable(temporal, tmp_path):
    """Makes desks on Temporal, each with a journal of its own."""
    return lambda: Desk(temporal.address, f"sqlite:///{tmp_path}/{uuid4().hex}/journal.db")


@pytest.fixture
async def durable(new_durable):
    async with new_durable() as opened:
        yield opened


@pytest.fixture(params=["native", "json"])
def protocol(request, desk):
    """Runs the test's `desk` on each protocol."""
    desk.protocol = request.param
    return request.param


@pytest.fixture
def dead_url():
    """A port that is ours, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
