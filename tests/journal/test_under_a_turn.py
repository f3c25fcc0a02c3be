"""The journal on each store: awkward text, the host's commands, moving it, and losing it."""

import asyncio
import json
import sys

import pytest
from temporalio.client import WorkflowFailureError

import jingwei
from jingwei import Agent, ConfigError, Refused, Unavailable, Worker, tool
from jingwei.journal.backup import copy
from jingwei.testing import ask, call, raw
from tests.support.postgres import Postgres

pytestmark = pytest.mark.temporal

both_stores = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
AWKWARD = "a\0b ?%s '; -- \r\n 中😀"


@both_stores
async def test_awkward_text_comes_back_as_it_went_in(rig):
    @tool(approval=True)
    def echo(text: str) -> dict:
        return rig.note(text, {text: text + "\ud800", "long": text * 400})

    session = f"会话 {rig.name}/?%s'"
    steps = [ask(AWKWARD), call(echo, text=AWKWARD), AWKWARD]
    await rig.serve(*steps, tools=[echo], model={"stream": True})
    turn = await rig.run(AWKWARD, session=session, values={AWKWARD: AWKWARD}, request_id="请求/1")
    assert turn.pending.question == rig.messages()[-1]["content"] == AWKWARD
    turn = await rig.client.approve(await rig.client.reply(session, AWKWARD), by=AWKWARD)
    assert (turn.text, turn.session_id, rig.ran) == (AWKWARD, session, [AWKWARD])
    assert await rig.client.report(session) == turn
    assert "中😀\ufffd" in rig.prompt()
    assert [found.session_id for found in await rig.client.sessions()] == [session]
    lines = [json.loads(line) async for line in rig.client.export(session)]
    assert [(line["version"], line["seq"]) for line in lines] == [(1, n + 1) for n in range(len(lines))]
    assert lines[-1]["body"]["report"]["text"] == AWKWARD


@both_stores
async def test_a_lone_surrogate_is_refused_from_a_caller_and_runs_no_tool_from_a_model(rig):
    rig.protocol = "json"
    broken = raw('{"action":"call_tool","name":"echo","arguments":{"text":"\\ud800"}}')
    echo = jingwei.Tool("echo", parameters={}, run=lambda text: rig.note(text))
    await rig.serve(broken, ask("Which?"), "Done", tools=[echo])
    for options in ({"message": "\ud800"}, {"values": {"a": "\ud800"}}, {"session": "\ud800"}):
        with pytest.raises(Refused):
            await rig.run(**options)
    turn = await rig.run()
    assert (turn.pending.question, rig.counts(turn)) == ("Which?", (2, 0, 1))
    with pytest.raises(Refused, match="surrogate"):
        await rig.client.reply(turn, "\ud800")
    assert (await rig.client.reply(turn, "Yes")).text == "Done"


@both_stores
async def test_only_idle_sessions_are_deleted_or_pruned(rig):
    client = rig.client
    await rig.serve("Old", "Kept", ask("Which?"), call("slow"), "Done", "Done", "Fresh")
    old, idle, waiting, running = (f"{rig.name}-{n}" for n in range(4))
    for session in (old, idle, waiting):
        await rig.run("Before", session=session)
    handle = await rig.start(session=running)
    await rig.gate.reached()

    async def listed(**filters):
        return [found.session_id for found in await client.sessions(**filters)]

    assert await listed() == [running, waiting, idle, old]
    assert [await listed(waiting=True), await listed(limit=1), await listed(agent="x")] == [
        [waiting],
        [running],
        [],
    ]
    for session in (waiting, running):
        with pytest.raises(Refused, match="Cancel it first"):
            await client.delete(session)
    await client.delete(old)
    assert [await client.prune(3600), await client.prune(0), await listed()] == [0, 1, [running, waiting]]
    rig.gate.open()
    assert [(await handle.result()).text, (await client.reply(waiting, "This")).text] == ["Done"] * 2
    assert ((await rig.run(session=old)).text, "Before" in rig.prompt()) == ("Fresh", False)


async def test_a_parked_task_goes_on_in_a_copy_of_the_journal(rig, temporal, postgres):
    await rig.serve(call("pay"), call("unsure"), "Done")
    first = await rig.run()
    async with await jingwei.connect(temporal.address, store=(url := postgres.new_database())) as target:
        with pytest.raises(Refused, match="Stop them"):
            await copy(rig.client.journal, target.journal)
        await rig.workers.aclose()
        assert await copy(rig.client.journal, target.journal) == 1
    async with await jingwei.connect(temporal.address, store=url) as moved, Worker(moved, [rig.agent]):
        assert [line async for line in moved.export(rig.name)] == [
            line async for line in rig.client.export(rig.name)
        ]
        turn = await moved.resolve(first, executed="stated")
    assert (turn.text, turn.task_id, rig.counts(turn)) == ("Done", first.task_id, (3, 2, 0))


