"""Tools that are something more: sub-agents, and MCP servers."""

import asyncio
import shutil
import sys
from functools import partial
from pathlib import Path
from subprocess import run

import psutil
import pytest

from jingwei import Agent, Budget, ConfigError, MCPServer, Rejected, Worker
from jingwei.testing import ask, call, raw

HELP = call("helper", message="Find out")
SHOP = Path(__file__).parents[1] / "host" / "mcp_server.py"


async def serve_family(rig, *steps, helper=None, **options):
    """The parent and its helper read from one script."""
    await rig.serve(*steps)
    child = Agent("helper", model=rig.agent.model, **{"tools": rig.stock(), **(helper or {})})
    await rig.deploy(tools=[child], **options)


async def test_a_sub_agent_spends_from_its_parents_ledger_in_a_conversation_of_its_own(rig, protocol):
    await serve_family(rig, HELP, call("look", n="x"), call("look"), "Found", HELP, "Again", "Done")
    turn = await rig.run("Private")
    assert (turn.text, rig.counts(turn), turn.usage.tool_calls) == ("Done", (7, 1, 1), 3)
    assert "Private" not in rig.prompt(3) and "Found" not in rig.prompt(5)
    assert "Found" in rig.prompt() and "look 0" not in rig.prompt()
    for record, sent in zip(await rig.records("model_request"), rig.model.requests, strict=True):
        built = await rig.client.model_input(rig.name, record)
        assert [m.content for m in built.messages] == [m["content"] for m in sent["messages"]]


@pytest.mark.parametrize("whose", ["parent", "helper"])
async def test_either_budget_stops_a_sub_agent_and_a_grant_lets_it_go_on(rig, whose):
    options = {"budget": Budget(steps=3)} if whose == "parent" else {"helper": {"budget": Budget(steps=2)}}
    await serve_family(rig, HELP, call("pay", n=1), call("pay", n=2), "Found", "Done", **options)
    turn = await rig.run()
    assert (turn.stop_reason, rig.counts(turn)) == ("budget_exhausted", (3, 2, 0))
    turn = await rig.client.grant(rig.name, Budget(steps=2), by="ops", why="more")
    assert (turn.text, rig.counts(turn), turn.usage.tool_calls) == ("Done", (5, 2, 0), 3)


@pytest.mark.parametrize(
    ("helper", "ending", "counts"),
    [
        ({"max_steps": 1}, "step_limit", (2, 1, 0)),
        ({"completion_check": lambda _: Rejected("no")}, "completion_rejected", (3, 1, 0)),
        ({"budget": Budget(mode="hard")}, "policy_error", (1, 0, 0)),
    ],
)
async def test_a_sub_agents_own_limits_stop_the_turn(rig, helper, ending, counts):
    await serve_family(rig, HELP, call("pay"), "Found", "Done", helper=helper)
    turn = await rig.run()
    assert (turn.stop_reason, rig.counts(turn)) == (ending, counts)


async def test_a_sub_agents_question_approval_and_review_reach_the_person(rig):
    await serve_family(rig, HELP, ask("Which?"), call("refund"), call("unsure"), "Found", "Done")
    turn = await rig.run()
    assert (turn.pending.agent, turn.pending.question) == ("helper", "Which?")
    turn = await rig.client.approve(await rig.client.reply(turn, "The blue one"))
    turn = await rig.client.resolve(turn, executed="stated")
    assert (turn.text, rig.counts(turn), turn.usage.tool_calls) == ("Done", (6, 2, 0), 3)
    assert all(text in rig.prompt(4) for text in ("Find out", "Which?", "The blue one", "stated"))
    assert "blue" not in rig.prompt()


async def test_a_finished_sub_agent_is_not_run_again_when_its_parent_is_entered_again(rig):
    async def child(turn):
        await turn.call("refund")
        return await turn.generate(turn.message)

    async def parent(turn):
        found = [(await turn.call("helper", message=text)).value for text in ("one", "two")]
        return " ".join(found)

    await serve_family(rig, raw("1"), raw("2"), helper={"function": child}, function=parent)
    turn = await rig.client.approve(await rig.client.approve(await rig.run()))
    assert (turn.text, rig.counts(turn), turn.usage.tool_calls) == ("1 2", (2, 2, 0), 4)


