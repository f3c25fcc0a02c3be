"""Custom agents' functions in workflow code: finding them, and ending a Turn whose function blocks."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from temporalio import worker
from temporalio.client import Client as TemporalClient
from temporalio.service import RPCError

from jingwei.core import keys
from jingwei.core.errors import JournalError
from jingwei.core.records import TurnOpened
from jingwei.core.report import CANCELLED, stopped
from jingwei.host.agent import Agent, family
from jingwei.journal import closing
from jingwei.journal.journal import Journal
from jingwei.journal.log import SessionLog
from jingwei.workflows.wire import FIND_FUNCTION

_DEADLOCK_SECONDS = 2
"""After this long, Temporal's SDK fails the workflow task, and the server hands it out again, for ever."""
_LOOK_SECONDS = 0.2
_MOST_LOOKS = 40

_BLOCKED = stopped(
    "agent_error",
    f"The agent's function blocked for over {_DEADLOCK_SECONDS} s. "
    "It is workflow code: move slow work to a tool.",
)


class FunctionsOf(worker.Interceptor):
    """Gives each worker's workflows that worker's own functions, even if another has the same names."""

    def __init__(self, agents: Iterable[Agent[Any]]) -> None:
        self._functions = {member.name: member.function for agent in agents for member in family(agent)}

    def workflow_interceptor_class(self, input: worker.WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions[FIND_FUNCTION] = self._functions.get


@dataclass(frozen=True)
class _Run:
    session: str
    id: str


class BlockWatch(worker.UnsandboxedWorkflowRunner):
    """Runs workflows as usual, and notes how long each holds its thread.

    Once may be a busy machine. A run that blocks twice, or does not come back, cannot end its own Turn,
    so that is done from outside.
    """

    def __init__(self, journal: Journal, temporal: TemporalClient) -> None:
        self._journal, self._temporal = journal, temporal
        self.active: dict[_Run, int] = {}
        """How many looks have found each run in its present activation. A frozen process counts none."""
        self.times_blocked: Counter[_Run] = Counter()

    def create_instance(self, det: worker.WorkflowInstanceDetails) -> worker.WorkflowInstance:
        timed = _Timed(super().create_instance(det), _Run(det.info.workflow_id, det.info.run_id), self)
        return cast(worker.WorkflowInstance, timed)

    async def keep_watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            stuck = [run for run, times in list(self.times_blocked.items()) if times > 1]
            for run, looks in list(self.active.items()):
                if run in self.active:
                    self.active[run] = looks + 1
                if looks == _MOST_LOOKS:
                    stuck.append(run)
            for run in stuck:
                with suppress(JournalError, RPCError):  # It will block again, and be found again.
                    await self._end(run)

    async def _end(self, run: _Run) -> None:
        def close(log: SessionLog) -> None:
            if (
                log.head.state == "running"
                and log.read(keys.opened(log.head.turn), TurnOpened).data.run_id == run.id
            ):
                closing.close_turn(log, CANCELLED if log.head.cancelling else _BLOCKED)

        del self.times_blocked[run]
        await self._journal.transact(run.session, close, "durable")
        await self._temporal.get_workflow_handle(run.session, run_id=run.id).terminate(
            reason=_BLOCKED.message
        )


class _Timed:
    def __init__(self, instance: worker.WorkflowInstance, run: _Run, watch: BlockWatch) -> None:
        self._instance, self._run, self._watch = instance, run, watch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._instance, name)

    def activate(self, activation: Any) -> Any:
        began, self._watch.active[self._run] = time.monotonic(), 0
        try:
            return self._instance.activate(activation)
        finally:
            self._watch.active.pop(self._run, None)
            if time.monotonic() - began > _DEADLOCK_SECONDS:
                self._watch.times_blocked[self._run] += 1
