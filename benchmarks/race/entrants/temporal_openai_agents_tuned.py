"""The OpenAI Agents SDK with two speed-ups: inference as a local activity, and eager workflow start."""

import temporal_openai_agents


def runner():
    return temporal_openai_agents.runner(local_inference=True, eager=True)
