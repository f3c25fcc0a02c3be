"""Jingwei through its public API, on the llama.cpp preset: JSON actions, unless told otherwise."""

from jingwei import Agent, Model, Tool
from jingwei.testing import local
from scripts.real_model.serve import NAME, WINDOW

from .cases import INSTRUCTIONS, MAX_CORRECTIONS, MAX_STEPS, MAX_TOKENS, Attempt, Case


async def attempt(case: Case, base_url: str, options: dict[str, object], **declared: object) -> Attempt:
    result = Attempt()
    model = Model.llamacpp(
        NAME,
        base_url=base_url,
        context_window=WINDOW,
        max_output_tokens=MAX_TOKENS,
        temperature=0,
        options=options,
        **declared,
    )
    agent = Agent(
        "evaluated",
        model=model,
        instructions=INSTRUCTIONS,
        tools=[
            Tool(f.name, description=f.description, parameters=f.parameters, run=result.recording(f))
            for f in case.functions
        ],
        max_steps=MAX_STEPS,
        max_corrections=MAX_CORRECTIONS,
        checkpoint_each_step=case.one_call,
    )
    async with local(agent) as client:
        turn = await client.run(agent.name, case.message)
    result.ending = turn.stop_reason or (turn.pending.kind if turn.pending else turn.status)
    result.answer = turn.text
    result.steps = turn.usage.steps
    # Whatever did not run a tool, answer or ask was not a valid action.
    result.invalid_steps = result.steps - len(result.calls) - (result.ending in ("completed", "question"))
    result.input_tokens, result.output_tokens = turn.usage.input_tokens, turn.usage.output_tokens
    return result
