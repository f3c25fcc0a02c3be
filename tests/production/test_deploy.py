"""deploy/, as far as it can be tried with no container engine."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import httpx
import psycopg
import pytest
import yaml

import jingwei
from jingwei.testing import call
from jingwei.workers.temporal_cli import find_temporal, from_conda_forge
from tests.cli.support import Cli
from tests.production.support import free_port, get, metric, until
from tests.support.postgres import Postgres, find_postgres

DEPLOY = Path(__file__).parents[2] / "deploy"
PASSWORDS = {"POSTGRES_PASSWORD": "one", "TEMPORAL_DB_PASSWORD": "two", "JOURNAL_PASSWORD": "it's @/#3"}
TOKEN = "a-token-of-ample-length"
SETTINGS = PASSWORDS | {
    "MODEL_URL": "http://127.0.0.1:8080/v1",
    "MODEL_NAME": "small",
    "JINGWEI_TOKEN": TOKEN,
}
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
COMMANDS = {name: service["command"] for name, service in SERVICES.items() if "build" in service}
WORKERS = {name: command for name, command in COMMANDS.items() if command[0] == "worker"}


def program(package, name):
    return shutil.which(name) or from_conda_forge(package, name) or pytest.skip(f"{name} is not installed")


def compose(settings):
    command = [
        program("docker-compose", "docker-compose"),
        "--env-file",
        os.devnull,
        "config",
        "--format=json",
    ]
    return subprocess.run(command, cwd=DEPLOY, env=settings, capture_output=True, text=True)


def test_compose_publishes_only_on_loopback_and_keeps_the_model_key_from_pools():
    done = compose(SETTINGS | {"MODEL_API_KEY": "canary"})
    assert (done.returncode, done.stderr) == (0, "")

    services = json.loads(done.stdout)["services"]
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", ())} == {"127.0.0.1"}
    assert [name for name, service in services.items() if "canary" in repr(service)] == ["turns"]
    mounts = [mount for s in services.values() for mount in s.get("volumes", ()) if mount["type"] == "bind"]
    assert [name for name, service in services.items() if TOKEN in repr(service)] == ["console"]
    assert mounts and all(Path(mount["source"]).exists() for mount in mounts)


@pytest.mark.parametrize("password", [*PASSWORDS, "JINGWEI_TOKEN"])
def test_compose_has_no_default_password(password):
    done = compose({name: value for name, value in SETTINGS.items() if name != password})

    assert done.returncode and password in done.stderr


def test_the_manifests_fit_the_kubernetes_schemas_and_match_compose():
    import kubernetes_validate

    command = [program("kubernetes-client", "kubectl"), "kustomize", DEPLOY / "kubernetes"]
    resources = list(yaml.safe_load_all(subprocess.check_output(command)))
    for resource in resources:
        kubernetes_validate.validate(resource, "1.34", strict=True)

    pods = {
        r["metadata"]["name"]: r["spec"]["template"]["spec"] for r in resources if r["kind"] == "Deployment"
    }
    assert {
        name.removeprefix("jingwei-"): pod["containers"][0]["args"] for name, pod in pods.items()
    } == COMMANDS
    (settings,) = (r["metadata"]["name"] for r in resources if r["kind"] == "ConfigMap")
    for pod in pods.values():
        assert pod["securityContext"]["runAsNonRoot"]
        (container,) = pod["containers"]
        assert container["readinessProbe"]["httpGet"]["port"] == container["ports"][0]["name"]
        assert pod["containers"][0]["envFrom"][0] == {"configMapRef": {"name": settings}}
    assert {resource["kind"] for resource in resources} == {
        "ConfigMap",
        "Deployment",
        "NetworkPolicy",
        "Service",
    }


@pytest.fixture
def journal_url():
    """A PostgreSQL of its own, set up by the Compose file's script."""
    with Postgres() as server:
        script = ["--set=ON_ERROR_STOP=1", "--quiet", "--file", DEPLOY / "compose/databases.sql", server.url]
        subprocess.run([find_postgres() / "psql", *script], env=PASSWORDS, check=True)
        yield f"postgresql://journal@127.0.0.1:{server.port}/jingwei"


async def test_the_compose_topology_works_as_plain_processes(
    temporal, journal_url, script, name, monkeypatch, tmp_path
):
    monkeypatch.setenv("PATH", f"{(await find_temporal()).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal.address)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", name)
    monkeypatch.setenv("JINGWEI_STORE", journal_url)
    monkeypatch.setenv("PGPASSWORD", PASSWORDS["JOURNAL_PASSWORD"])
    for _ in range(2):
        subprocess.run(["sh", DEPLOY / "compose/namespace.sh"], check=True)
    with pytest.raises(psycopg.OperationalError, match="permission denied"):
        psycopg.connect(journal_url, dbname="temporal")
    model = script(call("find_order", order_id="42"), call("refund", order_id="42", cents=2500), "Refunded.")

    async def ready(url, process):
        assert process.poll() is None
        try:
            return (await get(f"{url}/readyz")).status_code == 200
        except httpx.TransportError:
            return False

    async with AsyncExitStack() as stack:
        urls, processes = {}, {}
        for service, command in WORKERS.items():
            urls[service] = f"http://127.0.0.1:{(port := free_port())}"
            own = {"JINGWEI_HTTP_PORT": str(port)} | ({"MODEL_URL": model.url} if service == "turns" else {})
            entry = Path(sys.executable).with_name("jingwei")
            processes[service] = stack.enter_context(
                subprocess.Popen([entry, *command], cwd=DEPLOY, env=os.environ | own)
            )
            stack.callback(processes[service].kill)
        for service in WORKERS:
            await until(lambda service=service: ready(urls[service], processes[service]), 120)

        client = await stack.enter_async_context(await jingwei.connect())
        waiting = await client.run("support", "Refund order 42")
        # The console's own command, but on loopback: the last of a repeated option counts.
        on_loopback = ("--host", "127.0.0.1", "--port", "0")
        with Cli(tmp_path, JINGWEI_TOKEN=TOKEN).serving(
            "serve", DEPLOY / "app.py", *COMMANDS["console"][2:], *on_loopback
        ) as console:
            httpx.post(
                f"{console.facts['console_url']}api/sessions/{waiting.session_id}/answers",
                json={"to": waiting.turn_id, "kind": "approve"},
                headers={"authorization": f"Bearer {TOKEN}"},
                trust_env=False,
                timeout=60,
            ).raise_for_status()
        report = [event async for event in client.watch(waiting.session_id)][-1].report

        assert (report.text, console.returncode) == ("Refunded.", 0)
        tools = [
            (service, tool)
            for service, url in urls.items()
            for tool in ("find_order", "refund")
            if await metric(url, "jingwei_work_total", kind="tool", name=tool, result="done")
        ]
        assert tools == [("search", "find_order"), ("payments", "refund")]
        found = await client.transport.temporal.get_workflow_handle(report.session_id).describe()
        assert found.search_attributes["JingweiState"] == ["completed"]
        for process in processes.values():
            process.terminate()
        assert [await asyncio.to_thread(process.wait) for process in processes.values()] == [0, 0, 0]
