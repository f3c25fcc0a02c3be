"""The pydantic-ai agent. In the workflow's own module, the sandbox would build it again for every run."""

import work
from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import TemporalDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

_provider = OpenAIProvider(api_key="unused", base_url=work.MODEL_URL)

AGENT = Agent(
    OpenAIChatModel("scripted", provider=_provider),
    name="racer",
    instructions=work.INSTRUCTIONS,
    tools=[work.record],
    capabilities=[TemporalDurability()],
)
