"""Jingwei's real loop, through `jingwei.testing.evaluate`, on the llama.cpp preset."""

from typing import Any

from jingwei import Agent, From, Model, Tool, ToolError
from jingwei.testing import Case, evaluate
from scripts.real_model.serve import NAME, WINDOW

from .cases import INSTRUCTIONS, MAX_STEPS, MAX_TOKENS, Function, Problem, Refusal, Trace


async def attempt(problem: Problem, base_url: str, *, sourced: bool = False, native: bool = False) -> Trace:
    model = Model.llamacpp(
        NAME,
        base_url=base_url,
        context_window=WINDOW,
        max_output_tokens=MAX_TOKENS,
        temperature=0,
        native_tools=native,
    )
    tools = [_tool(function, sourced) for function in problem.functions]
    agent = Agent(
        "evaluated",
        model=model,
        instructions=INSTRUCTIONS,
        tools=tools,
        max_steps=MAX_STEPS,
        checkpoint_each_step=problem.one_call,
    )
    evaluation = await evaluate(agent, [Case(problem.message)], stubs={tool.name: tool.run for tool in tools})
    (outcome,) = evaluation.outcomes
    kept = ("tool", "arguments", "refused", "confidence")
    calls = [{key: getattr(call, key) for key in kept} for call in outcome.calls]
    return Trace(calls, outcome.answer, outcome.ending)


def _tool(function: Function, sourced: bool) -> Tool:
    async def run(**arguments: Any) -> Any:
        try:
            return function.body(**arguments)
        except Refusal as refusal:
            raise ToolError(str(refusal)) from None

    parameters = dict(function.parameters)
    if sourced:
        plain = parameters["properties"]
        marked = {name: From(*source).mark(plain[name]) for name, source in function.sources.items()}
        parameters["properties"] = plain | marked
    effect = "write" if function.writes else "read_only"
    return Tool(
        function.name, description=function.description, parameters=parameters, run=run, effect=effect
    )
