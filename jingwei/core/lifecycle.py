"""From an opened Turn to its one ending. The runtime closes a Turn; an agent never does."""

from jingwei.core import keys
from jingwei.core.custom_agent import custom_agent
from jingwei.core.plans import Frame
from jingwei.core.records import RunReport
from jingwei.core.reference import reference_agent
from jingwei.core.report import CANCELLED, SUPERSEDED, Ending, Halt, TurnReport, report_of, stopped
from jingwei.core.running_turn import RunningTurn
from jingwei.core.runtime import Placement, Runtime, perform_with_retries
from jingwei.core.turn import Turn
from jingwei.core.work import Address, Close, Note, Opened


async def run_turn(runtime: Runtime, at: Address, opened: Opened, began: float, message: str) -> TurnReport:
    run = RunningTurn(runtime, opened, began)
    # The agent's name comes from what was recorded, because a replayer has a task queue of its own.
    at = at.model_copy(update={"journal": opened.journal, "agent": next(iter(opened.plans))})
    if opened.plans[at.agent].custom:
        run.frames.setdefault("", Frame(message=message))
    ending = opened.verdict or await _ending_of(Turn(run, at, opened.ceiling, _run_agent))
    if runtime.cancelled and ending.can_go_on:
        ending = CANCELLED
    run.ending = ending
    if ending == SUPERSEDED:  # If the Turn is still open, it is for the run that replaced this one to close.
        return report_of(at.session, at.turn, at.agent, ending, usage=run.ledger.spent)

    run.note(Note(key=keys.run_report(at.turn), body=_run_report(run, ending)))
    close = Close(
        at=at,
        ending=ending,
        active_seconds=run.ledger.active_seconds,
        frames=run.frames if ending.can_go_on else {},
        asking=run.asking,
    )
    closed = await perform_with_retries(run, close, Placement("close the Turn"))
    if closed.instead:
        return closed.instead
    if closed.halt is None:
        figures = {"usage": closed.spent.at_time(closed.active_seconds), "limits": opened.ceiling}
        return report_of(at.session, at.turn, at.agent, ending, **figures, notices=closed.notices)

    if ending.status in ("completed", "waiting") or closed.halt == SUPERSEDED:
        ending = closed.halt  # Nothing that the journal did not take is reported as a success.
    unrecorded = (*(note.key for note in run.unwritten_notes), keys.closed(at.turn))
    return report_of(at.session, at.turn, at.agent, ending, usage=run.ledger.spent, unrecorded=unrecorded)


async def _ending_of(turn: Turn) -> Ending:
    try:
        return await _run_agent(turn)
    except Halt as halt:
        return halt.ending
    except Exception as error:  # Even a fault of ours ends the Turn, with its books closed.
        message = f"The loop raised {type(error).__name__}. This is a fault in Jingwei."
        return stopped("internal_error", message)


async def _run_agent(turn: Turn) -> Ending:
    return await (custom_agent(turn) if turn.plan.custom else reference_agent(turn))


def _run_report(run: RunningTurn, ending: Ending) -> RunReport:
    return RunReport(
        status=ending.status,
        stop_reason=ending.stop_reason,
        attempts=run.counts.decisions,
        confirmed_steps=run.counts.confirmed_steps,
        corrections=run.counts.corrections,
        completion=ending.status == "completed" and ("verified" if ending.evidence else "unverified"),
        repeated_observations=run.counts.repeated_observations,
    )
