"""An application's own workflows. They run in Temporal's sandbox."""

from temporalio import workflow

from jingwei import Budget
from jingwei.temporal import run_turn


@workflow.defn
class Ticket:
    @workflow.run
    async def run(self, agent: str, message: str) -> list[str | None]:
        assert workflow.unsafe.in_sandbox()
        report = await run_turn(agent, message, session=agent, budget=Budget(steps=3))
        return [report.status, report.stop_reason, report.text]