async def test_cancelling_the_parent_drains_the_sub_agent(rig):
    await serve_family(rig, HELP, call("slow"), "Found", "Done")
    handle = await rig.start()
    await rig.gate.reached()
    cancelling = asyncio.create_task(rig.client.cancel(rig.name))
    await rig.until(lambda: rig.records("cancel_requested"))
    rig.gate.open()
    turn = await cancelling
    assert await handle.result() == turn
    assert (turn.status, turn.notices, rig.counts(turn)) == ("cancelled", (), (2, 1, 0))
    assert [body["exchange"]["view"] for body in await rig.bodies("tool_result")] == ["at last"]


@pytest.mark.temporal
async def test_a_family_that_cannot_work_is_named_at_start_up(client, script):
    model = script().model()
    inner = Agent("inner", model=model)
    middle = Agent("middle", model=model, tools=[inner])
    with pytest.raises(ConfigError, match="max_depth=1: outer -> middle -> inner"):
        Worker(client, [Agent("outer", model=model, tools=[middle], max_depth=1)])
    capped = Agent("capped", model=model, turn_budget=Budget(steps=1))
    with pytest.raises(ConfigError, match=r"capped.*turn_budget"):
        capped.as_tool()
    inner.tools.append(middle)
    with pytest.raises(ConfigError, match="cycle: middle -> inner -> middle"):
        Worker(client, [middle])


async def test_an_mcp_servers_tools_take_approval_and_its_death_is_an_unknown_outcome(rig, tmp_path):
    log = tmp_path / "calls"
    shop = MCPServer.stdio(sys.executable, SHOP, log, env={"GREETING": "Hi"}, approval=bool, start_timeout=60)
    greet = call("shop_greet", name="李")
    await rig.serve(call("shop_greet"), greet, call("die"), call("pid"), "Done", tools=[shop])
    turn = await rig.run()
    assert (turn.pending.kind, turn.pending.arguments) == ("approval", {"name": "李"})
    turn = await rig.client.approve(turn)
    assert (turn.pending.kind, turn.pending.tool, "Hi 李" in rig.prompt()) == ("review", "die", True)
    turn = await rig.client.resolve(turn, executed="gone")
    assert (turn.text, rig.counts(turn), log.read_text()) == ("Done", (5, 0, 1), "called\n")
    assert {body["effect"] for body in await rig.bodies("tool_call")} == {"write"}


@pytest.fixture
def git_server(tmp_path):
    """mcp-server-git from PATH, else from PyPI in an environment of its own."""
    if found := shutil.which("mcp-server-git"):
        return found
    run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    run([tmp_path / "env/bin/pip", "install", "--quiet", "mcp-server-git"], check=True)
    return str(tmp_path / "env/bin/mcp-server-git")


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_a_third_party_mcp_server_works_and_is_killed_with_no_call_repeated(rig, git_server, tmp_path):
    repo, log = tmp_path / "repo", tmp_path / "commits"
    run(["git", "init", "--quiet", repo], check=True)
    (repo / "notes.txt").write_text("Hello")
    hook = repo / ".git/hooks/pre-commit"  # It stalls for as long as the server lives.
    hook.write_text(f"#!/bin/sh\necho called >> '{log}'\nwhile kill -0 $PPID; do sleep 0.2; done\n")
    hook.chmod(0o755)
    git = partial(call, repo_path=str(repo))
    steps = [git("git_add", files=["notes.txt"]), git("git_commit", message="Add"), git("git_status"), "Done"]
    await rig.serve(*steps, tools=[MCPServer.stdio(git_server, "--repository", repo, start_timeout=60)])
    handle = await rig.start()
    await rig.until(log.exists)
    (server,) = [child for child in psutil.Process().children() if git_server in child.cmdline()]
    server.kill()
    turn = await handle.result()
    assert (turn.pending.kind, turn.pending.tool) == ("review", "git_commit")
    turn = await rig.client.resolve(turn, executed="stated")
    assert (turn.text, rig.counts(turn), log.read_text()) == ("Done", (4, 0, 0), "called\n")
    assert "new file" in rig.prompt()
