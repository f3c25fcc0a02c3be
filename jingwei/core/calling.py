"""Making the calls of one step: reads side by side, everything else alone, and sub-agents."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator

from jingwei.core import attempts, keys
from jingwei.core.actions import CallTool
from jingwei.core.budget import Usage
from jingwei.core.plans import Frame, ToolPlan
from jingwei.core.report import Ending, Halt, StopReason
from jingwei.core.running_turn import RunningTurn
from jingwei.core.runtime import Placement, perform_with_retries
from jingwei.core.work import Address, Supply, Used, UseTool

RunSubAgent = Callable[[Address, Usage], Awaitable[Ending]]

_OWN_FAILURES: tuple[StopReason, ...] = (
    *("step_limit", "correction_limit", "no_progress", "completion_rejected"),
    *("context_overflow", "tool_failed", "model_error", "agent_error"),
)
"""The stops of a sub-agent that its parent may be told of. A denial or a fault in policy stops both."""

_MISSING_TOOL = ToolPlan()
"""The journal is asked all the same: the call may have ended before the tool was taken away."""


class Caller:
    def __init__(self, run: RunningTurn, at: Address, ceiling: Usage, run_sub_agent: RunSubAgent) -> None:
        self._run, self._at, self._ceiling, self._run_sub_agent = run, at, ceiling, run_sub_agent
        self._tools = run.plans[at.agent].tools

    async def call_in_order(self, calls: dict[str, CallTool]) -> list[Used]:
        """The outcomes, up to and including the first call that needs a person.

        The next Turn makes the same calls again, and those that have ended come back from the journal.
        """
        outcomes: list[Used] = []
        for batch in self._batches(calls):
            for used in await self._call_together(batch):
                outcomes.append(used)
                if used.held:
                    return outcomes
        return outcomes

    async def call(self, key: str, call: CallTool, *, by_model: bool = True) -> Used:
        plan = self._tools.get(call.name, _MISSING_TOOL)
        work = UseTool(
            at=self._at,
            key=key,
            ceiling=self._ceiling,
            tool=call.name,
            arguments=call.arguments,
            effect=plan.effect,
            by_model=by_model,
            repeats_within="" if by_model else self._nearest_choice_of_a_model(key),
            confidence=call.confidence,
        )
        used = await attempts.use_tool(self._run, plan, work)
        if used.sub_agent and plan.agent:
            return await self._delegate(plan, plan.agent, used.sub_agent, work)
        return used

    def _nearest_choice_of_a_model(self, key: str) -> str:
        above = (scope for scope in self._run.called_by_a_model if keys.is_within(key, scope))
        return max(above, key=len, default="")

    def _batches(self, calls: dict[str, CallTool]) -> Iterator[dict[str, CallTool]]:
        reads: dict[str, CallTool] = {}
        for key, call in calls.items():
            plan = self._tools.get(call.name, _MISSING_TOOL)
            if plan.effect == "read_only" and plan.agent is None:
                reads[key] = call
                continue
            if reads:
                yield reads
                reads = {}
            yield {key: call}
        if reads:
            yield reads

    async def _call_together(self, batch: dict[str, CallTool]) -> list[Used]:
        if len(batch) == 1:
            return [await self.call(*next(iter(batch.items())))]
        # Each is seen to its end, even if another stops the Turn.
        ended = await asyncio.gather(*(self.call(*keyed) for keyed in batch.items()), return_exceptions=True)
        for error in ended:
            if isinstance(error, BaseException):
                raise error
        return [used for used in ended if isinstance(used, Used)]

    async def _delegate(self, plan: ToolPlan, agent: str, start: Frame, work: UseTool) -> Used:
        run = self._run
        if work.by_model:
            run.called_by_a_model.add(work.key)
        frame = run.frames.setdefault(work.key, start)
        ceiling = self._ceiling.capped(run.plans[agent].budget, above=frame.baseline + run.ledger.granted)
        try:
            ending = await self._run_sub_agent(
                self._at.model_copy(update={"agent": agent, "scope": work.key}), ceiling
            )
        except Halt as halt:
            if not (plan.go_on and self._is_sub_agents_own(halt.ending, ceiling)):
                raise
            ending, run.ending = halt.ending, None
        placement = Placement(f"step {keys.step_of(work.key)}: {agent} ends")
        used = await perform_with_retries(run, Supply(**vars(work), ending=ending), placement)
        if used.halt:
            run.halt(used.halt)
        for scope in [scope for scope in run.frames if scope == work.key or keys.is_within(scope, work.key)]:
            del run.frames[scope]
        return used

    def _is_sub_agents_own(self, ending: Ending, its_ceiling: Usage) -> bool:
        if ending.resource:
            return bool(getattr(its_ceiling, ending.resource) < getattr(self._ceiling, ending.resource))
        return ending.stop_reason in _OWN_FAILURES
