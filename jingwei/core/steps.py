"""One inference and one tool call, each taken through its attempts to a known outcome."""

import asyncio

from jingwei.core.budget import NOTHING, TOOL_CALL, Usage
from jingwei.core.ledger import Ledger
from jingwei.core.report import exhausted, stopped
from jingwei.core.runtime import Lost, Placement
from jingwei.core.work import Infer, Inferred, Plan, Reconcile, Recover, ToolPlan, Used, UseTool

_LONGEST_PAUSE = 60
_CALL_AND_OUTPUT = TOOL_CALL + Usage(tool_output_bytes=1)


def step_of(key: str) -> str:
    return key.partition("/")[2]


def require(ledger: Ledger, ceiling: Usage, need: Usage = NOTHING) -> None:
    if resource := (ceiling - ledger.spent).lacks(need):
        ledger.halt(exhausted(resource))


def _proceed(ledger: Ledger) -> None:
    """A custom agent that has given up on an operation, by a timeout of its own, gets no further attempt."""
    ledger.proceed()
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


async def infer(ledger: Ledger, plan: Plan, ceiling: Usage, work: Infer) -> tuple[Inferred, int]:
    """Return the outcome and the attempt that gave it. This is the only place that retries a model."""
    attempt, failures, losses = 1, 0, 0
    while True:
        _proceed(ledger)
        placement = Placement(
            f"step {step_of(work.key)}: model",
            timeout=max(min(plan.model_timeout, work.allowance.active_seconds), 0),
            # A slow local activity adds events as it waits, so a long history switches to a regular one.
            local=plan.model_pool is None and ledger.runtime.fullness < 0.25,
            pool=plan.model_pool,
            cancellable=True,
        )
        try:
            outcome = await ledger.perform(work, placement)
        except Lost as lost:  # The same attempt again: the journal knows whether it was sent.
            ledger.proceed()
            if lost.unstarted and plan.model_pool:
                await ledger.require_worker(work.at, plan.model_pool)
            losses += not lost.unstarted
            if losses > plan.model_retries + 1:
                ledger.halt(stopped("model_error", f"Inference was lost {losses} times ({lost})."))
            require(ledger, ceiling)
        else:
            if outcome.halt is None:
                return outcome, attempt
            ledger.proceed()
            failures += not outcome.earlier
            out_of_time = outcome.halt.stop_reason == "budget_exhausted" and not outcome.earlier
            if outcome.retry_after is None or out_of_time or failures > plan.model_retries:
                ledger.halt(outcome.halt)
            if outcome.retry_after and not outcome.earlier:
                pause = min(max(outcome.retry_after, 2.0 ** (failures - 2)), _LONGEST_PAUSE)
                await ledger.runtime.wait(min(pause, (ceiling - ledger.spent).active_seconds))
            attempt += 1
        work = work.model_copy(update={"attempt": attempt, "allowance": ceiling - ledger.spent})


async def use_tool(ledger: Ledger, plan: ToolPlan, ceiling: Usage, work: UseTool) -> Used:
    """Return a result, or what a person must decide. Only the journal's `again` allows another attempt."""
    attempt, losses = 1, 0
    summary = f"step {step_of(work.key)}: {work.tool}"
    local = plan.effect == "read_only" and plan.pool is None
    while True:
        _proceed(ledger)
        spent = ledger.spent
        lacks = (ceiling - spent).lacks(_CALL_AND_OUTPUT)
        work = work.model_copy(
            update={"attempt": attempt, "lacks": lacks, "active_seconds": spent.active_seconds}
        )
        unstarted = False
        try:
            used = await ledger.perform(
                work, Placement(summary, plan.timeout, local, plan.pool, cancellable=True)
            )
        except Lost as lost:
            unstarted = lost.unstarted
            used = await ledger.insist(Recover(**vars(work)), Placement(f"{summary} (recover)"))
        if used.state == "unknown" and plan.reconciles and not used.halt:
            placement = Placement(f"{summary} (reconcile)", plan.timeout, plan.pool is None, plan.pool)
            asked = await ledger.insist(Reconcile(**vars(work)), placement)
            used = used if asked.halt and asked.halt.stop_reason == "record_failed" else asked
        if used.halt:
            ledger.halt(used.halt)
        if used.state != "again":
            return used
        ledger.proceed()
        if unstarted and plan.pool:
            await ledger.require_worker(work.at, plan.pool)
        if unstarted:
            require(ledger, ceiling)
        losses += not (unstarted or used.earlier)
        if losses > plan.retries:
            message = f"Tool {work.tool!r} gave no result in {losses} attempts. Check its workers."
            ledger.halt(stopped("tool_failed", message))
        attempt += 1
