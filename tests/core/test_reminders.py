import asyncio

import pytest
from structlog.testing import capture_logs

from jingwei import Agent, tool
from jingwei.activities import host_hooks
from jingwei.activities.telling import tell
from jingwei.core.work import Address, Tell
from jingwei.testing import ask, call, local
from jingwei.workflows import turn as turn_workflow
from tests.promises.waiting import until


@tool(approval=True)
def pay(cents: int) -> str:
    return "paid"


async def test_the_hook_hears_of_each_wait_once_with_all_that_a_message_needs(script):
    told = []
    model = script(ask("Which one?"), call(pay, cents=5), "Done.")
    async with local(Agent("clerk", model=model.model(), tools=[pay], on_wait=told.append)) as client:
        asked = await client.run("clerk", "请付款", labels={"tenant": "acme"}, values={"channel": "#ap"})
        await until(lambda: told)
        held = await client.reply(asked, "That one")
        await until(lambda: told[1:])
        assert (await client.approve(told[1].pending)).text == "Done."

    assert [(waiting.pending, waiting.reminder) for waiting in told] == [
        (asked.pending, 0),
        (held.pending, 0),
    ]
    assert told[0].key != told[1].key
    assert (told[1].request, told[1].labels, told[1].values) == (
        "请付款",
        {"tenant": "acme"},
        {"channel": "#ap"},
    )


@pytest.mark.parametrize("ending", ["approve", "cancel"])
async def test_reminders_have_keys_of_their_own_and_end_with_the_wait(script, ending):
    told = []
    model = script(call(pay, cents=5), "Done.", call(pay, cents=6))
    agent = Agent("clerk", model=model.model(), tools=[pay], on_wait=told.append, remind_every=0.02)
    async with local(agent) as client:
        await client.run(agent, "Pay", session="s")
        await until(lambda: told[2:])
        await getattr(client, ending)("s")
        model.steps[:] = [call(pay, cents=6)]
        await client.run(agent, "Pay", session="clock")
        await until(lambda: [waiting.pending.session_id for waiting in told[-3:]] == ["clock"] * 3)

    numbers = [waiting.reminder for waiting in told if waiting.pending.session_id == "s"]
    assert numbers == sorted(set(numbers)) and len({waiting.key for waiting in told}) == len(told)


async def test_a_hook_that_fails_is_tried_again_under_its_key_and_its_text_is_not_logged(script):
    keys = []

    def post(waiting):
        keys.append(waiting.key)
        if len(keys) == 1:
            raise ConnectionError("https://chat.example/hooks/SECRET refused")

    async with local(Agent("clerk", model=script(ask("Which?"), "Done.").model(), on_wait=post)) as client:
        with capture_logs() as logs:
            turn = await client.run("clerk", "Go")
            await until(lambda: keys[1:])
        assert (await client.reply(turn, "That one")).text == "Done."
    assert keys == [f"{turn.turn_id}/0"] * 2
    (failure,) = [entry for entry in logs if entry["event"] == "wait.tell_failed"]
    assert "ConnectionError" in failure["cause"] and "SECRET" not in str(logs)


async def test_a_wait_that_was_answered_first_is_not_announced(script):
    told = []
    model = script(ask("Which?"), "Done.")
    async with local(Agent("clerk", model=model.model(), on_wait=told.append)) as client:
        turn = await client.run("clerk", "Go", session="s")
        await until(lambda: told)
        await client.reply(turn, "That one")
        late = Tell(
            at=Address(session="s", turn=turn.turn_id, agent="clerk"), pending=turn.pending, reminder=1
        )
        await tell(client.transport.services, late)
    assert len(told) == 1


async def test_a_hook_that_hangs_does_not_hold_up_the_answer(client, serve, script, name, monkeypatch):
    monkeypatch.setattr(host_hooks, "HOOK_SECONDS", 3600)
    entered, released = asyncio.Event(), asyncio.Event()

    async def hang(waiting):
        entered.set()
        await released.wait()

    await serve(Agent(name, model=script(call(pay, cents=5), "Done.").model(), tools=[pay], on_wait=hang))
    turn = await client.run(name, "Pay")
    await entered.wait()
    turn = await client.approve(turn)
    released.set()
    assert (turn.text, turn.usage.tool_calls, turn.notices) == ("Done.", 1, ())


@pytest.mark.slow
async def test_a_long_wait_keeps_its_history_short_and_its_reminders_in_step(
    client, serve, script, name, monkeypatch
):
    monkeypatch.setattr(turn_workflow, "_MOST_EVENTS_WHILE_PARKED", 30)
    told = []
    model = script(call(pay, cents=5), "Done.")
    await serve(Agent(name, model=model.model(), tools=[pay], on_wait=told.append, remind_every=0.05))
    turn = await client.run(name, "Pay", session=name)
    await until(lambda: len({waiting.key for waiting in told}) >= 6)

    history = await client.transport.temporal.get_workflow_handle(name).fetch_history()
    assert len(history.events) < 50  # Each reminder takes more than 10.
    numbers = [waiting.reminder for waiting in told]
    assert numbers == sorted(numbers)
    assert (await client.approve(turn)).text == "Done."
