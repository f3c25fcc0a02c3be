"""Prometheus metrics. Labels come from the agents' definitions, so their number is bounded."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.service import RPCError

from jingwei.activities.telemetry import Observation
from jingwei.core import names
from jingwei.core.work import Close, Inferred
from jingwei.workers.worker import Worker, pools_of

_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)


class Metrics:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"jingwei_{name}", meaning, labels, registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"jingwei_{name}", meaning, ("agent", *labels), registry=registry)

        self._backlog = gauge("pool_backlog", "Calls that wait for any worker of the pool.", "agent", "pool")
        self._turn_backlog = gauge("turn_backlog", "Workflow tasks that wait for any Turn worker.", "agent")
        self._in_use = gauge("pool_in_use", "Calls running in this worker.", "pool")
        capacity = gauge("pool_capacity", "Calls that this worker can run at once.", "pool")
        for name, pool in worker.pools.items():
            capacity.labels(name).set(pool.concurrency)
            self._in_use.labels(name)
        self._turns = counter("turns", "Turns ended, by status or stop reason.", "result")
        self._work = counter("work", "Pieces of work ended.", "kind", "name", "result")
        self._tokens = counter("tokens", "Tokens charged.", "model", "direction")
        self._seconds = Histogram(
            "jingwei_work_seconds",
            "How long a piece of work ran.",
            ("agent", "kind", "name"),
            buckets=_BUCKETS,
            registry=registry,
        )

    @contextmanager
    def measure(self, seen: Observation) -> Iterator[None]:
        try:
            if seen.pool in self._worker.pools:
                with self._in_use.labels(seen.pool).track_inprogress():
                    yield
            else:
                yield
        finally:
            agent, kind, name = seen.work.at.agent, seen.work.name, seen.tool or seen.model or ""
            self._work.labels(agent, kind, name, seen.result).inc()
            self._seconds.labels(agent, kind, name).observe(seen.seconds)
            if isinstance(seen.work, Close):
                self._turns.labels(agent, seen.result).inc()
            if seen.model and isinstance(seen.outcome, Inferred):
                self._tokens.labels(agent, seen.model, "input").inc(seen.outcome.tokens.input_tokens)
                self._tokens.labels(agent, seen.model, "output").inc(seen.outcome.tokens.output_tokens)

    async def render(self) -> str:
        """A Turn worker reports the backlog of every pool, so a pool that has lost its workers shows too."""
        worker = self._worker
        queues: list[tuple[str, str | None]] = [(agent.name, None) for agent in worker.agents if worker.turns]
        for agent in worker.agents:
            queues += [(agent.name, pool) for pool in pools_of(agent) if worker.turns or pool in worker.pools]
        counts = await asyncio.gather(*(self._waiting(*queue) for queue in queues))
        # A backlog that Temporal did not report is left out: zero would scale a busy pool down.
        self._backlog.clear()
        self._turn_backlog.clear()
        for (name, pool), count in zip(queues, counts, strict=True):
            if count is not None:
                (self._backlog.labels(name, pool) if pool else self._turn_backlog.labels(name)).set(count)
        return generate_latest(self._registry).decode()

    async def _waiting(self, agent: str, pool: str | None) -> int | None:
        temporal = self._worker.temporal
        kind = TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY if pool else TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
        request = DescribeTaskQueueRequest(
            namespace=temporal.namespace,
            task_queue=TaskQueue(name=names.queue(agent, pool)),
            task_queue_type=kind,
            report_stats=True,
        )
        with suppress(RPCError):
            found = await temporal.workflow_service.describe_task_queue(request, timeout=timedelta(seconds=2))
            return found.stats.approximate_backlog_count if found.HasField("stats") else None
        return None
