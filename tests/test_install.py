"""The README's example, from an installation that cannot see this checkout. It needs a package index."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from jingwei.testing import answer, call, last_result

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
    """The `jingwei` command of a new environment, with no extras."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        run(sys.executable, "-m", "build", "--outdir", folder, ROOT)  # by way of the source archive
        (source,) = folder.glob("*.whl")
    else:
        source = f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", folder / "env")
    python = folder / "env/bin/python"
    pip = ("uv", "pip") if shutil.which("uv") else (sys.executable, "-m", "pip")
    target = ("install", "--python", python) if pip[0] == "uv" else ("--python", python, "install")
    run(*pip, *target, source, cwd=folder)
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
