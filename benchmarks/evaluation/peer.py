"""pydantic-ai's agent loop: native tools, one call at a time, validated and retried.

When guided, it is told all that `From` tells Jingwei: each ID's description and each refusal name the
lookup to use.
"""

from copy import deepcopy
from typing import Any

import jsonschema
from pydantic_ai import Agent, ModelRetry, RunContext, Tool
from pydantic_ai.exceptions import AgentRunError
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import UsageLimits

from scripts.real_model.serve import NAME

from .cases import INSTRUCTIONS, MAX_STEPS, MAX_TOKENS, Function, Problem, Refusal, Trace

_GUIDANCE = (
    "Look up any ID before you use it. Never repeat a call. When the request is done, answer in plain text."
)


async def attempt(problem: Problem, base_url: str, *, guided: bool = False) -> Trace:
    trace = Trace()
    provider = OpenAIProvider(base_url=base_url, api_key="unused")
    agent = Agent(
        OpenAIChatModel(NAME, provider=provider),
        instructions=f"{INSTRUCTIONS} {_GUIDANCE}" if guided else INSTRUCTIONS,
        tools=[_tool(function, trace, guided) for function in problem.functions],
        retries=MAX_STEPS,  # so that only the limit on steps ends an attempt
        model_settings={"temperature": 0, "max_tokens": MAX_TOKENS, "parallel_tool_calls": False},
    )
    limits = UsageLimits(request_limit=MAX_STEPS)
    async with provider.client, agent.iter(problem.message, usage_limits=limits) as run:
        try:
            async for _ in run:
                if problem.one_call and trace.calls:
                    break
            trace.answer = str(run.result.output) if run.result else None
            trace.ending = "completed" if run.result else "called"
        except AgentRunError as error:
            trace.ending = type(error).__name__
    return trace


def _tool(function: Function, trace: Trace, guided: bool) -> Tool:
    sources = function.sources if guided else {}

    def validate(_: RunContext, /, **arguments: Any) -> None:
        """`from_schema` alone would run a call whatever its arguments."""
        try:
            jsonschema.validate(arguments, function.parameters)
        except jsonschema.ValidationError as error:
            raise ModelRetry(error.message) from None

    async def run(**arguments: Any) -> Any:
        call = {"tool": function.name, "arguments": arguments, "refused": False}
        trace.calls.append(call)
        try:
            return function.body(**arguments)
        except Refusal as refusal:
            call["refused"] = True
            advice = (f"Call {lookup} to get {name}." for name, (lookup, _) in sources.items())
            raise ModelRetry(" ".join([str(refusal), *advice])) from None

    parameters = deepcopy(function.parameters)
    for name, (lookup, _) in sources.items():
        parameters["properties"][name]["description"] = f"From a result of {lookup}."
    return Tool.from_schema(run, function.name, function.description, parameters, args_validator=validate)
