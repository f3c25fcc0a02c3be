"""`jingwei.testing.local`, on a journal of the test's choice that outlives it."""

from contextlib import asynccontextmanager

from jingwei.activities.services import open_services
from jingwei.journal.journal import Journal
from jingwei.testing.local import _InProcess


@asynccontextmanager
async def local_on(store, *agents, cipher=None):
    """To enter it again on the same store is to start a worker that remembers nothing."""
    in_process = _InProcess(await Journal.open(store, cipher))
    async with (
        in_process.client as client,
        open_services(client.journal, agents, in_process) as in_process.services,
    ):
        try:
            yield client
        finally:
            await in_process.close()
