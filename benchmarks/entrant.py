"""Jingwei's entry in a side-by-side race: the public API, with only the limits that the work needs raised.

The race supplies the module `work`. Set RACE_EFFECT=read_only to race with a tool that is safe to repeat.
"""

import os
from contextlib import asynccontextmanager

import work

import jingwei
from jingwei import Agent, Budget, Model, tool


@asynccontextmanager
async def runner(effect=None):
    model = Model(
        "scripted", base_url=work.MODEL_URL, native_tools=True, context_window=400_000, concurrency=64
    )
    agent = Agent(
        "racer",
        model=model,
        instructions=work.INSTRUCTIONS,
        tools=[tool(work.record, effect=effect or os.environ.get("RACE_EFFECT", "write"))],
        max_steps=128,
        budget=Budget(input_tokens=50_000_000),
    )
    async with (
        await jingwei.connect(work.TEMPORAL, store=f"sqlite:///{work.SCRATCH}/journal.db") as client,
        jingwei.Worker(client, [agent]),
    ):

        async def run_turn(prompt):
            turn = await client.run("racer", prompt)
            if turn.status != "completed":
                raise RuntimeError(turn.message)
            return turn.text

        yield run_turn
