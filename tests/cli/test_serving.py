import json
import shlex
import shutil
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from jingwei.cli.service import if_free
from tests.cli.support import APP, PATIENCE, Cli, until


@pytest.fixture
def project(tmp_path):
    """A folder with modules of the names that Temporal's users have."""
    shutil.copy(APP, tmp_path / "app.py")
    for name in ("workflows", "activities", "workers", "client"):
        (tmp_path / f"{name}.py").write_text("raise AssertionError('the wrong module')")
    return Cli(tmp_path)


def test_dev_serves_its_folder_refuses_a_second_and_leaves_no_process(project):
    with project.serving("dev", "app.py", "--port", "0", "--ui-port", "0", "--console-port", "0") as dev:
        children = psutil.Process(dev.pid).children(recursive=True)
        assert dev.facts["ui_url"] in dev.log.read_text()
        assert httpx.get(dev.facts["ui_url"], trust_env=False, timeout=PATIENCE).status_code == 200
        page, _, token = dev.facts["console_url"].partition("#token=")
        me = httpx.get(f"{page}api/me", headers={"authorization": f"Bearer {token}"}, trust_env=False)
        assert "desk" in me.json()["agents"]
        assert project.spawn("run", "desk", "paint")[:2] == (0, f"Done: {dev.pid}\n")

        status, _, err = project.spawn("dev", "app.py", "--port", "0", "--ui-port", "0")
        assert status == 1 and f"Process {dev.pid}" in err and "Traceback" not in err
        dev.send_signal(signal.SIGINT)
        assert dev.wait(PATIENCE) == 0
    assert children and not any(child.is_running() for child in children)


@pytest.mark.slow
def test_dev_restarts_its_server_and_exits_once_it_will_not_stay_up(project, tmp_path):
    def server_pid():
        return json.loads((tmp_path / ".jingwei" / "server.json").read_text())["pid"]

    with project.serving("dev", "app.py", "--port", "0", "--ui-port", "0", "--console-port", "0") as dev:
        own = project.but(TEMPORAL_ADDRESS=dev.facts["address"])
        assert own.spawn("run", "desk", "refund 5", "--session", "s")[0] == 0
        for _ in range(3):
            psutil.Process(dead := server_pid()).kill()
            until(lambda: server_pid() != dead)
        assert own.spawn("approve", "s")[:2] == (0, 'Done: "paid 5"\n')
        psutil.Process(server_pid()).kill()
        assert dev.wait(PATIENCE) == 1
        assert "did not stay up after 3 restarts" in dev.stdout.read() + dev.log.read_text()
    assert "Traceback" not in dev.log.read_text()


def test_one_command_runs_an_app_and_another_answers_it(project):
    status, out, err = project.spawn("run", "desk", "refund 5", "--app", "app.py")
    assert (status, out) == (0, 'Approval needed: refund {"note": "5"}\n')
    approve = next(line for line in err.splitlines() if "jingwei approve" in line)
    status, out, err = project.spawn(*shlex.split(approve)[1:], "--json")
    assert (status, json.loads(out)["text"]) == (0, 'Done: "paid 5"')
    assert "a tool's own output" in err


def test_an_app_runs_with_the_usual_garbage_collection(project, tmp_path):
    with (tmp_path / "app.py").open("a") as app:
        app.write('\nimport gc\nprint("collects at", gc.get_threshold())\n')
    usual = subprocess.check_output([sys.executable, "-c", "import gc; print(gc.get_threshold())"], text=True)
    assert f"collects at {usual}" in project.spawn("run", "desk", "refund 5", "--app", "app.py")[2]


def test_a_pool_worker_takes_its_calls_and_serves_health_with_json_logs(cli, desk):
    words = ("worker", APP, "--pool", "paint", "--concurrency", "2", "--rate", "50", "--log-json")
    with cli.but(JINGWEI_HTTP_PORT="0").serving(*words) as worker:
        assert (worker.facts["pools"], worker.facts["turns"]) == (["paint"], False)
        assert (
            httpx.get(f"{worker.facts['http_url']}/healthz", trust_env=False, timeout=PATIENCE).text == "ok\n"
        )
        assert cli("run", desk, "paint").stdout == f"Done: {worker.pid}\n"
    events = [json.loads(line)["event"] for line in worker.log.read_text().splitlines()]
    assert {"worker.ready", "tool.finished", "worker.draining"} <= set(events)


def test_sigterm_lets_a_running_tool_finish(cli, name, tmp_path):
    gate = tmp_path / "gate"
    with (
        cli.but(DESK=name).serving("worker", APP) as worker,
        cli.process("run", name, f"hold {gate}", "--session", name) as run,
    ):
        try:
            until(gate.with_suffix(".entered").exists)
            worker.terminate()
            until(lambda: "Stopping" in worker.log.read_text())
            assert worker.poll() is None
        finally:
            gate.touch()
            run.kill()
        assert worker.wait(PATIENCE) == 0
    assert "hold returned released" in cli("show", name).stdout
    assert cli.json("cancel", name, "--force", status=1)["status"] == "cancelled"


def test_a_taken_port_gives_way_to_any_free_one():
    with socket.create_server(("127.0.0.1", 0)) as held:
        port = held.getsockname()[1]
        assert if_free(port) == 0
    assert if_free(port) == port
