"""Backing up beside live workers, and going on from the backup."""

import asyncio
import os
from contextlib import aclosing

import pytest

import jingwei
from jingwei import Agent, ConfigError, Refused, Worker, tool
from jingwei.core.errors import JournalError
from jingwei.journal.backup import backup, copy
from jingwei.journal.journal import Journal
from jingwei.testing import call
from tests.cli.support import Cli

both_stores = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)


def obey(request):
    """Call the tool that the message names, and then answer."""
    last = request["messages"][-1]
    return call(last["content"]) if last["role"] == "user" else "Done"


async def exported(client, session):
    async with aclosing(client.export(session)) as lines:
        return [line async for line in lines]


@both_stores
async def test_a_backup_taken_under_load_is_restored_and_its_task_goes_on(
    temporal, store, script, name, tmp_path, request
):
    refunds, ended, file = [], [], tmp_path / "备份 #1" / "monday.db"
    refund = tool(lambda: refunds.append(1) or "refunded", name="refund", approval=True)
    agent = Agent(name, model=script(obey).model(), tools=[refund, tool(lambda: "noted", name="note")])

    async def keep_busy():
        while not file.exists():
            ended.append((await client.run(name, "note")).session_id)

    async with await jingwei.connect(temporal.address, store=store) as client, Worker(client, [agent]):
        waiting = await client.run(name, "refund")
        load = asyncio.gather(*(keep_busy() for _ in range(4)))
        while len(ended) < 8 and not load.done():
            await asyncio.sleep(0.01)
        ended_before = set(ended)
        saved = await backup(client.journal, file)
        await load
        final = {session: await exported(client, session) for session in (*ended, waiting.session_id)}
    assert os.listdir(file.parent) == [file.name]
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)

    fresh = f"sqlite:///{tmp_path}/restored.db"
    if store.startswith("postgres"):
        fresh = request.getfixturevalue("postgres").new_database()
    as_written = file.read_bytes()
    async with await jingwei.connect(temporal.address, store=fresh) as target:
        source = await Journal.open(f"sqlite:///{file}", create=False)
        assert await copy(source, target.journal) == saved
        await source.close()
    assert file.read_bytes() == as_written

    async with await jingwei.connect(temporal.address, store=fresh) as restored, Worker(restored, [agent]):
        sessions = {found.session_id: found.status for found in await restored.sessions(limit=1000)}
        assert {sessions[session] for session in ended_before} == {"completed"}
        for session in sessions:
            lines = await exported(restored, session)
            assert lines and lines == final[session][: len(lines)]
        assert ((await restored.approve(waiting)).text, refunds) == ("Done", [1])


@both_stores
async def test_a_snapshot_holds_no_writer_up_and_sees_none_of_its_rows(database):
    insert, loop = "INSERT INTO notes VALUES (?, ?)", asyncio.get_running_loop()
    await database.apply([(insert, (n, b"")) for n in range(300)], "write")

    def read_slowly(sql):
        seen = []
        for rows in sql.batches("SELECT id FROM notes"):
            seen += rows
            write = database.apply([(insert, (1000 + len(seen), b""))], "durable")
            assert asyncio.run_coroutine_threadsafe(write, loop).result(60)
        return len(seen), sql("SELECT count(*) FROM notes")[0][0]

    assert await database.snapshot(read_slowly) == (300, 300)


async def test_a_backup_replaces_nothing_and_a_failed_one_leaves_nothing(store, tmp_path):
    journal = await Journal.open(store)
    (folder := tmp_path / "backups").mkdir()
    (folder / "taken.db").write_text("mine")
    (folder / "stale.db-wal").touch()
    for target in (folder / "taken.db", folder / "stale.db", folder, store):
        with pytest.raises(Refused, match="already exists"):
            await backup(journal, target)
    with pytest.raises(ConfigError, match="`copy`"):
        await backup(journal, "postgresql://user@host/database")
    with pytest.raises(JournalError, match="cannot be written"):
        await backup(journal, folder / "taken.db" / "inside.db")
    await journal.database.apply([("DROP TABLE jingwei_records", ())], "write")
    with pytest.raises(JournalError):
        await backup(journal, folder / "new.db")
    await journal.close()
    assert sorted(os.listdir(folder)) == ["stale.db-wal", "taken.db"]
    assert (folder / "taken.db").read_text() == "mine"


async def test_the_command_backs_up_beside_a_worker(temporal, client, serve, script, name, store, tmp_path):
    await serve(Agent(name, model=script("Hello").model()))
    await client.run(name, "Hi", session=name)
    cli = Cli(tmp_path, JINGWEI_STORE=store, TEMPORAL_ADDRESS=temporal.address)
    assert await asyncio.to_thread(cli.json, "backup", f"{tmp_path}/saved.db") == {"backed_up": 1}
    saved = cli.but(JINGWEI_STORE=f"sqlite:///{tmp_path}/saved.db")
    assert (await asyncio.to_thread(saved.json, "show", name))["text"] == "Hello"