MIGRATE = """
import asyncio, sys
from jingwei.journal.journal import Journal

async def main():
    print(flush=True)
    journal = await Journal.open(input())
    print(journal.id)
    await journal.close()

if "postgres" in sys.argv[1]:
    import jingwei.journal.postgres
asyncio.run(main())
"""


@both_stores
async def test_two_processes_that_migrate_at_once_agree_on_one_journal(store):
    pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
    both = [
        await asyncio.create_subprocess_exec(sys.executable, "-c", MIGRATE, store[:10], **pipes) for _ in "12"
    ]
    await asyncio.gather(*(process.stdout.readline() for process in both))
    outputs = await asyncio.gather(*(process.communicate(store.encode()) for process in both))
    assert ([process.returncode for process in both], outputs[0]) == ([0, 0], outputs[1])


async def test_a_wrong_url_is_named_without_its_password(temporal, postgres, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 20)
    for url, error, cause in [
        ("journal.db", ConfigError, "sqlite:///"),
        ("sqlite://", ConfigError, "sqlite:///"),
        (postgres.url.replace("postgresql", "mysql"), ConfigError, "postgresql://"),
        (f"{postgres.url}?nonsense", ConfigError, "not a valid URL"),
        (f"{postgres.url}_missing", Unavailable, "does not exist"),
        (postgres.url.replace("@", "x@"), Unavailable, "password"),
        (f"sqlite:///{tmp_path}", Unavailable, "cannot be used"),
        (f"sqlite:///{tmp_path}/notes.txt", Unavailable, "not a database"),
    ]:
        with pytest.raises(error, match=cause) as failure:
            await jingwei.connect(temporal.address, store=url)
        assert postgres.password not in str(failure.value)
    assert (tmp_path / "notes.txt").read_text() == "Not a database. " * 20


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
async def test_a_turn_rides_out_a_restart_of_the_database(rig, postgres):
    await rig.serve(call("slow"), "Done")
    handle = await rig.start()
    await rig.gate.reached()
    await asyncio.to_thread(postgres.stop, immediate=True)
    rig.gate.open()
    await asyncio.to_thread(postgres.start)
    turn = await handle.result()
    assert (turn.text, rig.counts(turn)) == ("Done", (2, 1, 0)), turn.message


@pytest.mark.slow
async def test_a_database_that_stays_down_stops_the_turn_before_an_effect(temporal, script, name):
    paid = []
    with Postgres() as server:
        url = server.new_database()
        model = script(lambda _: server.stop(immediate=True) or call("pay"), "Done")
        agent = Agent(name, model=model.model(), tools=[tool(lambda: paid.append(1), name="pay")])
        async with await jingwei.connect(temporal.address, store=url) as client, Worker(client, [agent]):
            turn = await client.run(name, "Go", session=name)
            assert (turn.stop_reason, paid, bool(turn.unrecorded)) == ("record_failed", [], True)
            with pytest.raises(Unavailable, match="journal"):
                await jingwei.connect(temporal.address, store=url)
            await asyncio.to_thread(server.start)
            assert (await client.run(name, "Again", session=name)).text == "Done"


async def test_a_worker_on_another_journal_refuses_and_the_task_stays_answerable(rig, temporal, tmp_path):
    await rig.serve(call("refund"), "Done")
    first = await rig.run()
    await rig.workers.aclose()
    other = await jingwei.connect(temporal.address, store=f"sqlite:///{tmp_path}/other.db")
    async with other, Worker(other, [rig.agent]):
        with pytest.raises(jingwei.JingweiError, match="same JINGWEI_STORE"):
            await rig.client.approve(first)
        given = {"message": "Go", "journal": rig.client.journal.id}
        stray = await rig.temporal.start_workflow(
            "JingweiTurn", given, id=f"{rig.name}-2", task_queue=f"jingwei.{rig.name}"
        )
        with pytest.raises(WorkflowFailureError) as failure:
            await stray.result()
        assert (failure.value.cause.type, await other.sessions()) == ("wrong_journal", [])
    await rig.deploy()
    assert rig.counts(await rig.client.approve(first)) == (2, 1, 0)


async def test_a_client_on_another_journal_is_told_so(rig, temporal, tmp_path):
    await rig.serve(ask("Which?"))
    first = await rig.run()
    async with await jingwei.connect(temporal.address, store=f"sqlite:///{tmp_path}/other.db") as other:
        try:
            message = (await other.run(rig.name, "Go")).message
        except Unavailable as error:
            message = str(error)
        assert "same JINGWEI_STORE" in message
        with pytest.raises(Refused, match="no Session"):
            await other.cancel(rig.name, force=True)
    assert await rig.client.transport.is_open(rig.name)
    assert (await rig.client.report(rig.name), len(rig.model.requests)) == (first, 1)
