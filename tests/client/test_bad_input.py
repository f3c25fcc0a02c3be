"""Bad input gets a sentence that names its cause, and never leaves a workflow retrying."""

import asyncio
import socket

import pytest
from temporalio.client import WorkflowFailureError

import jingwei
from jingwei import Agent, Budget, ConfigError, Model, NoWorker, Refused, SessionBusy, SessionWaiting, Tool
from jingwei.testing import ask

pytestmark = pytest.mark.temporal

MODEL = Model("unused", base_url="http://127.0.0.1/v1", native_tools=True)


def schema_tool(schema, name="t"):
    return Tool(name, parameters=schema, run=dict)


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


async def start_raw(rig, *arguments, session=None):
    await rig.client.transport.until_closed(rig.name)
    queue = f"jingwei.{rig.name}"
    return await rig.temporal.start_workflow(
        "JingweiTurn", args=arguments, id=session or rig.name, task_queue=queue
    )


async def failure_of(handle):
    with pytest.raises(WorkflowFailureError) as failure:
        await asyncio.wait_for(handle.result(), 30)
    return failure.value.cause


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Agent("a", model=MODEL, max_steps=0), "max_steps"),
        (lambda: Agent("a", model=MODEL, max_steps=1025), "max_steps"),
        (lambda: Agent("a", model=MODEL, max_corrections=-1), "max_corrections"),
        (lambda: Agent("a", model=MODEL, repeat_limit=1), "repeat_limit"),
        (lambda: Agent("a", model=MODEL, tools=[schema_tool({}), schema_tool({})]), "two tools"),
        (lambda: Agent("a", model=MODEL, tools=[schema_tool({}, "ask_user")]), "reserved"),
        (lambda: Agent("a", model=Model("m", base_url=MODEL.base_url)), "neither"),
        (lambda: Budget(steps=-1), "steps"),
        (lambda: Budget(active_seconds=float("inf")), "active_seconds"),
        (lambda: Budget(stepz=1), "stepz"),
        (lambda: schema_tool({"properties": {"a": {"type": "text"}}}), "parameters"),
        (lambda: schema_tool({"properties": {"a": {"$ref": "other.json"}}}), r"\$ref"),
    ],
)
def test_a_wrong_setting_is_named_where_it_is_written(make, cause):
    with pytest.raises(ConfigError, match=cause):
        make()


async def test_a_bad_request_is_refused_before_anything_starts(rig):
    await rig.serve("Done", model={"context_window": 200_000})
    for options, cause in [
        ({"message": ""}, "empty"),
        ({"message": " \r\n"}, "empty"),
        ({"message": None}, "empty"),
        ({"message": "中" * 21846}, "limit"),
        ({"session": ""}, "Session"),
        ({"session": "x" * 256}, "Session"),
        ({"session": "a\0b"}, "Session"),
        ({"request_id": ""}, "request ID"),
        ({"values": {"a": object()}}, "JSON"),
        ({"values": {"a": float("nan")}}, "JSON"),
        ({"values": {"a": "x" * 70_000}}, "limit"),
        ({"values": ["a"]}, "values"),
        ({"budget": {"steps": 1}}, "Budget"),
        ({"if_waiting": "maybe"}, "if_waiting"),
    ]:
        with pytest.raises(Refused, match=cause):
            await rig.run(**options)
    assert (await rig.client.sessions(), rig.model.requests) == ([], [])
    assert (await rig.run("x " * 32768)).text == "Done"


async def test_every_command_names_an_unknown_session(client):
    for attempt in (
        client.report("nobody"),
        client.reply("nobody", "hello"),
        client.approve("nobody"),
        client.resolve("nobody", not_executed=True),
        client.cancel("nobody"),
        client.grant("nobody", Budget(steps=1), by="me", why="more"),
        client.delete("nobody"),
        anext(client.watch("nobody")),
        anext(client.export("nobody")),
    ):
        with pytest.raises(Refused, match="no Session 'nobody'"):
            await attempt


