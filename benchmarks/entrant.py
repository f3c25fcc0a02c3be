"""Jingwei's entry in a side-by-side race: the public API, with only the limits that the work needs raised.

The race supplies the module `work`. The journal is SQLite, unless `work.STORE` names another.
"""

from contextlib import asynccontextmanager

import work

import jingwei
from jingwei import Agent, Budget, Model, tool


@asynccontextmanager
async def runner():
    model = Model(
        "scripted", base_url=work.MODEL_URL, native_tools=True, context_window=400_000, concurrency=64
    )
    agent = Agent(
        "racer",
        model=model,
        instructions=work.INSTRUCTIONS,
        tools=[tool(work.record, effect="write")],
        max_steps=128,
        budget=Budget(input_tokens=50_000_000),
    )
    store = getattr(work, "STORE", None) or f"sqlite:///{work.SCRATCH}/journal.db"
    async with (
        await jingwei.connect(work.TEMPORAL, store=store) as client,
        jingwei.Worker(client, [agent]),
    ):

        async def run_turn(prompt):
            turn = await client.run("racer", prompt)
            if turn.status != "completed":
                raise RuntimeError(turn.message)
            return turn.text

        yield run_turn
