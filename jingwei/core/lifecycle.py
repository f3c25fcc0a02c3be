"""From an opened Turn to its one ending. The runtime closes a Turn; an agent never does."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import to_jsonable_python

from jingwei.core import names, steps
from jingwei.core.actions import TEXT_LIMIT, Final
from jingwei.core.budget import NOTHING, Usage
from jingwei.core.data import clip, well_formed
from jingwei.core.ledger import Ledger
from jingwei.core.reference import reference_agent
from jingwei.core.report import CANCELLED, Ending, Halt, TurnReport, exhausted, stopped
from jingwei.core.runtime import Placement, Runtime
from jingwei.core.turn import Turn
from jingwei.core.work import Address, Close, Frame, Infer, Note, Open, Opened

AgentFunction = Callable[[Turn], Awaitable[Any]]

FUNCTIONS: dict[str, AgentFunction] = {}
"""Custom agents' functions in this process. Workers fill it, and a recorded plan names the entry."""


async def run_turn(runtime: Runtime, at: Address, opened: Opened, began: float, message: str) -> TurnReport:
    ledger = Ledger(runtime, opened, began)
    # The agent's name comes from what was recorded, because a replayer has a task queue of its own.
    at = at.model_copy(update={"journal": opened.journal, "agent": next(iter(opened.plans))})
    ending = opened.verdict or await _run_agent(ledger, at, opened.ceiling, message)
    if runtime.cancelled and ending.status == "waiting":
        ending = CANCELLED
    ledger.finish(ending)

    run = {
        "status": ending.status,
        "stop_reason": ending.stop_reason,
        "attempts": ledger.attempts,
        "confirmed_steps": ledger.confirmed,
        "corrections": ledger.corrections,
        "completion": ending.status == "completed" and ("verified" if ending.evidence else "unverified"),
        "repeated_observations": ledger.repeats,
    }
    ledger.note(Note(key=f"{at.turn}/run", kind="run_v1", body=run))
    resumable = ending.status == "waiting" or ending.stop_reason == "budget_exhausted"
    frames = ledger.frames if resumable else {}
    close = Close(at=at, ending=ending, spent=ledger.spent, frames=frames, asking=ledger.asking)
    closed = await ledger.insist(close, Placement("close the Turn"))
    if closed.report:
        return closed.report

    assert closed.halt is not None
    if ending.status in ("completed", "waiting") or closed.halt.stop_reason == "superseded":
        ending = closed.halt  # Nothing that the journal did not take is reported as a success.
    unrecorded = (*(note.key for note in ledger.notes), f"{at.turn}/close")
    return report_of(at, ending, ledger.spent).model_copy(update={"unrecorded": unrecorded})


def first_inference(work: Open, opened: Opened, opening_seconds: float) -> Infer | None:
    """What the reference agent will ask for first, if that may ride with the opening.

    Only a Task that has just been opened rides. After any loss the loop asks for the same work
    itself, and the journal knows what became of it.
    """
    ride, plan = work.ride, opened.plans.get(work.at.agent)
    if not (ride and plan) or opened.since or opened.closed or ride.indexed != opened.indexed:
        return None
    allowance = opened.ceiling - Usage(active_seconds=ride.waited + opening_seconds)
    if plan.function or plan.model_pool or min(plan.model_timeout, allowance.active_seconds) > ride.seconds:
        return None
    at = work.at.model_copy(update={"journal": opened.journal})
    return Infer(at=at, key=f"{names.task_of(at.turn)}/1", allowance=allowance)


def report_of(at: Address, ending: Ending, usage: Usage, limits: Usage = NOTHING) -> TurnReport:
    return TurnReport(
        **vars(ending),
        business_verified=ending.evidence is not None,
        usage=usage,
        limits=limits,
        session_id=at.session,
        task_id=names.task_of(at.turn),
        turn_id=at.turn,
        agent=at.agent,
    )


async def _run_agent(ledger: Ledger, at: Address, ceiling: Usage, message: str) -> Ending:
    if ledger.plans[at.agent].function:
        ledger.frames.setdefault("", Frame(message=message))
    turn = Turn(ledger, at, ceiling, _enter)
    try:
        claim = await _enter(turn)
        evidence = await turn._check(claim)
    except Halt as halt:
        return halt.ending
    except Exception as error:  # Even a fault of ours ends the Turn, with its books closed.
        return stopped(
            "internal_error", f"The loop raised {type(error).__name__}. This is a fault in Jingwei."
        )
    return Ending(status="completed", text=claim.text, output=claim.output, evidence=evidence)


async def _enter(turn: Turn) -> Final:
    name = turn.plan.function
    if name is None:
        return await reference_agent(turn)
    if name not in FUNCTIONS:
        turn.stop("agent_error", f"This worker has no agent function {name!r}. Deploy the same code to all.")

    ledger = turn._ledger
    task = asyncio.ensure_future(_as_claim(FUNCTIONS[name], turn))
    await ledger.runtime.wait(turn.remaining.active_seconds, until=task)
    if not task.done():
        ledger.ending = ledger.ending or (
            CANCELLED if ledger.runtime.cancelled else exhausted("active_seconds")
        )
    async with turn._busy:  # Accepted work drains first.
        finished = task.done()
        task.cancel()
    error = task.exception() if finished and not task.cancelled() else None
    ledger.proceed()
    if error or task.cancelled():
        detail = clip(well_formed(f"{type(error).__name__}: {error}"), 500) if error else "CancelledError"
        turn.stop("agent_error", f"The agent's function raised {detail}")
    steps.require(ledger, turn._ceiling)
    return task.result()


async def _as_claim(function: AgentFunction, turn: Turn) -> Final:
    try:
        answer = await function(turn)
    except (SystemExit, KeyboardInterrupt) as error:  # asyncio would let these stop its loop
        raise RuntimeError(type(error).__name__) from None
    if isinstance(answer, str) and not turn.plan.typed:
        return Final(text=names.check_text("The agent's answer", answer, TEXT_LIMIT))
    output = to_jsonable_python(answer)
    return Final(text=names.check_json("The agent's answer", output, TEXT_LIMIT), output=output)