async def test_a_busy_or_waiting_session_refuses_a_new_task(rig):
    await rig.serve(rig.gate.step(ask("Which?")), "Done")
    handle = await rig.start()
    await rig.gate.reached()
    with pytest.raises(SessionBusy):
        await rig.run("Second")
    rig.gate.open()
    turn = await handle.result()
    with pytest.raises(SessionWaiting) as refusal:
        await rig.run("Third")
    assert refusal.value.pending == turn.pending
    assert rig.counts(await rig.client.reply(turn, "This")) == (2, 0, 0)
    assert "Second" not in rig.prompt() and "Third" not in rig.prompt()


async def test_an_agent_with_no_worker_is_named_and_leaves_no_run_behind(rig):
    await rig.serve("Done")
    with pytest.raises(NoWorker, match=f"'{rig.name}x'.*Served now: {rig.name}"):
        await rig.client.run(f"{rig.name}x", "Go", session=rig.name)
    assert (await rig.run()).text == "Done"


async def test_temporal_being_down_is_named(store, closed_port):
    with pytest.raises(jingwei.Unavailable, match=f"Temporal at 127.0.0.1:{closed_port}"):
        await jingwei.connect(f"127.0.0.1:{closed_port}", store=store)


async def test_a_model_server_that_is_down_is_named(rig, closed_port):
    await rig.serve(model={"base_url": f"http://127.0.0.1:{closed_port}/v1", "retries": 1})
    turn = await rig.run()
    assert (turn.stop_reason, turn.usage.model_requests) == ("model_error", 2)
    assert str(closed_port) in turn.message


async def test_malformed_workflow_input_fails_the_run_with_a_type(rig):
    await rig.serve("Done")
    ids = {"session_id": "s", "task_id": "t", "turn_id": "t", "agent": "a"}
    inputs = [
        *([], ["text"], [None], [b"\xff"], [{}], [{"message": 1}], [{"message": "Go", "extra": 1}]),
        [{"message": "x" * 70_000}],
        [{"message": "Go", "budget": {"steps": -1}}],
        [{"message": "Go", "budget": {"unknown_usage": 1}}],
        [{"answer": {"to": "0" * 16 + ".1", "text": "to nothing"}}],
        [{"report": ids | {"status": "completed"}}],
        [{"report": ids | {"status": "waiting", "pending": ids | {"kind": "question", "expires_at": 1}}}],
    ]
    handles = [await start_raw(rig, *given, session=f"{rig.name}-{n}") for n, given in enumerate(inputs)]
    types = {str(given)[:80]: (await failure_of(h)).type for given, h in zip(inputs, handles, strict=True)}
    assert types == dict.fromkeys(types, "invalid_input")
    assert (rig.model.requests, await rig.client.sessions()) == ([], [])


async def test_a_plain_temporal_client_runs_a_turn_and_an_old_request_cannot_run_again(rig):
    await rig.serve("First", "Second")
    request = {"message": "Go", "request_id": "one", "budget": {"steps": 3}}
    for _ in range(2):
        assert (await (await start_raw(rig, request)).result())["text"] == "First"
    second = await rig.run()
    assert (await failure_of(await start_raw(rig, request))).type == "superseded"
    assert (len(rig.model.requests), await rig.client.report(rig.name)) == (2, second)


@pytest.mark.parametrize("version", ["99", "next"])
async def test_a_journal_of_an_unknown_version_is_refused_and_left_alone(rig, temporal, store, version):
    rig.sql("UPDATE jingwei_meta SET value = ? WHERE name = 'version'", version)
    with pytest.raises(jingwei.Unavailable, match=f"version {version}.*Upgrade"):
        await jingwei.connect(temporal.address, store=store)
    assert rig.sql("SELECT value FROM jingwei_meta WHERE name = 'version'") == [(version,)]


@pytest.mark.parametrize("body", [b'{"version":2}', b"{}", b'{"version":', b"[]"])
async def test_a_record_that_cannot_be_read_stops_the_turn_before_inference(rig, body):
    await rig.serve("First", "Second")
    await rig.run()
    rig.sql("UPDATE jingwei_records SET body = ? WHERE key LIKE '%/said'", body)
    await rig.deploy()  # A worker does not read again what it remembers.
    turn = await rig.run()
    assert (turn.stop_reason, len(rig.model.requests)) == ("record_failed", 1), turn.message
    with pytest.raises(jingwei.Unavailable, match="/said"):
        await rig.records()
