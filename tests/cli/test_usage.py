import subprocess
import sys

import pytest

from jingwei.cli.app import load_agents
from jingwei.cli.main import main
from jingwei.core.errors import ConfigError

AGENT = 'from jingwei import Agent, Model\nbot = Agent("bot", model=Model.ollama("m"))\n'


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name in ("my_app", "my_package", "my_package.bots", "json_app", "my_helper"):
        sys.modules.pop(name, None)


def test_help_imports_none_of_the_runtime():
    command = [sys.executable, "-X", "importtime", "-m", "jingwei", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported and "doctor" in result.stdout
    assert not imported & {"asyncio", "httpx", "prompt_toolkit", "pydantic", "rich", "temporalio"}


def test_every_command_takes_json(alone):
    assert [name for name in main.commands if "--json" not in alone(name, "--help").stdout] == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run desk", "MESSAGE"),
        ("run desk hi --value user", "KEY=TEXT"),
        ("run desk hi --value n:=[", "not JSON"),
        ("run desk hi --label tenant", "NAME=VALUE"),
        ("inbox --label a=1 --label a=2", "once for each"),
        ("approve s --arguments {n:1}", "JSON is broken"),
        ("approve s --arguments null", "not an object"),
        ('approve s --arguments {"n":1,"n":2}', "duplicate key"),
        ("audit --since 01/02/2030", "2030-01-31"),
        ("usage --csv --json", "either"),
        ("grant s --cost nan --why more", "cost"),
        ("resolve s", "either"),
        ("resolve s --executed x --not-executed", "either"),
        ("grant s --why more", "--steps"),
        ("grant s --steps 4", "--why"),
        ("grant s --steps -4 --why more", "--steps"),
        ("grant s --active-seconds inf --why more", "active_seconds"),
        ("prune --older-than 30", "30d"),
        ("prune --older-than 3M", "30d"),
        ("worker app.py --rate 2", "--pool"),
        ("doctor --model m", "--model-url"),
    ],
)
def test_bad_usage_names_its_cause_and_exits_with_2(alone, words, cause):
    result = alone(*words.split())
    assert (result.exit_code, result.stdout) == (2, "") and cause in result.stderr


def test_temporal_being_down_is_one_line(alone, dead_address):
    status, out, err = alone.spawn("run", "desk", "hello")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert dead_address in err and "jingwei dev" in err


def test_a_wrong_store_is_named(alone):
    assert "sqlite:///" in alone.but(JINGWEI_STORE="mysql://x").json("list", status=2)["message"]


@pytest.mark.parametrize(
    ("app", "source", "cause"),
    [
        ("absent.py", "", "There is no file 'absent.py'"),
        ("absent.bots", "", "There is no file or module 'absent.bots'"),
        ("my_app.py", "x = 1", "my_app.py defines no agent"),
        ("my_app.py", "\nimport absent", "my_app.py, line 2: ModuleNotFoundError: No module named 'absent'"),
        ("my_app", "import absent", "my_app failed to import"),
        ("my_app.py", "def (", "my_app.py failed to import: SyntaxError"),
        ("my_app.py", "raise SystemExit(0)", "SystemExit"),
        ("my_app.py", AGENT.replace('"bot"', '"a b"'), "line 2: Agent 'a b'"),
        ("my_app.py", "import asyncio\nasyncio.run(asyncio.Future())", 'if __name__ == "__main__"'),
    ],
)
async def test_a_bad_app_is_named(folder, app, source, cause):
    (folder / "my_app.py").write_text(source)
    with pytest.raises(ConfigError) as raised:
        load_agents(app)
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("file", "app"),
    [("my_package/bots.py", "my_package.bots"), ("json.py", "json.py"), ("my_app.py", "./my_app.py")],
)
def test_an_app_is_a_file_or_a_module(folder, file, app):
    (folder / "my_package").mkdir()
    (folder / "my_helper.py").write_text("")
    (folder / file).write_text(f"import json, my_helper\njson.dumps(1)\n{AGENT}alias = bot\n")
    assert [agent.name for agent in load_agents(app)] == ["bot"]
