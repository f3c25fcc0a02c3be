"""The OpenAI Agents SDK through Temporal's plugin for it. Only its limit on steps is raised."""

from datetime import timedelta

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    import agents
    import openai
    import work
    from serving import MOST_STEPS, serving
    from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
    from temporalio.openai_agents.workflow import activity_as_tool


@activity.defn(name="record")
async def record(n: int, size: int) -> str:
    """File entry n, and give a receipt of about this many bytes."""
    return await work.record(n, size)


@workflow.defn
class Racer:
    @workflow.run
    async def run(self, prompt: str) -> str:
        tools = [activity_as_tool(record, start_to_close_timeout=timedelta(minutes=1))]
        racer = agents.Agent("racer", model="scripted", instructions=work.INSTRUCTIONS, tools=tools)
        result = await agents.Runner.run(racer, prompt, max_turns=MOST_STEPS)
        return result.final_output


def runner(*, local_inference=False, eager=False):
    chat_completions = agents.OpenAIProvider(
        openai_client=openai.AsyncOpenAI(api_key="unused", base_url=work.MODEL_URL), use_responses=False
    )
    inference = ModelActivityParameters(use_local_activity=local_inference)
    plugin = OpenAIAgentsPlugin(model_provider=chat_completions, model_params=inference)
    return serving(Racer, plugin, activities=[record], eager=eager)
