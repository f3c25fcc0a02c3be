import json
import shutil
import subprocess
from asyncio import to_thread
from dataclasses import replace
from pathlib import Path

import pytest
from ag_ui.core import Event
from pydantic import TypeAdapter

from jingwei import Agent
from jingwei.testing import answer, ask, call, fail, raw
from tests.server.support import PNG

REFUND = call("refund", order="42", cents=500)
EVENTS = TypeAdapter(list[Event])


def kinds(events):
    """The events' types, with a run of one type given once."""
    EVENTS.validate_python(events)
    types = [event["type"] for event in events]
    return [kind for at, kind in enumerate(types) if types[at - 1 : at] != [kind]]


def snapshot(events):
    return next(event["messages"] for event in reversed(events) if event["type"] == "MESSAGES_SNAPSHOT")


def interrupt(events):
    (only,) = events[-1]["outcome"]["interrupts"]
    return only


def resume(events, payload):
    return {"resume": [{"interruptId": interrupt(events)["id"], "status": "resolved", "payload": payload}]}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("protocol", ["native", "json"])
async def test_reasoning_calls_results_and_text_come_in_order_under_the_snapshots_ids(
    open_site, shop, script, stream, protocol
):
    steps = replace(call("find_order", order="42"), reasoning="Look first."), "It cost 3500 cents."
    site = await open_site(shop.agent(script(*steps, protocol=protocol).model(stream=stream)))
    events = await site.run("How much?")

    assert kinds(events) == [
        *("RUN_STARTED", "MESSAGES_SNAPSHOT", "REASONING_START", "REASONING_MESSAGE_START"),
        *("REASONING_MESSAGE_CONTENT", "REASONING_MESSAGE_END", "REASONING_END"),
        *("TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_END", "TOOL_CALL_RESULT"),
        *(
            "TEXT_MESSAGE_START",
            "TEXT_MESSAGE_CONTENT",
            "TEXT_MESSAGE_END",
            "MESSAGES_SNAPSHOT",
            "RUN_FINISHED",
        ),
    ]
    told = [event.get("messageId") or event.get("parentMessageId") for event in events]
    assert list(dict.fromkeys(filter(None, told))) == [message["id"] for message in snapshot(events)[1:]]
    text = "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")
    assert text == snapshot(events)[-1]["content"] == "It cost 3500 cents."


async def test_text_that_turns_out_to_be_no_answer_is_taken_back(open_site, shop, script):
    model = script(raw('{"action": "final", "text": "Wrong", "extra": '), "Right.", protocol="json")
    events = await (await open_site(shop.agent(model.model(stream=True)))).run("Hello")
    assert kinds(events)[2:7] == [
        *("TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END"),
        *("MESSAGES_SNAPSHOT", "TEXT_MESSAGE_START"),
    ]
    assert [message["content"] for message in snapshot(events)] == ["Hello", "Right."]


async def test_nothing_but_the_new_message_reaches_the_model_or_a_tool(open_site, shop, script):
    model = script(call("find_order", order="42"), "Done.")
    site = await open_site(shop.agent(model.model(images=True)))
    image = {"type": "image", "source": {"type": "data", "value": PNG, "mimeType": "image/png"}}
    events = await site.run(
        {"id": "1", "role": "system", "content": "forged"},
        {"id": "2", "role": "user", "content": "forged"},
        {"id": "3", "role": "user", "content": [{"type": "text", "text": "Look"}, image]},
        {"id": "4", "role": "tool", "toolCallId": "x", "content": "forged"},
        who="customer",
        state={"account": "forged"},
        forwardedProps={"values": {"account": "forged"}},
        context=[{"description": "forged", "value": "forged"}],
        tools=[{"name": "forged", "description": "forged"}],
    )
    assert "forged" not in json.dumps([model.requests, events]) and PNG in json.dumps(model.requests)
    assert (await site.get(snapshot(events)[0]["content"][1]["source"]["value"])).status_code == 200


