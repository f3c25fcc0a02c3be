"""One real Temporal server for each test process, and a fresh journal and fresh names for each test."""

import asyncio
import os
import threading
from contextlib import AsyncExitStack, ExitStack
from uuid import uuid4

import pytest

import jingwei
from jingwei.testing import ScriptedModel
from jingwei.workers.devserver import dev_server
from jingwei.workflows.wire import SEARCH_ATTRIBUTES
from tests.support.postgres import Postgres
from tests.support.rig import Rig

for name in [name for name in os.environ if name.startswith(("JINGWEI_", "TEMPORAL_"))]:
    del os.environ[name]


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    """A `DevServer`, with its Web UI and our search attributes."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    serving = dev_server(tmp_path_factory.mktemp("temporal"), ui_port=0, search_attributes=SEARCH_ATTRIBUTES)
    yield asyncio.run_coroutine_threadsafe(serving.__aenter__(), loop).result()
    asyncio.run_coroutine_threadsafe(serving.__aexit__(None, None, None), loop).result()
    loop.call_soon_threadsafe(loop.stop)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def store(request, tmp_path):
    """SQLite, unless the test is parametrized indirectly with "postgres"."""
    if getattr(request, "param", "sqlite") == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return f"sqlite:///{tmp_path}/journal.db"


@pytest.fixture
def name():
    """An agent's name, and so a task queue, that no other test uses. It serves as a Session's name too."""
    return f"a{uuid4().hex[:10]}"


@pytest.fixture
def script():
    """Makes scripted model servers, and stops them afterwards."""
    with ExitStack() as stack:
        yield lambda *steps, **options: stack.enter_context(ScriptedModel(*steps, **options))


@pytest.fixture
async def client(temporal, store):
    async with await jingwei.connect(temporal.address, store=store) as connected:
        yield connected


@pytest.fixture
async def serve(client):
    """`await serve(agent)` starts a worker on `client` for the rest of the test."""
    async with AsyncExitStack() as stack:
        yield lambda *agents, **options: stack.enter_async_context(jingwei.Worker(client, agents, **options))


@pytest.fixture
def client_if_marked(request):
    return request.getfixturevalue("client") if request.node.get_closest_marker("temporal") else None


@pytest.fixture
async def rig(client_if_marked, script, name, store):
    """It runs on `local`, unless the test is marked `temporal`."""
    made = Rig(client_if_marked, script, name, store)
    async with made.workers:
        yield made
        made.gate.open()


@pytest.fixture(params=["native", "json"])
def protocol(request, rig):
    """Runs the test on each protocol."""
    rig.protocol = request.param
    return request.param
