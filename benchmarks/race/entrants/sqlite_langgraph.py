"""LangGraph with no server. `durability="sync"` saves each step to SQLite before the next begins."""

from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import work
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.prebuilt import create_react_agent


@asynccontextmanager
async def runner():
    threads = count()
    async with AsyncSqliteSaver.from_conn_string(str(Path(work.SCRATCH, "checkpoints.db"))) as checkpoints:
        racer = create_react_agent(
            ChatOpenAI(model="scripted", api_key="unused", base_url=work.MODEL_URL),
            tools=[work.record],
            prompt=work.INSTRUCTIONS,
            checkpointer=checkpoints,
        )

        async def run_turn(prompt):
            ended = await racer.ainvoke(
                {"messages": [{"role": "user", "content": prompt}]},
                {"recursion_limit": 1000, "configurable": {"thread_id": str(next(threads))}},
                durability="sync",
            )
            return ended["messages"][-1].content

        yield run_turn