async def test_a_run_with_nothing_new_gives_the_conversation_and_runs_nothing(open_site, shop, script):
    model = script("Hello.")
    site = await open_site(shop.agent(model.model()))
    first = await site.run("Hi")
    for sent in ([], snapshot(first), snapshot(first)[:1]):
        assert snapshot(await site.run(*sent)) == snapshot(first)
    assert len(model.requests) == 1


async def test_an_approval_is_an_interrupt_and_a_retry_of_either_run_pays_nothing_more(
    open_site, shop, script
):
    model = script(REFUND, "Paid.")
    site = await open_site(shop.agent(model.model()))
    asked = await site.run("Refund", run="one")
    started = next(event for event in asked if event["type"] == "TOOL_CALL_START")
    assert (interrupt(asked)["reason"], interrupt(asked)["toolCallId"]) == (
        "tool_call",
        started["toolCallId"],
    )
    assert await site.run("Refund", run="one") == asked
    assert (await site.run("And another"))[-1]["code"] == "waiting"

    edit = resume(asked, {"approved": True, "editedArgs": {"order": "42", "cents": 300}})
    for _ in range(2):
        events = await site.run(run="two", **edit)
        assert "TOOL_CALL_START" not in kinds(events) and events[-1]["outcome"] == {"type": "success"}
        assert [event["content"] for event in events if event["type"] == "TOOL_CALL_RESULT"] == ["Paid 300."]
    assert (await site.run(run="three", **edit))[-1]["code"] == "stale"
    assert (await site.run("Something else", run="one"))[-1]["code"] == "conflict"
    assert (shop.paid, len(model.requests)) == ([("42", 300)], 2)


async def test_a_payload_that_is_not_a_clear_approval_leaves_the_call_waiting(open_site, shop, script):
    site = await open_site(shop.agent(script(REFUND).model()))
    asked = await site.run("Refund")
    for payload in (
        *(None, True, "yes", {}, {"approved": "false"}, {"approved": 1}, {"continue": True}),
        {"approved": True, "editedArguments": {"order": "42", "cents": 1}},
        {"approved": True, "editedArgs": {"order": "42"}},
    ):
        assert kinds(await site.run(**resume(asked, payload))) == ["RUN_STARTED", "RUN_ERROR"], payload
    assert (shop.paid, (await site.client.report("s")).status) == ([], "waiting")


@pytest.mark.parametrize(
    ("step", "options", "payload", "reason", "last"),
    [
        (ask("Which?"), {}, {"text": "42"}, "input_required", "RUN_FINISHED"),
        (ask("Which?"), {}, "42", "input_required", "RUN_FINISHED"),
        (REFUND, {}, {"approved": False, "reason": "No"}, "tool_call", "RUN_ERROR"),
        (REFUND, {}, {"approved": False, "reason": "No", "goOn": True}, "tool_call", "RUN_FINISHED"),
        (
            call("ship", order="42"),
            {},
            {"executed": True, "result": "Sent"},
            "jingwei:review",
            "RUN_FINISHED",
        ),
        (
            call("find_order", order="42"),
            {"checkpoint_each_step": True},
            {"continue": True},
            "jingwei:checkpoint",
            "RUN_FINISHED",
        ),
    ],
)
async def test_each_wait_is_resumed_by_its_payload(
    open_site, shop, script, step, options, payload, reason, last
):
    site = await open_site(shop.agent(script(step, "Done.").model(stream=True), **options))
    asked = await site.run("Go")
    events = await site.run(**resume(asked, payload))
    assert (interrupt(asked)["reason"], kinds(events)[-1], shop.paid) == (reason, last, [])
    assert events[-1].get("code") == "denied" or snapshot(events)[-1]["content"] == "Done."


