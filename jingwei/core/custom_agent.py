"""Running a host's own function as an agent, so that whatever it does, the Turn gets an ending."""

import asyncio

from pydantic_core import to_jsonable_python

from jingwei.core import names
from jingwei.core.actions import TEXT_LIMIT, Final
from jingwei.core.data import describe_error
from jingwei.core.errors import ToolError
from jingwei.core.report import CANCELLED, Ending, exhausted
from jingwei.core.runtime import AgentFunction
from jingwei.core.turn import Turn


async def custom_agent(turn: Turn) -> Ending:
    run = turn._run
    function = run.runtime.function_of(turn._at.agent)
    if function is None:
        turn.stop("agent_error", "This worker has no function for the agent. Deploy the same code to all.")

    task = asyncio.ensure_future(_answer_of(function, turn))
    await run.runtime.wait(turn.remaining.active_seconds, until=task)
    if not task.done() and run.ending is None:
        run.ending = CANCELLED if run.runtime.cancelled else exhausted("active_seconds")
    async with turn._busy:  # Accepted work drains first.
        finished = task.done()
        task.cancel()
    error = task.exception() if finished and not task.cancelled() else None
    run.check_running()
    if task.cancelled():
        turn.stop("agent_error", "The agent's function raised CancelledError")
    if error:
        reason = "tool_failed" if isinstance(error, ToolError) else "agent_error"
        turn.stop(reason, f"The agent's function raised {describe_error(error)}")  # type: ignore[arg-type]
    run.check_budget(turn._ceiling)

    verdict = await turn._check_answer(task.result())
    if not isinstance(verdict, Ending):  # Only the reference loop has a model to send it back to.
        turn.stop("completion_rejected", f"The completion check rejected the answer: {verdict.detail}")
    return verdict


async def _answer_of(function: AgentFunction, turn: Turn) -> Final:
    try:
        answer = await function(turn)
    except (SystemExit, KeyboardInterrupt) as error:  # asyncio would let these stop its loop
        raise RuntimeError(type(error).__name__) from None
    if isinstance(answer, str) and not turn.plan.typed:
        return Final(text=names.check_text("The agent's answer", answer, TEXT_LIMIT))
    output = to_jsonable_python(answer)
    return Final(text=names.check_json("The agent's answer", output, TEXT_LIMIT), output=output)
