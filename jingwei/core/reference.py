"""The reference agent: build the context, ask the model what to do, do it."""

from dataclasses import dataclass, field

from jingwei.core.actions import AskUser, CallTool, CallTools, Final, HiddenTool, Mistake
from jingwei.core.data import Json
from jingwei.core.progress import ProgressCheck
from jingwei.core.report import Ending
from jingwei.core.turn import Turn


@dataclass
class LoopState:
    """An approval, a review or a grant brings this back, so a wait never buys more steps."""

    steps: int = 0
    corrections: int = 0
    hint: Mistake | None = None
    progress: ProgressCheck = field(default_factory=ProgressCheck)

    @classmethod
    def from_json(cls, saved: Json) -> "LoopState":
        if saved is None:
            return cls()
        steps, corrections, hint, progress = saved
        return cls(steps, corrections, Mistake(**hint) if hint else None, ProgressCheck(**progress))

    def to_json(self) -> Json:
        return [self.steps, self.corrections, self.hint and self.hint.model_dump(), vars(self.progress)]


async def reference_agent(turn: Turn) -> Ending:
    plan, state = turn.plan, LoopState.from_json(turn.state)
    while True:
        turn.save(state.to_json())
        if state.steps >= plan.max_steps:
            if not turn._run.is_forgiven("step_limit"):
                message = f"No answer came within {plan.max_steps} steps."
                turn.stop("step_limit", f"{message} `resume` allows as many again; or raise max_steps.")
            state = LoopState(progress=state.progress)
            continue

        decision = await turn.decide(state.hint)
        state.steps, state.hint = state.steps + 1, None
        if isinstance(decision, Final):
            verdict = await turn._check_answer(decision)
            if isinstance(verdict, Ending):
                return verdict
            decision = verdict

        match decision:
            case AskUser(question=question):
                turn.ask(question)
            case HiddenTool(name=name):
                turn.stop("denied", f"The model called {name!r}, which it was not shown. Nothing was run.")
            case Mistake() if state.steps < plan.max_steps:
                state.corrections = turn.correct(decision, state.corrections + 1)
                state.hint = decision
            case CallTool() | CallTools():
                await _take(turn, decision, state.progress)


async def _take(turn: Turn, decision: CallTool | CallTools, progress: ProgressCheck) -> None:
    plan = turn.plan
    observation = await turn.take(decision)
    names = [call.name for call in decision.calls] if isinstance(decision, CallTools) else [decision.name]
    own_limits = [tool.repeat_limit for name in names if (tool := plan.tools.get(name)) and tool.repeat_limit]
    if repeats := progress.observe(observation, max(own_limits, default=plan.repeat_limit)):
        turn.stop(
            "no_progress",
            f"The same calls gave the same results {repeats} times. "
            f"If {names[0]!r} polls, give it a higher repeat_limit.",
            repeats=repeats,
        )
    if plan.checkpoint_each_step:
        turn.checkpoint()
