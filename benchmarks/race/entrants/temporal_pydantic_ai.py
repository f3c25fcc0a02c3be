"""pydantic-ai through its Temporal integration. Only its limit on requests is raised."""

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from pydantic_ai import UsageLimits
    from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow
    from pydantic_ai_parts import AGENT
    from serving import MOST_STEPS, serving


@workflow.defn
class Racer(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (AGENT,)

    @workflow.run
    async def run(self, prompt: str) -> str:
        result = await AGENT.run(prompt, usage_limits=UsageLimits(request_limit=MOST_STEPS))
        return result.output


def runner():
    return serving(Racer, PydanticAIPlugin())
