"""A worker in the caller's process gives a completed report before its run has closed."""

import asyncio

from jingwei import Agent
from jingwei.client.history import report_in


async def test_it_is_the_report_that_temporal_and_the_journal_give(client, serve, script, name):
    await serve(Agent(name, model=script("Hello").model()))
    handle = await client.start(name, "Hi", session=name)
    first, second = await asyncio.gather(handle.result(), handle.result())
    assert not await client.transport.is_open(name)
    history = await client.transport.temporal.get_workflow_handle(name).fetch_history()
    assert first == second == await client.report(name) == await report_in(history.events[-1], None)


async def test_the_session_is_free_as_soon_as_the_report_is_given(client, serve, script, name):
    await serve(Agent(name, model=script(lambda _: "Hello").model()))
    for _ in range(5):
        for message in ("One", "Two"):
            assert (await client.run(name, message, session=name)).text == "Hello"
        await client.delete(name)
    assert await client.sessions() == []
