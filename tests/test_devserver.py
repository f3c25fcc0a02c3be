import asyncio
import json
import os
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from jingwei.core.errors import ConfigError, Refused, Unavailable
from jingwei.workers.devserver import dev_server
from jingwei.workers.temporal_cli import find_temporal


def descendants(pid):
    return {child.pid for child in psutil.Process(pid).children(recursive=True)}


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def until_gone(pids):
    async with asyncio.timeout(10):
        while any(map(is_running, pids)):
            await asyncio.sleep(0.02)


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{body}\n")
    path.chmod(0o755)


async def test_a_server_is_private_locked_and_keeps_its_state(tmp_path):
    folder = tmp_path / "状态 #1?" / ".jingwei"
    key = SearchAttributeKey.for_keyword("Colour")
    async with dev_server(folder, ui_port=0, search_attributes=["Colour"]) as server:
        client = await Client.connect(server.address)
        attributes = TypedSearchAttributes([SearchAttributePair(key, "red")])
        await client.start_workflow("parked", id="kept", task_queue="none", search_attributes=attributes)

        sockets = psutil.Process(server.pid).net_connections()
        assert {item.laddr.ip for item in sockets if item.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        assert httpx.get(server.ui_url, trust_env=False).status_code == 200
        assert folder.stat().st_mode & 0o777 == 0o700
        assert (folder / ".gitignore").read_text() == "*\n"
        assert (folder / "temporal.db-wal").exists()
        assert [path.name for path in folder.iterdir() if path.stat().st_mode & 0o077] == []
        with pytest.raises(Refused, match=f"Process {os.getpid()} ") as caught:
            await dev_server(folder).__aenter__()
        assert caught.value.reason == "locked"
        assert json.loads((folder / "server.json").read_text()) == vars(server)
    assert not psutil.pid_exists(server.pid)
    assert not (folder / "server.json").exists()

    port = int(server.address.partition(":")[2])
    async with dev_server(folder, port=port, tuned=False, search_attributes=["Colour", "Shape"]) as again:
        assert (again.address, again.ui_url) == (server.address, None)
        client = await Client.connect(again.address)
        assert (await client.count_workflows("Shape = 'round'")).count == 0
        kept = await client.get_workflow_handle("kept").describe()
        assert (kept.status, kept.typed_search_attributes[key]) == (WorkflowExecutionStatus.RUNNING, "red")
        psutil.Process(again.pid).parent().kill()
    await until_gone([again.pid])


async def kill_and_await_successor(server):
    os.kill(dead := server.pid, signal.SIGKILL)
    async with asyncio.timeout(90):
        while server.pid == dead:
            await asyncio.sleep(0.02)


async def test_a_server_that_dies_is_restarted_with_its_state_until_it_has_died_too_often(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "temporal.db-wal").touch(0o644)
    with pytest.raises(Unavailable, match=r"did not stay up after 1 restarts.*server\.log"):
        async with dev_server(tmp_path, restarts=1) as server:
            client = await Client.connect(server.address)
            parked = await client.start_workflow("parked", id="kept", task_queue="none")
            await kill_and_await_successor(server)
            assert (await parked.describe()).status == WorkflowExecutionStatus.RUNNING
            assert json.loads((tmp_path / "server.json").read_text()) == vars(server)
            await kill_and_await_successor(server)
    assert not asyncio.current_task().cancelling()
    assert not (tmp_path / "server.json").exists()
    # The folder is the user's own, so it keeps its mode. Our files in it do not.
    assert [path for path in (tmp_path, *tmp_path.iterdir()) if path.stat().st_mode & 0o077] == [tmp_path]


OWNER = """
import asyncio, pathlib, signal, sys
from temporalio.client import Client
from jingwei.workers.devserver import dev_server
async def main():
    interrupted = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupted.set)
    async with dev_server(pathlib.Path(sys.argv[1])) as server:
        print(server.pid, flush=True)
        await interrupted.wait()
        await asyncio.sleep(0.3)
        print(await (await Client.connect(server.address)).service_client.check_health(), flush=True)
        await asyncio.sleep(60)
asyncio.run(main())
"""


async def test_a_server_outlives_ctrl_c_but_not_its_killed_owner(tmp_path):
    command = [sys.executable, "-c", OWNER, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as owner:
        try:
            pid = int(owner.stdout.readline())
            family = descendants(owner.pid)
            assert pid in family
            os.killpg(owner.pid, signal.SIGINT)
            assert owner.stdout.readline() == "True\n"
        finally:
            owner.kill()
    await until_gone(family)


async def test_a_start_that_is_cancelled_leaves_no_process(tmp_path):
    before = descendants(os.getpid())
    starting = asyncio.create_task(dev_server(tmp_path).__aenter__())
    while len(family := descendants(os.getpid()) - before) < 2:
        await asyncio.sleep(0.005)
    starting.cancel()
    await asyncio.wait([starting])
    assert not any(map(is_running, family))


@pytest.mark.parametrize("option", ["port", "ui_port"])
async def test_a_taken_port_is_named(tmp_path, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(Unavailable, match=f"port {port}: Address already in use"):
            await dev_server(tmp_path, **{option: port}).__aenter__()


async def test_a_server_that_fails_says_why_and_frees_the_folder(tmp_path):
    (tmp_path / "temporal.db").write_text("These are somebody's notes. " * 100)
    for _ in range(2):
        with pytest.raises(Unavailable, match=r"not a database.*server\.log"):
            await dev_server(tmp_path).__aenter__()


async def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="Cannot keep state"):
        await dev_server(tmp_path / "file").__aenter__()


@pytest.fixture
def bare_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "bin"


async def test_the_cli_is_installed_once_and_path_comes_first(bare_path, capsys):
    script(bare_path / "micromamba", 'mkdir -p "$4/bin" && cp "$0" "$4/bin/temporal"')
    (installed,) = set(await asyncio.gather(find_temporal(), find_temporal()))
    assert installed.is_relative_to(bare_path.parent)
    assert capsys.readouterr().err.count("Installing temporalio-cli") == 1
    script(bare_path / "temporal", "")
    assert await find_temporal() == bare_path / "temporal"


async def test_a_failed_installation_is_explained_and_not_trusted_later(bare_path):
    script(bare_path / "conda", 'mkdir -p "$4/bin" && cp "$0" "$4/bin/temporal"; echo disk full >&2; exit 1')
    for _ in range(2):
        with pytest.raises(Unavailable, match=r"disk full\nInstall it from"):
            await find_temporal()
