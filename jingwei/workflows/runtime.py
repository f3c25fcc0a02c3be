"""The core's runtime on Temporal: work becomes activities, and waiting becomes timers."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, cast

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ApplicationError, FailureError, TimeoutError, TimeoutType

from jingwei.core import names
from jingwei.core.errors import Refused
from jingwei.core.runtime import SLACK, Lost, Placement
from jingwei.core.work import OutcomeT, Work
from jingwei.workflows.wire import BACKLOG, DECLINED, pack, unpack, unreadable

HEARTBEAT_TIMEOUT = timedelta(seconds=10)
_PICK_UP = timedelta(seconds=10)
_ONCE = RetryPolicy(maximum_attempts=1)  # Retries are the core's decision, so that the ledger sees each.
_WAIT = workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED
_MOST_UNSENT = 1024 * 1024
"""Local results ride in one task's reply, which ends the run at 4 MB. A regular activity sends them."""
_MOST_EVENTS, _MOST_BYTES = 51_200, 50 * 1024 * 1024


class TemporalRuntime:
    def __init__(self, agent: str) -> None:
        self.cancelled = False
        self._agent, self._unsent = agent, 0
        self._info = workflow.info()
        self._cancellable: asyncio.Future[Any] | None = None

    def cancel(self) -> None:
        self.cancelled = True
        if self._cancellable:
            self._cancellable.cancel()

    @property
    def fullness(self) -> float:
        info = self._info
        return max(
            info.get_current_history_length() / _MOST_EVENTS, info.get_current_history_size() / _MOST_BYTES
        )

    def now(self) -> float:
        return workflow.time()

    async def wait(self, seconds: float, until: asyncio.Future[Any] | None = None) -> None:
        with suppress(asyncio.TimeoutError):
            await workflow.wait_condition(
                lambda: self.cancelled or (until is not None and until.done()), timeout=max(seconds, 0.001)
            )

    async def perform(self, work: Work[OutcomeT], placement: Placement) -> OutcomeT:
        options: dict[str, Any] = {
            "result_type": RawValue,
            "start_to_close_timeout": timedelta(seconds=placement.timeout + SLACK),
            "retry_policy": _ONCE,
            "cancellation_type": _WAIT,
            "summary": placement.summary,
        }
        if placement.local and self._unsent < _MOST_UNSENT:
            handle = workflow.start_local_activity(work.name, pack(work), **options)
        else:
            self._unsent = 0
            pick_up = timedelta(seconds=placement.timeout + 1) if placement.pool == BACKLOG else _PICK_UP
            handle = workflow.start_activity(
                work.name,
                pack(work),
                task_queue=names.queue(self._agent, placement.pool),
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                schedule_to_start_timeout=pick_up if placement.pool else None,
                **options,
            )
        self._cancellable = handle if placement.cancellable else None
        try:
            raw = await handle
            self._unsent += len(raw.payload.data)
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
            self._cancellable = None
