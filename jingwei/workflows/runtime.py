"""The core's runtime on Temporal: work becomes activities, and waiting becomes timers."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, cast

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ApplicationError, FailureError, TimeoutError, TimeoutType

from jingwei.core import names
from jingwei.core.errors import Refused
from jingwei.core.runtime import SLACK, AgentFunction, Lost, Placement
from jingwei.core.work import OutcomeT, UseTool, Work
from jingwei.workflows.wire import BACKLOG, DECLINED, FIND_FUNCTION, pack, unpack, unreadable

HEARTBEAT_TIMEOUT = timedelta(seconds=10)
_PICK_UP = timedelta(seconds=10)
_ONCE = RetryPolicy(maximum_attempts=1)  # Retries are the core's decision, so that the ledger sees each.
_WAIT = workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED
_MOST_EVENTS, _MOST_BYTES = 51_200, 50 * 1024 * 1024

# Local activities that follow one another form a chain, which a regular activity ends. Their results ride
# in one workflow task's reply, which ends the run at 4 MB; and Temporal evicts a chain after 30 minutes.
_MOST_BYTES_IN_A_CHAIN = 1024 * 1024
_MOST_SECONDS_IN_A_CHAIN = 25 * 60


class TemporalRuntime:
    def __init__(self, agent: str) -> None:
        self.cancelled = False
        self._agent = agent
        self._info = workflow.info()
        self._cancellable: list[asyncio.Future[Any]] = []
        self._begin_chain()

    def cancel(self) -> None:
        self.cancelled = True
        for activity in self._cancellable:
            activity.cancel()

    @property
    def fullness(self) -> float:
        info = self._info
        return max(
            info.get_current_history_length() / _MOST_EVENTS, info.get_current_history_size() / _MOST_BYTES
        )

    def now(self) -> float:
        return workflow.time()

    def function_of(self, agent: str) -> AgentFunction | None:
        return cast(AgentFunction | None, workflow.extern_functions()[FIND_FUNCTION](agent))

    async def wait(self, seconds: float, until: asyncio.Future[Any] | None = None) -> None:
        with suppress(asyncio.TimeoutError):
            await workflow.wait_condition(
                lambda: self.cancelled or (until is not None and until.done()), timeout=max(seconds, 0.001)
            )

    async def perform(self, work: Work[OutcomeT], placement: Placement) -> OutcomeT:
        is_local = placement.local and self._fits_in_chain(placement)
        activity = self._start_local(work, placement) if is_local else self._start_regular(work, placement)
        if placement.cancellable:
            self._cancellable.append(activity)
        try:
            raw = await activity
            self._chain_bytes += len(raw.payload.data)
            return cast(OutcomeT, unpack(work.outcome, raw))
        except FailureError as error:
            cause = error.cause or error
            if isinstance(cause, ApplicationError) and cause.type == DECLINED and not self.cancelled:
                return await self.perform(work, replace(placement, local=False, pool=BACKLOG))
            unstarted = isinstance(cause, TimeoutError) and cause.type == TimeoutType.SCHEDULE_TO_START
            raise Lost(
                cause.message if isinstance(cause, FailureError) else str(cause), unstarted=unstarted
            ) from None
        except asyncio.CancelledError:
            if not self.cancelled:
                raise
            raise Lost("cancelled", unstarted=True) from None
        except Refused as refusal:
            return cast(OutcomeT, work.outcome(halt=unreadable(refusal)))
        finally:
            if placement.cancellable:
                self._cancellable.remove(activity)
            if not is_local:
                self._begin_chain()

    def _begin_chain(self) -> None:
        """A workflow task has just begun, so the run has heard all that Temporal had to say."""
        self._chain_bytes, self._chain_began = 0, workflow.time()
        # This is only ever put in a local activity's input, which history does not hold.
        self._heard_at = None if workflow.unsafe.is_replaying() else time.monotonic()

    def _fits_in_chain(self, placement: Placement) -> bool:
        seconds = workflow.time() - self._chain_began + placement.timeout
        return self._chain_bytes < _MOST_BYTES_IN_A_CHAIN and seconds < _MOST_SECONDS_IN_A_CHAIN

    def _start_local(self, work: Work[Any], placement: Placement) -> asyncio.Future[RawValue]:
        if isinstance(work, UseTool):
            work = work.model_copy(update={"heard_at": self._heard_at})
        return workflow.start_local_activity(work.name, pack(work), **_options(placement))

    def _start_regular(self, work: Work[Any], placement: Placement) -> asyncio.Future[RawValue]:
        pick_up = timedelta(seconds=placement.timeout + 1) if placement.pool == BACKLOG else _PICK_UP
        return workflow.start_activity(
            work.name,
            pack(work),
            task_queue=names.queue(self._agent, placement.pool),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            schedule_to_start_timeout=pick_up if placement.pool else None,
            **_options(placement),
        )


def _options(placement: Placement) -> dict[str, Any]:
    return {
        "result_type": RawValue,
        "start_to_close_timeout": timedelta(seconds=placement.timeout + SLACK),
        "retry_policy": _ONCE,
        "cancellation_type": _WAIT,
        "summary": placement.summary,
    }
