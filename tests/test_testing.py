import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from jingwei import Agent, Budget, ConfigError, NoWorker, tool
from jingwei.testing import ask, call, fail, kill_worker_in, local, raw

APP = """
import os
from jingwei import Agent, Model, tool

@tool
def pay() -> str:
    with open(os.environ["LEDGER"], "a") as ledger:
        print(os.getpid(), file=ledger)
    return "paid"

till = Agent("till", model=Model("none", base_url=os.environ["MODEL_URL"], native_tools=True), tools=[pay])
"""
USERS_TESTS = """
import asyncio
import pytest
from jingwei import Agent
from jingwei.testing import ask

@pytest.mark.parametrize("question", ["One?", "Two?"])
def test_a_session_name_can_be_used_again(scripted_model, on_temporal, question):
    async def main():
        async with on_temporal(Agent("a", model=scripted_model(ask(question)).model())) as client:
            return await client.run("a", "hello", session="alice")

    assert asyncio.run(main()).pending.question == question
"""


@tool(effect="read_only")
def look(n: int = 0) -> str:
    return "seen"


@pytest.mark.parametrize("protocol", ["native", "json"])
@pytest.mark.parametrize("stream", [False, True])
async def test_one_script_means_the_same_in_every_protocol(script, protocol, stream):
    model = script(call(look) + call(look, n=1), raw(""), call(look), ask("Sure?"), "是的", protocol=protocol)
    async with local(Agent("a", model=model.model(stream=stream), tools=[look])) as client:
        turn = await client.reply(await client.run("a", "Look"), "Yes")
    assert (turn.text, turn.usage.corrections, turn.usage.tool_calls) == ("是的", 2, 1)


@pytest.mark.parametrize(
    ("steps", "cause"), [((), "no more steps"), ((lambda _: 1 / 0,), "ZeroDivision"), ((fail(401),), "401")]
)
async def test_a_script_that_runs_out_or_raises_stops_the_turn_and_says_why(script, steps, cause):
    async with local(Agent("a", model=script(*steps).model())) as client:
        turn = await client.run("a", "Hello")
    assert turn.stop_reason == "model_error"
    assert cause in turn.message


async def test_local_applies_the_hosts_budget_and_names_a_missing_agent(script):
    async with local(Agent("a", model=script("Hi").model()), budget=Budget(steps=0)) as client:
        assert (await client.run("a", "Hello")).stop_reason == "budget_exhausted"
        with pytest.raises(NoWorker, match="'b'"):
            await client.run("b", "Hello")


def run_pytest(folder, **env):
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp=temp"]
    done = subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_fixtures_isolate_a_users_tests_from_each_other_and_from_the_environment(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["jingwei.testing.fixtures"]')
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    settings = {"JINGWEI_STORE": f"sqlite:///{tmp_path}/real.db", "TEMPORAL_NAMESPACE": "real"}
    assert "2 passed" in run_pytest(tmp_path, **settings)
    assert not (tmp_path / "real.db").exists()


def test_a_test_run_that_does_not_ask_for_the_fixtures_imports_nothing_of_ours(tmp_path):
    (tmp_path / "test_mine.py").write_text("import sys\ndef test(): assert 'jingwei' not in sys.modules")
    assert "1 passed" in run_pytest(tmp_path)


@pytest.fixture
def till(tmp_path, monkeypatch, script):
    (tmp_path / "till_app.py").write_text(APP)
    monkeypatch.syspath_prepend(tmp_path)
    model = script(call("pay"), "Paid.")
    return {"agent": "till_app:till", "env": {"LEDGER": str(tmp_path / "ledger"), "MODEL_URL": model.url}}


@pytest.mark.slow  # The block in docs/testing.md covers the same recovery in the default suite.
async def test_a_write_that_is_killed_with_no_hook_waits_for_review_and_is_not_repeated(till):
    async with kill_worker_in("pay", **till) as client:
        turn = await client.run("till", "Pay")
        assert (turn.pending.kind, turn.pending.tool) == ("review", "pay")
        (pid,) = Path(till["env"]["LEDGER"]).read_text().split()
        assert int(pid) != os.getpid()
        assert (await client.resolve(turn, executed="paid")).text == "Paid."
    assert Path(till["env"]["LEDGER"]).read_text().split() == [pid]


async def test_a_kill_that_cannot_or_does_not_happen_fails_the_test(till):
    async def expect(error, message, tool, **changes):
        with pytest.raises(error, match=message):
            async with kill_worker_in(tool, **till | changes):
                pass

    await asyncio.gather(
        expect(AssertionError, "'pay' never ran", "pay"),
        expect(ConfigError, r"no tool 'pya'. It has \['pay'\]", "pya"),
        expect(ConfigError, "module:variable", "pay", agent="till"),
        expect(ConfigError, "before", "pay", when="during"),
    )