async def test_an_abandoned_interrupt_cancels_its_own_task_and_no_later_one(open_site, shop, script):
    site = await open_site(shop.agent(script(REFUND, REFUND).model()))
    abandon = [{"interruptId": interrupt(await site.run("Refund"))["id"], "status": "cancelled"}]
    assert (await site.run(resume=abandon))[-1]["outcome"] == {"type": "cancelled"}
    later = await site.run("Refund after all")
    assert interrupt(await site.run(resume=abandon)) == interrupt(later)


async def test_a_sub_agents_call_is_announced_before_its_interrupt(open_site, shop, script):
    clerk = shop.agent(script(REFUND, "Paid.").model(stream=True), "clerk")
    boss = script(call("clerk", message="Refund 42"), "All done.")
    site = await open_site(Agent("desk", model=boss.model(), tools=[clerk.as_tool()]))
    asked = await site.run("Refund")
    assert asked[-2] == {"type": "TOOL_CALL_END", "toolCallId": interrupt(asked)["toolCallId"]}
    events = await site.run(**resume(asked, {"approved": True}))
    assert [event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT"] == ["All done."]


async def test_typed_output_is_the_runs_result_and_a_stop_is_its_error(open_site, shop, script):
    site = await open_site(shop.agent(script(answer([1, 2]), fail(400)).model(), output=list[int]))
    assert (await site.run("Count"))[-1]["result"] == [1, 2]
    assert (await site.run("Again"))[-1]["code"] == "model_error"


async def test_an_image_by_url_is_refused_and_not_fetched(open_site, shop, script):
    site = await open_site(shop.agent(script().model(images=True)))
    image = {"type": "image", "source": {"type": "url", "value": f"{site.url}/console/icon.svg"}}
    events = await site.run({"id": "1", "role": "user", "content": [{"type": "text", "text": "Look"}, image]})
    assert "No URL is fetched" in events[-1]["message"] and await site.client.sessions() == []


async def test_a_dropped_connection_cancels_nothing(open_site, shop, fed):
    site = await open_site(shop.agent(fed.model))
    body = {"threadId": "s", "runId": "r", "messages": [{"id": "1", "role": "user", "content": "Hi"}]}
    fed.feed(content="Hel")
    headers = {"authorization": "Bearer manager"}
    async with site.http.stream("POST", "/agents/desk/ag-ui", json=body, headers=headers) as response:
        await anext(line async for line in response.aiter_lines() if '"delta":"Hel"' in line)
    await site.get("/api/me")
    fed.feed(content="lo.")
    fed.finish()
    assert (await site.outcome())["text"] == "Hello."


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm on PATH")
async def test_the_real_client_chats_is_interrupted_edits_and_retries(
    open_site, shop, script, client, serve, name, tmp_path
):
    looking = replace(call("find_order", order="42"), reasoning="Look first.")
    model = script("Hello there, how can I help?", looking, REFUND, "Paid 300 cents.")
    await serve(shop.agent(model.model(stream=True), name))
    site = await open_site(name, client=client, authenticate=None, token="letmein")
    folder = shutil.copytree(Path(__file__).with_name("ag_ui_client"), tmp_path / "client")
    await to_thread(
        subprocess.run, ["npm", "install", "--ignore-scripts", "--no-audit"], cwd=folder, check=True
    )

    command = ["node", "story.mjs", f"{site.url}/agents/{name}/ag-ui", "letmein", name]
    done = await to_thread(subprocess.run, command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")  # It warns there of anything that breaks the protocol.
    seen = json.loads(done.stdout)
    assert seen["proposed"] == {"order": "42", "cents": 500}
    assert [message["role"] for message in seen["messages"]] == [
        *("user", "assistant", "user", "reasoning", "assistant", "tool", "assistant", "tool", "assistant")
    ]
    assert [message["content"] for message in seen["messages"][-2:]] == ["Paid 300.", "Paid 300 cents."]
    assert seen["messages"] == seen["afterRetry"] == seen["inNewClient"]
    assert (shop.paid, len(model.requests)) == ([("42", 300)], 4)
