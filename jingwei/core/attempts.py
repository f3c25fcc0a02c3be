"""One inference and one tool call, each taken through its attempts to a known outcome.

Temporal retries nothing for us. Every retry is decided here, so that each is charged and bounded.
"""

import asyncio

from jingwei.core import keys
from jingwei.core.plans import Plan, ToolPlan
from jingwei.core.report import stopped
from jingwei.core.running_turn import RunningTurn
from jingwei.core.runtime import Lost, Placement, perform_with_retries
from jingwei.core.work import (
    Address,
    ChargedWork,
    FindPool,
    Infer,
    Inferred,
    Reconcile,
    Recover,
    Used,
    UseTool,
)

LONGEST_LOCAL_TOOL = 60
"""A tool that may take longer is a regular activity, which has heartbeats and lets signals through."""
OUTAGE_SECONDS = 60
"""How long a Task that is under way keeps asking a model that has gone away."""

_LONGEST_BACKOFF = 8
_LONGEST_RETRY_AFTER = 60


async def infer(run: RunningTurn, plan: Plan, work: Infer) -> Inferred:
    while True:
        inferred = await _infer_until_answered(run, plan, work)
        start = inferred.summarise_before
        if start is None:
            return inferred
        summary = Infer(
            at=work.at, key=keys.summary(work.key, start), ceiling=work.ceiling, summarise_before=start
        )
        await _infer_until_answered(run, plan, summary)


async def _infer_until_answered(run: RunningTurn, plan: Plan, work: Infer) -> Inferred:
    agent, attempt = work.at.agent, 1
    losses = failed_rounds = models_tried = 0
    first_failure: float | None = None
    retry_after: float | None = None
    while True:
        _check_still_wanted(run)
        active_seconds = run.ledger.active_seconds
        changes = {
            "attempt": attempt,
            "active_seconds": active_seconds,
            "fallback": run.fallback_in_use[agent],
        }
        placement = Placement(
            f"step {keys.step_of(work.key)}: model",
            timeout=max(min(plan.model_timeout, work.ceiling.active_seconds - active_seconds), 0),
            # A slow local activity adds events as it waits, so a long history switches to a regular one.
            local=plan.model_pool is None and run.runtime.fullness < 0.25,
            pool=plan.model_pool,
            cancellable=True,
        )
        try:
            inferred = await run.perform(work.model_copy(update=changes), placement)
        except Lost as lost:  # The same attempt again: the journal knows whether it was sent.
            run.check_running()
            if lost.unstarted and plan.model_pool:
                await _check_pool_is_served(run, work.at, plan.model_pool)
            losses += not lost.unstarted
            if losses > plan.model_retries + 1:
                run.halt(stopped("model_error", f"Inference was lost {losses} times ({lost})."))
            run.check_budget(work.ceiling)
            continue
        if inferred.halt is None:
            return inferred

        run.check_running()
        attempt = inferred.attempt + 1
        if inferred.retry_after is not None:
            retry_after = max(retry_after or 0, inferred.retry_after)
        if inferred.may_fall_back:
            run.fallback_in_use[agent] = (run.fallback_in_use[agent] + 1) % (plan.fallbacks + 1)
            models_tried += 1
            if models_tried <= plan.fallbacks:
                continue

        # Every model has failed once. Go round again only if one of those failures may pass.
        failed_rounds += 1
        first_failure = first_failure or run.runtime.now()
        # A first request fails soon, because a wrong address is likelier than an outage.
        is_patient = plan.model_retries > 0 and not keys.is_first(work.key)
        waits_out_outage = is_patient and run.runtime.now() - first_failure < OUTAGE_SECONDS
        is_final = inferred.retry_after is None and not inferred.may_fall_back
        if retry_after is None or is_final or (failed_rounds > plan.model_retries and not waits_out_outage):
            run.halt(inferred.halt)
        if retry_after:
            await _back_off(run, work, failed_rounds, at_least=min(retry_after, _LONGEST_RETRY_AFTER))
        models_tried, retry_after = 0, None


async def use_tool(run: RunningTurn, plan: ToolPlan, work: UseTool) -> Used:
    """Return the call's outcome, or what a person must decide. Only the journal allows another attempt."""
    attempt, failures = 1, 0
    summary = f"step {keys.step_of(work.key)}: {work.tool}"
    is_short = plan.timeout <= LONGEST_LOCAL_TOOL
    is_local = is_short and plan.pool is None
    while True:
        _check_still_wanted(run)
        changes = {"attempt": attempt, "active_seconds": run.ledger.active_seconds}
        work = work.model_copy(update=changes | {"last_try": failures >= plan.retries})
        unstarted = False
        try:
            used = await run.perform(
                work, Placement(summary, plan.timeout, is_local, plan.pool, cancellable=True)
            )
        except Lost as lost:
            unstarted = lost.unstarted
            placement = Placement(f"{summary} (recover)", plan.timeout, is_short)
            used = await perform_with_retries(run, Recover(**vars(work)), placement)
        if used.state == "unknown" and plan.reconciles and not used.halt:
            placement = Placement(f"{summary} (reconcile)", LONGEST_LOCAL_TOOL, plan.pool is None, plan.pool)
            asked = await perform_with_retries(run, Reconcile(**vars(work)), placement)
            if not (asked.halt and asked.halt.stop_reason == "record_failed"):  # else a person is asked
                used = asked
        if used.halt:
            run.halt(used.halt)
        if used.state != "again":
            return used

        run.check_running()
        attempt = used.attempt + 1
        if unstarted:  # It sat in a queue, which is no failure of the tool's.
            if plan.pool:
                await _check_pool_is_served(run, work.at, plan.pool)
            run.check_budget(work.ceiling)
            continue
        failures += 1
        if failures > plan.retries:
            message = f"Tool {work.tool!r} gave no result in {failures} attempts. Check its workers."
            run.halt(stopped("tool_failed", message))
        if used.back_off:
            await _back_off(run, work, failures)


async def _back_off(
    run: RunningTurn, work: ChargedWork[Used | Inferred], failures: int, at_least: float = 0
) -> None:
    pause = max(min(2.0 ** (failures - 2), _LONGEST_BACKOFF), at_least)
    await run.runtime.wait(min(pause, work.ceiling.active_seconds - run.ledger.active_seconds))


def _check_still_wanted(run: RunningTurn) -> None:
    """A custom agent that has given up on an operation, by a timeout of its own, gets no further attempt."""
    run.check_running()
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


async def _check_pool_is_served(run: RunningTurn, at: Address, pool: str) -> None:
    """After work sat in a pool's queue: a busy pool is waited for, and an empty one is an error."""
    found = await perform_with_retries(run, FindPool(at=at, pool=pool), Placement(f"look for pool {pool}"))
    if found.halt:
        run.halt(found.halt)
