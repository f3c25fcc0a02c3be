import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import jingwei
import jingwei.testing
from jingwei.core.report import StopReason

ROOT = Path(__file__).parents[1]
PUBLIC = """
    Agent Budget Claim Client ConfigError Event Executed From Image JingweiError MCPServer Model
    NoWorker NotExecuted
    OutcomeUnknown Pending Pool Prices Refused Rejected SessionBusy SessionWaiting StepContext Tool
    ToolContext ToolError
    Turn TurnHandle TurnReport Unavailable Usage Verified Worker connect embedded read_result tool when_unsure
"""
TESTING = """
    Case Evaluation Expected Reply ScriptedModel answer ask call evaluate fail kill_worker_in last_result
    local raw
"""


@pytest.mark.parametrize(
    ("module", "names"), [(jingwei, PUBLIC), (jingwei.testing, TESTING)], ids=["top", "testing"]
)
def test_exactly_these_names_are_exported(module, names):
    assert sorted(module.__all__) == names.split()
    assert not [name for name in module.__all__ if inspect.ismodule(getattr(module, name))]


def test_importing_the_package_loads_no_dependency():
    program = "import sys, jingwei; print(*{'pydantic', 'temporalio', 'httpx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("api", jingwei.__all__),
        ("api", get_args(StopReason)),
        ("api", [field.name for field in dataclasses.fields(jingwei.Agent)]),
        ("api", [name for name in vars(jingwei.Client) if not name.startswith("_")]),
        ("api", jingwei.TurnReport.model_fields),
        ("tools", inspect.signature(jingwei.Tool).parameters),
        ("budgets", jingwei.Budget.model_fields),
        ("waiting", get_args(jingwei.Event.model_fields["kind"].annotation)),
    ],
    ids=["names", "stop_reasons", "agent", "client", "report", "tool", "budget", "events"],
)
def test_the_manual_names_everything_public(page, names):
    code = " ".join(re.findall(r"`+([^`]+)`+", (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")))
    assert set(names) - set(re.findall(r"\w+", code)) == set()


def test_strict_mypy_infers_typed_output_and_accepts_the_examples():
    examples = [f"examples/{name}.py" for name in ("refund_desk", "documents", "triage", "web/app")]
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "tests/typing/usage.py"]
    done = subprocess.run([*command, *examples], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
