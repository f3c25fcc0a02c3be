"""Checked by mypy, never run. Strict mode reports an ignore that is not needed, so each proves an error."""

from typing import Any, assert_type

from pydantic import BaseModel

import jingwei
from jingwei import Agent, Budget, Event, Model, Pending, ToolContext, Turn, TurnHandle, TurnReport, tool
from jingwei.testing import ScriptedModel, call, kill_worker_in, local


class City(BaseModel):
    name: str


@tool
def bare(text: str) -> int:
    return len(text)


@tool(effect="read_only", timeout=5)
async def with_options(text: str, context: ToolContext) -> list[str]:
    return [text, context.call_key]


model = Model.ollama("name")
plain = Agent("plain", model=model, tools=[bare, with_options, jingwei.read_result], budget=Budget(steps=4))
atlas = Agent("atlas", model=model, tools=[plain, plain.as_tool("other", approval=True)], output=City)
assert_type(atlas, Agent[City])
assert_type(plain, Agent[Any])
assert_type(Agent("many", model=model, output=list[City]), Agent[list[City]])
assert_type(Agent("schema", model=model, output={"type": "object"}), Agent[Any])
assert_type(bare("text"), int)


async def output_is_inferred() -> None:
    async with jingwei.embedded(atlas, plain) as client:
        turn = await client.run(atlas, "Hello")
        assert_type(turn, TurnReport[City])
        assert_type(turn.output, City | None)
        assert_type(turn.pending, Pending | None)
        assert_type((await client.reply(turn, "Yes")).output, City | None)
        assert_type((await client.approve(turn)).output, City | None)
        assert_type(await client.deny(turn), TurnReport[City])
        assert_type(await client.resume(turn), TurnReport[City])
        assert_type(await client.resolve(turn, not_executed=True), TurnReport[City])
        assert_type(await client.run("atlas", "Hello"), TurnReport[Any])

        handle = await client.start(atlas, "Hello")
        assert_type(handle, TurnHandle[City])
        assert_type(await handle.result(), TurnReport[City])
        async for event in handle.watch():
            assert_type(event, Event)


async def custom(turn: Turn) -> City:
    assert_type(await turn.generate("Say something"), str)
    return assert_type(await turn.generate("Name a city", City), City)


async def clients() -> None:
    async with await jingwei.connect() as client, jingwei.Worker(client, [atlas, plain]):
        assert_type(client, jingwei.Client)
    with ScriptedModel(call(bare, text="a"), "Done.", lambda request: "Again.") as script:
        async with local(atlas) as first, kill_worker_in(bare, agent="app:atlas", model=script) as second:
            assert_type((first, second), tuple[jingwei.Client, jingwei.Client])


async def mistakes_are_caught(client: jingwei.Client) -> None:
    bare(1)  # type: ignore[arg-type]
    tool(effect="readonly")  # type: ignore[call-overload]
    Agent("a", model="name")  # type: ignore[arg-type]
    Budget(step=4)  # type: ignore[call-arg]
    jingwei.Agnet  # type: ignore[attr-defined]  # noqa: B018
    await client.run(atlas, "Hello", if_waiting="queue")  # type: ignore[arg-type]


def the_synchronous_client_infers_the_same() -> None:
    with jingwei.sync.connect("host:7233", store="sqlite:///j.db") as client:
        assert_type(client, jingwei.sync.Client)
        with jingwei.sync.worker(client, [atlas], pools=["search"]):
            turn = client.run(atlas, "Hello")
        assert_type(turn, TurnReport[City])
        assert_type(client.approve(turn).output, City | None)
        assert_type(client.run("atlas", "Hello"), TurnReport[Any])
        assert_type(client.start(atlas, "Hello").result(), TurnReport[City])
        assert_type(client.answer(turn, "approve"), jingwei.sync.TurnHandle[City])
        assert_type(next(client.watch("session")), Event)
        assert_type(next(client.inbox(kind="approval")), jingwei.InboxItem)
        client.run(atlas, "Hello", if_waiting="queue")  # type: ignore[arg-type]
    jingwei.sync.embedded(atlas, fodler=".")  # type: ignore[call-arg]
