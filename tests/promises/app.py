"""An APP for the command line. It notes its effects in the folder in which it runs."""

import os

from jingwei import Agent, Model, tool


@tool
def pay(n: int) -> str:
    with open("effects", "a") as effects:
        effects.write(f"pay {n}\n")
    return "paid"


desk = Agent(
    "desk", model=Model("scripted", base_url=os.environ["MODEL_URL"], native_tools=True), tools=[pay]
)
