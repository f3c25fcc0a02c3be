"""Run an agent on its real model over cases, with its writes stubbed."""

from collections.abc import Iterable, Mapping
from typing import Any

from jingwei.core.errors import ConfigError
from jingwei.host.agent import Agent, family
from jingwei.testing.judging import Case, judge
from jingwei.testing.local import local
from jingwei.testing.measures import Evaluation
from jingwei.testing.stubbing import Stubbing


async def evaluate(
    agent: Agent[Any], cases: Iterable[Case], *, stubs: Mapping[str, Any] | None = None
) -> Evaluation:
    """Each case is one Turn of a new Session. No tool runs unless it is `read_only`, and nobody is asked.

    `stubs` gives, by a tool's name, the result that stands for it, or a function of its arguments.
    A write that has none returns "ok".
    """
    cases, stubbing = list(cases), Stubbing(stubs or {})
    family(agent)  # refuses a cycle of sub-agents, which could not be copied
    outcomes = []
    async with local(stubbing.agent(agent)) as client:
        named = {*stubbing.stubs, *(expected.tool for case in cases for expected in case.calls)}
        if unknown := named - stubbing.names:
            raise ConfigError(
                f"Agent {agent.name!r} has no tool {min(unknown)!r} to stub or to expect. "
                f"Its tools are: {', '.join(sorted(stubbing.names)) or 'none'}."
            )
        for case in cases:
            stubbing.calls.clear()
            turn = await client.run(agent.name, case.message, values=case.values)
            answer = turn.text if turn.status == "completed" else None
            ending = turn.stop_reason or (turn.pending.kind if turn.pending else turn.status)
            outcomes.append(judge(case, list(stubbing.calls.values()), answer, ending))
    return Evaluation(tuple(outcomes))
