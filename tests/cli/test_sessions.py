import asyncio
import json

import pytest
from temporalio.client import Client

from jingwei import Agent, Worker
from jingwei.testing import ask
from tests.cli.support import Cli, until


def test_show_tells_steps_corrections_budget_and_why_it_stopped(cli, desk, name):
    report = cli.json("run", desk, "fumble", "--session", name, status=1)
    shown = cli.json("show", name)
    assert {field: shown[field] for field in report} == report

    text = cli("show", name).stdout
    assert text.count("sent back for correction (bad_arguments)") == 2
    assert ["corrections", "2", "32"] in [line.split() for line in text.splitlines()]
    assert "Status: stopped (correction_limit)" in text and report["message"] in text


def test_show_has_a_refused_signal_and_only_the_latest_task(cli, desk, name, temporal):
    cli("run", desk, "an earlier Task", "--session", name)
    waiting = cli.json("run", desk, "ask Which?", "--session", name)

    async def signal():
        handle = (await Client.connect(temporal.address)).get_workflow_handle(name)
        await handle.signal("answer", {"to": waiting["turn_id"], "kind": "approve"})

    asyncio.run(signal())
    text = until(lambda: "refused a signal" in (text := cli("show", name).stdout) and text)
    assert "`approve` does not answer this question" in text
    assert "an earlier Task" not in text and "an earlier Task" in cli("show", name, "--all").stdout


@pytest.fixture
async def offline(client, script, name, store, dead_address, tmp_path):
    """A journal with one finished Session and one waiting, and neither Temporal nor a worker."""
    agent = Agent(name, model=script("你好", ask("Which?")).model())
    async with Worker(client, [agent]):
        await client.run(name, "hello", session=f"完成{name}")
        await client.run(name, "hello", session=name)
    return Cli(tmp_path, TEMPORAL_ADDRESS=dead_address, JINGWEI_STORE=store)


def test_the_journal_is_read_and_maintained_with_temporal_down(offline, name, tmp_path):
    done = f"完成{name}"
    ascii_only = offline.but(PYTHONIOENCODING="ascii")
    assert json.loads(ascii_only.spawn("show", done, "--json")[1])["text"] == "你好"
    assert "Temporal at" in offline.json("reply", name, "This one", status=1)["message"]
    assert [row["session_id"] for row in offline.json("list")] == [name, done]
    assert [line.split()[:4] for line in offline("list", "--waiting").stdout.splitlines()[1:]] == [
        [name, name, "waiting:", "question"]
    ]
    records = [json.loads(line) for line in offline("export", done).stdout.splitlines()]
    assert (records[0]["kind"], records[-1]["kind"]) == ("turn_opened", "turn_closed")

    target = f"sqlite:///{tmp_path}/copy.db"
    assert offline.json("copy", target) == {"copied": 2}
    assert offline.json("delete", name, status=1)["reason"] == "busy"
    assert offline.json("prune", "--older-than", "30D") == {"deleted": 0}
    assert offline.json("prune", "--older-than", "0s") == {"deleted": 1}

    copy = offline.but(JINGWEI_STORE=target)
    assert copy.json("delete", done)["deleted"] == 1
    assert [row["session_id"] for row in copy.json("list")] == [name]


def test_show_reads_a_running_turn_with_temporal_down(cli, desk, name, dead_address, tmp_path):
    gate = tmp_path / "gate"
    with cli.process("run", desk, f"hold {gate}", "--session", name):
        try:
            until(gate.with_suffix(".entered").exists)
            assert cli.but(TEMPORAL_ADDRESS=dead_address).json("show", name)["status"] == "running"
        finally:
            gate.touch()


@pytest.mark.parametrize(
    "words",
    ["show s", "export s", "delete s", "prune --older-than 1d", "copy sqlite:///./new.db", "backup new.db"],
)
def test_no_journal_is_made_where_there_is_none(alone, words):
    result = alone(*words.split())
    assert result.exit_code == 1 and "There is no journal" in result.stderr
    assert alone.json("list") == []
    assert not list(alone.folder.iterdir())
