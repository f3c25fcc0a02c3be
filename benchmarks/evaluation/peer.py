"""pydantic-ai, set up in the two ways that it supports for a server like this one."""

import json

import jsonschema
from pydantic_ai import Agent, ModelRetry, NativeOutput, RunContext, StructuredDict, Tool
from pydantic_ai.exceptions import AgentRunError
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import UsageLimits

from scripts.real_model.serve import NAME

from .cases import INSTRUCTIONS, MAX_CORRECTIONS, MAX_STEPS, MAX_TOKENS, Attempt, Case, Function

# llama.cpp enforces a schema without showing it to the model.
_PROFILE = {"supports_json_schema_output": True, "native_output_requires_schema_in_instructions": True}
_ANSWER = Function(
    "answer",
    "Answer in words, when none of the other functions can be used.",
    {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
)


async def with_tools(case: Case, base_url: str, options: dict[str, object]) -> Attempt:
    """Its agent loop: native tools, one call at a time, validated against their schemas and retried."""
    result = Attempt()
    tools = [_tool(function, result) for function in case.functions]
    responses = await _run(case, base_url, options, result, tools=tools)
    result.invalid_steps += sum(not _is_valid(case, response) for response in responses)
    return result


async def with_structured_output(case: Case, base_url: str, options: dict[str, object]) -> Attempt:
    """One decision as a union of outputs, which the server enforces. It is not a loop: no tool runs.

    A decision is counted as a call if it fits its schema, as an application would go on to make it.
    """
    result = Attempt()
    functions = {function.name: function for function in (*case.functions, _ANSWER)}
    union = [StructuredDict(dict(f.parameters), f.name, f.description) for f in functions.values()]
    responses = await _run(case, base_url, options, result, output_type=NativeOutput(union))
    valid = False
    if result.ending == "completed":
        chosen = json.loads(responses[-1].text)["result"]
        valid = jsonschema.Draft202012Validator(functions[chosen["kind"]].parameters).is_valid(chosen["data"])
        if valid and chosen["kind"] != _ANSWER.name:
            result.calls.append((chosen["kind"], chosen["data"]))
    result.invalid_steps = result.steps - valid
    return result


async def _run(
    case: Case, base_url: str, options: dict[str, object], result: Attempt, **set_up: object
) -> list[ModelResponse]:
    provider = OpenAIProvider(base_url=base_url, api_key="unused")
    settings = {"temperature": 0, "max_tokens": MAX_TOKENS, "parallel_tool_calls": False}
    agent = Agent(
        OpenAIChatModel(NAME, provider=provider, profile=_PROFILE),
        instructions=INSTRUCTIONS,
        retries=MAX_CORRECTIONS,
        model_settings={**settings, "extra_body": options},
        **set_up,
    )
    limits = UsageLimits(request_limit=MAX_STEPS)
    async with provider.client, agent.iter(case.message, usage_limits=limits) as run:
        try:
            async for _ in run:
                if case.one_call and result.calls:
                    break
            result.answer = str(run.result.output) if run.result else None
            result.ending = "completed" if run.result else "called"
        except AgentRunError as error:
            result.ending = type(error).__name__
        responses = [message for message in run.all_messages() if isinstance(message, ModelResponse)]
    unparsed = result.ending == "ModelHTTPError"  # the server could not parse what the model wrote
    result.steps, result.invalid_steps = len(responses) + unparsed, int(unparsed)
    result.input_tokens = sum(response.usage.input_tokens for response in responses)
    result.output_tokens = sum(response.usage.output_tokens for response in responses)
    return responses


def _tool(function: Function, result: Attempt) -> Tool:
    def validate(_: RunContext, /, **arguments: object) -> None:
        """`from_schema` alone would run a call whatever its arguments."""
        try:
            jsonschema.validate(arguments, function.parameters)
        except jsonschema.ValidationError as error:
            raise ModelRetry(error.message) from None

    run = result.recording(function)
    return Tool.from_schema(
        run, function.name, function.description, function.parameters, args_validator=validate
    )


def _is_valid(case: Case, response: ModelResponse) -> bool:
    """Whole, and either calls that fit their schemas or text that is not a call gone wrong."""
    if response.finish_reason == "length":
        return False
    if response.tool_calls:
        return all(_fits(case, call) for call in response.tool_calls)
    return bool((response.text or "").strip()) and '"arguments"' not in response.text


def _fits(case: Case, call: ToolCallPart) -> bool:
    schemas = [function.parameters for function in case.functions if function.name == call.tool_name]
    return any(jsonschema.Draft202012Validator(schema).is_valid(call.args_as_dict()) for schema in schemas)
