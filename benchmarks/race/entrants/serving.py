"""What the peers on Temporal have in common: a worker and a client in one process, as Jingwei's entry has."""

from contextlib import asynccontextmanager
from itertools import count

import work
from temporalio.client import Client
from temporalio.worker import Worker

MOST_STEPS = 128
_QUEUE = "racer"


@asynccontextmanager
async def serving(workflow, plugin, *, activities=(), eager=False):
    temporal, numbers = await Client.connect(work.TEMPORAL, plugins=[plugin]), count()

    async def run_turn(prompt):
        options = {"id": f"turn-{next(numbers)}", "task_queue": _QUEUE, "request_eager_start": eager}
        return await temporal.execute_workflow(workflow.run, prompt, **options)

    async with Worker(temporal, task_queue=_QUEUE, workflows=[workflow], activities=activities):
        yield run_turn
