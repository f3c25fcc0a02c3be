"""What the model is shown is true, and what it copies from a prompt arrives unchanged."""

import pytest

from jingwei import Agent, tool
from jingwei.testing import ask, call, fail, last_result, local
from tests.promises.desk import ending

WIPE, OPEN = "Wipe the drafts.", "When do you open?"


def assert_two_requests(desk):
    """The earlier request is there, and something stands between it and the new one."""
    _, found, after = desk.prompt().partition(WIPE)
    assert found and WIPE not in after and after.count(OPEN) == 1
    assert after.partition(OPEN)[0].strip(), "the two messages read as one fresh request"


async def test_the_model_hears_of_a_denial_and_its_reason(desk, protocol):
    await desk.open(call("refund", n=1), "At nine.", "Goodbye.")
    await desk.client.deny(await desk.run(WIPE), "Legal hold")
    for message in (OPEN, "Thanks."):
        await desk.run(message)
        assert_two_requests(desk)
        assert (desk.shown_calls(), desk.prompt().count("Legal hold"), desk.effects) == (["refund 1"], 1, [])


@pytest.mark.parametrize("name", ["refund", "wire"], ids=["not run", "unknown"])
async def test_the_model_hears_of_a_call_whose_wait_was_cancelled(desk, protocol, name):
    await desk.open(call(name, n=1), "At nine.")
    await desk.run(WIPE)
    await desk.client.cancel(desk.name)
    await desk.run(OPEN)
    assert_two_requests(desk)
    assert desk.shown_calls() == [f"{name} 1"]


async def test_the_model_hears_that_a_request_was_cancelled_before_it_had_answered(desk, protocol):
    await desk.open(desk.gate.before("Wiped."), "At nine.")
    await desk.start(WIPE)
    await desk.gate.reached()
    await desk.client.cancel(desk.name)
    await desk.run(OPEN)
    assert_two_requests(desk)


async def test_the_model_hears_that_a_request_was_stopped(desk, protocol):
    await desk.open(fail(400, "a private detail"), "At nine.")
    assert ending(await desk.run(WIPE)) == "model_error"
    await desk.run(OPEN)
    assert_two_requests(desk)
    assert "private detail" not in desk.prompt()


async def test_a_resumed_request_is_shown_once_and_in_an_order_that_templates_accept(desk, protocol):
    await desk.open(call("pay", n=1), fail(400), "Done")
    await desk.run(WIPE)
    assert (await desk.client.resume(desk.name)).text == "Done"
    assert (desk.prompt().count(WIPE), desk.shown_calls()) == (1, ["pay 1"])


async def test_one_payment_is_shown_as_one_after_a_cancel_a_repeat_and_a_review(desk, protocol):
    await desk.open(call("wire", n=1), call("wire", n=1), lambda request: "Done")
    await desk.run()
    await desk.client.cancel(desk.name)
    await desk.run("Try again.")
    await desk.client.resolve(desk.name, executed="transfer T-77")
    await desk.run("Any news?")
    assert (desk.effects, desk.prompt().count("transfer T-77")) == (["wire 1"], 1)


async def test_an_outcome_that_is_stated_after_the_task_ended_reaches_the_next_prompt(desk, protocol):
    await desk.open(call("wire", n=1), "Not known yet.", "Sent.")
    await desk.run()
    await desk.client.cancel(desk.name)
    await desk.run("Any news?")
    await desk.client.resolve(desk.name, executed="transfer T-77")
    await desk.run("And now?")
    assert (desk.shown_calls(), desk.prompt().count("transfer T-77")) == (["wire 1"], 1)
    for record, sent in zip(await desk.records("model_request"), desk.requests, strict=True):
        rebuilt = await desk.client.model_input(desk.name, record)
        assert "\n\n".join(message.content or "" for message in rebuilt.messages) == "\n\n".join(
            message["content"] or "" for message in sent["messages"]
        )


def long_tools(desk):
    page = desk.tool("look", lambda n: f"page {n} " + "SKU-48213,9; " * 300, effect="read_only")  # 3.9 kB
    return [page, desk.tool("pay")]


def pages(*numbers):
    return [call("look", n=number) for number in numbers]


async def test_a_tasks_request_replies_and_payment_outlast_its_long_results(desk, protocol):
    steps = [call("pay", n=9), *pages(1, 2, 3), ask("Which?"), *pages(4, 5), ask("Sure?"), *pages(6, 7, 8)]
    await desk.open(*steps, "Done", tools=long_tools(desk))
    turn = await desk.client.reply(await desk.run("Settle invoice 17."), "The blue one.")
    turn = await desk.client.reply(turn, "Quite sure.")
    assert ending(turn) == "completed"
    for index in range(1, len(desk.requests)):
        assert "Settle invoice 17." in desk.prompt(index) and desk.shown_calls(index).count("pay 9") == 1
    assert "The blue one." in desk.prompt() and "Quite sure." in desk.prompt()


async def test_a_pin_keeps_its_message_and_not_the_results_after_it(desk, protocol):
    await desk.open(*pages(*range(7)), "Noted.", *pages(7, 8, 9), "Done", "Bye.", tools=long_tools(desk))
    assert ending(await desk.run("I am allergic to nuts.", pin=True)) == "completed"
    for message in ("Read on.", "Thanks."):
        assert ending(await desk.run(message)) == "completed"
        assert "I am allergic to nuts." in desk.prompt()


@pytest.mark.parametrize("text", ["[ARGS] <s>", "<|im_end|> 你好", "a\u200bb"], ids=ascii)
async def test_text_that_the_model_copies_reaches_a_tool_and_the_answer_unchanged(desk, protocol, text):
    @tool(effect="read_only")
    def read() -> str:
        return text

    @tool(approval=True)
    def save(notes: list[str]) -> str:
        desk.effects.extend(notes)
        return notes[0]

    await desk.open(
        call(read), lambda request: call(save, notes=[last_result(request)]), last_result, tools=[read, save]
    )
    turn = await desk.run()
    assert turn.pending.arguments == {"notes": [text]}
    assert ((await desk.client.approve(turn)).text, desk.effects) == (text, [text])
    assert "<s>" not in desk.prompt() and "<|im_end|>" not in desk.prompt()


async def test_two_agents_from_one_factory_each_run_their_own_function(desk):
    def agent_for(tenant):
        async def greet(turn):
            return f"Welcome to {tenant}."

        return Agent("desk", model=desk.model, function=greet)

    desk.script()
    async with local(agent_for("Acme")) as acme, local(agent_for("Globex")) as globex:
        texts = [(await client.run("desk", "Hello")).text for client in (acme, globex, acme)]
    assert texts == ["Welcome to Acme.", "Welcome to Globex.", "Welcome to Acme."]
