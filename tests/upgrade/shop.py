"""One application, which both versions run. As a program, it is the released version's last day.

It leaves a Task in each state and is then killed. It may use only what the released manual describes.
"""

import asyncio
import json
import os
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import jingwei
from jingwei import Agent, Budget, Model, OutcomeUnknown, ToolContext, tool


@dataclass(frozen=True)
class Shop:
    name: str
    address: str
    store: str
    folder: str
    model_url: str
    protocol: str

    def session(self, state):
        return f"{self.name}-{state}"

    def note(self, file, line):
        with Path(self.folder, file).open("a") as lines:
            lines.write(json.dumps(line) + "\n")

    def lines(self, file):
        path = Path(self.folder, file)
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def effects(self, state):
        return [effect for session, effect in self.lines("effects") if session == self.session(state)]

    def agents(self):
        def happen(context, effect):
            self.note("effects", [context.session_id, effect])
            return f"receipt for {effect}"

        @tool
        def pay(order: int, context: ToolContext) -> str:
            """Pay for an order."""
            return happen(context, f"pay {order}")

        @tool(approval=True)
        def refund(order: int, context: ToolContext) -> str:
            """Refund an order."""
            return happen(context, f"refund {order}")

        @tool(approval=True)
        def credit(order: int, context: ToolContext, currency: str = "EUR") -> str:
            """Give a credit note."""
            return happen(context, f"credit {order} {currency}")

        @tool
        def wire(order: int, trouble: str, context: ToolContext) -> str:
            """Send money over a bad line."""
            happen(context, f"wire {order}")
            if trouble == "hangs":
                threading.Event().wait(600)
            raise OutcomeUnknown("The line went dead.") if trouble == "unsure" else ValueError("No receipt.")

        async def by_hand(turn):
            receipt = await turn.call("pay", order=1)
            note = await turn.generate(f"Write a note for: {turn.message}")
            await turn.call("refund", order=2)
            return f"{receipt.value}, {note}"

        capability = {"native_tools" if self.protocol == "native" else "json_schema": True}
        model = Model("scripted", base_url=self.model_url, **capability)
        tools = [pay, refund, credit, wire]
        kinds = {
            "plain": {},
            "careful": {"checkpoint_each_step": True},
            "poor": {"budget": Budget(steps=2)},
            "patient": {"wait_timeout": 3600},
            "impatient": {"wait_timeout": 4},
            "custom": {"function": by_hand},
            "parent": {"tools": [pay, Agent("clerk", model=model, tools=tools)]},
        }
        return {
            kind: Agent(f"{self.name}-{kind}", model=model, **{"tools": tools, **options})
            for kind, options in kinds.items()
        }


async def leave_tasks(shop):
    agents = shop.agents()
    async with (
        await jingwei.connect(shop.address, store=shop.store) as client,
        jingwei.Worker(client, list(agents.values())),
    ):

        async def start(state, kind="plain"):
            session = shop.session(state)
            return await client.start(agents[kind], f"Serve <{session}>.", session=session)

        async def run(state, ending, kind="plain"):
            turn = await (await start(state, kind)).result()
            assert (turn.pending.kind if turn.pending else turn.stop_reason) == ending, (state, turn)
            return turn

        async def say_more(turn):
            turn = await client.run(turn.agent, "When do you open?", session=turn.session_id)
            assert turn.status == "completed", turn

        async def refuse_a_signal():
            turn = await run("refused_signal", "approval", "patient")
            workflow = client.transport.temporal.get_workflow_handle(turn.session_id)
            await workflow.signal("answer", {"to": turn.turn_id, "kind": "reply", "text": "yes"})
            while not [r async for r in client.records(turn.session_id, kinds=["answer_refused"])]:
                await asyncio.sleep(0.05)

        async def deny(state):
            await say_more(await client.deny(await run(state, "approval"), "Legal hold"))

        async def fail():
            await say_more(await run("failed_write", "tool_failed"))

        await asyncio.gather(
            run("question", "question"),
            run("approval", "approval"),
            run("default_arguments", "approval"),
            run("checkpoint", "checkpoint", "careful"),
            run("review", "review"),
            run("out_of_budget", "budget_exhausted", "poor"),
            run("sub_agent", "approval", "parent"),
            run("custom_agent", "approval", "custom"),
            run("model_error", "model_error"),
            run("resumed_model_error", "model_error"),
            refuse_a_signal(),
            deny("denied"),
            deny("denied_at_once"),
            fail(),
        )
        await run("expiring", "approval", "impatient")
        await start("killed_in_a_write")
        await start("killed_in_inference")
        while "wire 2" not in shop.effects("killed_in_a_write") or not shop.lines("thinking"):
            await asyncio.sleep(0.02)
        print(jingwei.__file__, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    asyncio.run(leave_tasks(Shop(**json.loads(sys.argv[1]))))
