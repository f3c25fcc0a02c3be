"""The README's example, from an installation that cannot see this checkout. It needs a package index."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import httpx
import pytest

from jingwei.testing import answer, call, last_result
from tests.server.support import events_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
# Lets the example run as written, without reaching an Ollama that may be on this machine.
REDIRECT = """
import os
if "MODEL_URL" in os.environ:
    from jingwei.models.address import Address
    parse = Address.parse
    Address.parse = lambda url, *rest: parse(os.environ["MODEL_URL"], *rest)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    return install(tmp_path_factory.mktemp(request.param), request.param)


def install(folder, origin, extras=""):
    """The `jingwei` command of a new environment."""
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", folder, ROOT)  # by way of the source archive
        (source,) = folder.glob("*.whl")
    else:
        source = f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", folder / "env")
    python = folder / "env/bin/python"
    pip = ("uv", "pip") if shutil.which("uv") else (sys.executable, "-m", "pip")
    target = ("install", "--python", python) if pip[0] == "uv" else ("--python", python, "install")
    run(*pip, *target, f"{source}{extras}", cwd=folder)
    package = Path(run(python, "-c", "import jingwei; print(*jingwei.__path__)", cwd=folder).strip())
    assert package.is_relative_to(folder)
    assert (package / "py.typed").exists()
    (package.parent / "sitecustomize.py").write_text(REDIRECT)
    return python.with_name("jingwei")


@pytest.mark.parametrize(
    "neighbours", [(), ("workflows", "activities", "workers", "client")], ids=["empty", "crowded"]
)
def test_the_readmes_example_waits_for_approval_and_goes_on_in_a_new_process(
    installed, neighbours, script, tmp_path
):
    source = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
    assert len(source.splitlines()) <= 20
    (tmp_path / "app.py").write_text(source)
    for name in neighbours:
        (tmp_path / f"{name}.py").write_text("raise RuntimeError('This module belongs to the user.')")
    model = script(
        replace(call("refund", order_id="42", cents=500), usage=None),
        lambda request: replace(answer(last_result(request)), usage=None),
    )
    options = {"cwd": tmp_path, "env": os.environ | {"MODEL_URL": model.url, "PYTHONPATH": ""}}
    chat = re.search(r"^jingwei (chat .*)$", README, re.MULTILINE)[1].split()

    run(installed, *chat, input="Refund order 42\n", **options)
    assert json.loads(run(installed, "show", "alice", "--json", **options))["pending"]["kind"] == "approval"
    assert "Refunded 500 cents on order 42." in run(installed, *chat, input="y\n", **options)
    assert len(model.requests) == 2


def test_without_its_extra_serve_says_what_to_install(installed, tmp_path):
    (tmp_path / "app.py").write_text(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1])
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}, "capture_output": True, "text": True}
    done = subprocess.run([installed, "serve", "app.py"], **options)
    assert done.returncode == 2 and 'pip install ".[serve]"' in done.stderr


def test_the_readmes_example_is_served_from_a_wheel(script, tmp_path_factory, tmp_path):
    command = install(tmp_path_factory.mktemp("serve"), "wheel", "[serve]")
    (tmp_path / "app.py").write_text(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1])
    model = script(
        replace(call("refund", order_id="42", cents=500), usage=None),
        lambda request: replace(answer(last_result(request)), usage=None),
    )
    options = {"cwd": tmp_path, "env": os.environ | {"MODEL_URL": model.url, "PYTHONPATH": ""}}
    words = ("serve", "app.py", "--port", "0", "--ui-port", "0", "--json")
    with subprocess.Popen([command, *words], stdout=subprocess.PIPE, **options) as server:
        try:
            url, _, token = json.loads(server.stdout.readline())["console_url"].partition("#token=")
            headers = {"authorization": f"Bearer {token}"}
            with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=90) as http:
                for file in (ROOT / "jingwei/server/console").iterdir():
                    assert http.get(f"console/{file.name}").content == file.read_bytes()
                asking = {
                    "threadId": "t",
                    "runId": "1",
                    "messages": [{"id": "1", "role": "user", "content": "Refund"}],
                }
                (wait,) = events_of(http.post("agents/support/ag-ui", json=asking))[-1]["outcome"][
                    "interrupts"
                ]
                approval = {"interruptId": wait["id"], "status": "resolved", "payload": {"approved": True}}
                done = http.post("agents/support/ag-ui", json=asking | {"runId": "2", "resume": [approval]})
            assert events_of(done)[-2]["messages"][-1]["content"] == "Refunded 500 cents on order 42."
        finally:
            server.terminate()
    assert server.returncode == 0
