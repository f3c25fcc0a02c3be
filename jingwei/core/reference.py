"""The reference agent: build the context, ask for one action, take it."""

from jingwei.core.actions import AskUser, CallTool, Final, HiddenTool, Mistake
from jingwei.core.progress import Progress
from jingwei.core.turn import Turn


async def reference_agent(turn: Turn) -> Final:
    plan = turn.plan
    # An approval, a review or a grant brings the counters back, so a wait never buys more steps.
    steps, corrections, hinted, observed = turn.state or (0, 0, None, {})
    hint = hinted and Mistake(**hinted)
    progress = Progress(**observed)

    while steps < plan.max_steps:
        turn.save([steps, corrections, hint and hint.model_dump(), vars(progress)])
        decision = await turn.decide(hint)
        steps, hint = steps + 1, None
        match decision:
            case Final():
                return decision
            case AskUser(question=question):
                turn.ask(question)
            case HiddenTool():
                turn.stop("denied", "The model called a tool that it was not shown. Nothing was run.")
            case Mistake() if steps < plan.max_steps:
                corrections, hint = corrections + 1, decision
                turn.correct(decision, corrections)
            case CallTool(name=name):
                observation = await turn.take(decision)
                limit = plan.tools[name].repeat_limit or plan.repeat_limit
                if repeats := progress.observe(observation, limit):
                    turn.stop(
                        "no_progress",
                        f"The same calls gave the same results {repeats} times. "
                        f"If {name!r} polls, give it a higher repeat_limit.",
                        repeats=repeats,
                    )
                if plan.checkpoint_each_step:
                    turn.checkpoint()

    turn.stop(
        "step_limit", f"No answer came within {plan.max_steps} steps. Raise max_steps, or ask for less."
    )
