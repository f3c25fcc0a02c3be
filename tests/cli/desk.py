"""An APP whose model does what the first word of the message says."""

import asyncio
import json
import os
import threading
import time
from pathlib import Path

from jingwei import Agent, Budget, OutcomeUnknown, Prices, ToolContext, tool
from jingwei.testing import ScriptedModel, ask, call

NAME = os.environ.get("DESK", "desk")


@tool(approval=True)
def refund(note: str) -> str:
    print("a tool's own output")
    return f"paid {note}"


@tool
def hold(gate: str) -> str:
    Path(f"{gate}.entered").touch()
    while not Path(gate).exists():
        time.sleep(0.02)
    return "released"


@tool
def lose() -> str:
    raise OutcomeUnknown("the line went dead")


@tool(effect="read_only")
def values(context: ToolContext) -> dict:
    return dict(context.values)


@tool(pool="paint")
def paint() -> int:
    return os.getpid()


def words(content):
    """What the person typed, out of the envelope that a reply comes in."""
    return json.loads(content)["answer"] if content.startswith('{"') else content


def decide(request):
    if isinstance(parts := request["messages"][-1]["content"], list):
        return f"I see {sum(part['type'] == 'image_url' for part in parts)} images."
    said = [words(message["content"]) for message in request["messages"] if message["role"] == "user"]
    if (last := request["messages"][-1])["role"] == "tool":
        if said[-1] == "refund twice":
            return call(refund, note="twice")
        if "Pay less" in last["content"]:
            return call(refund, note="less")
        return f"Done: {last['content'].partition('): ')[2]}"
    match said[-1].partition(" "):
        case "ask", _, question:
            return ask(question)
        case "refund", _, note:
            return call(refund, note=note)
        case "hold", _, gate:
            return call(hold, gate=gate)
        case ("lose" | "values" | "paint") as name, _, _:
            return call(name)
        case first, _, _ if first.startswith("fumble"):
            return call(refund, note=5)
        case "recall", _, _:
            return f"You said {' + '.join(said)}."
        case "stall", _, _:
            threading.Event().wait(60)
    return f"Heard: {said[-1]}"


model = ScriptedModel(decide).model(
    stream=True, context_window=200_000, images=True, prices=Prices(input=2, output=8)
)
desk = Agent(NAME, model=model, tools=[refund, hold, lose, values, paint])
careful = Agent(f"{NAME}-careful", model=model, tools=[values], checkpoint_each_step=True)
poor = Agent(f"{NAME}-poor", model=model, tools=[values], budget=Budget(steps=1))
thrifty = Agent(f"{NAME}-thrifty", model=model, budget=Budget(cost=0.0))


async def main():
    raise AssertionError("the command line ran the APP's own main")


if __name__ == "__main__":
    asyncio.run(main())
