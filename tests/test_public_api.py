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
from jingwei.core.answers import Answer
from jingwei.core.records import AnyBody
from jingwei.core.report import RESUMABLE, StopReason
from jingwei.workflows.wire import SEARCH_ATTRIBUTES

ROOT = Path(__file__).parents[1]
PUBLIC = """
    Agent AuditEntry Budget CallView Claim Client ConfigError Entry Event Executed From Image InboxItem
    JingweiError MCPServer Model NoWorker NotExecuted OutcomeUnknown Pending Pool Prices Refused Rejected
    SessionBusy SessionSummary SessionWaiting StepContext StepView Tool ToolContext ToolError Turn
    TurnHandle TurnReport Unavailable Usage UsageRow Verified Waiting Worker
    connect embedded read_result tool when_unsure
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


def fields(kind):
    return [field.name for field in dataclasses.fields(kind)]


METHODS = {name: method for name, method in vars(jingwei.Client).items() if not name.startswith("_")}
ARGUMENTS = {name for method in METHODS.values() for name in inspect.signature(method).parameters}
NAMED_IN_THE_MANUAL = {
    "names": ("api", jingwei.__all__),
    "stop_reasons": ("api", get_args(StopReason)),
    "agent": ("api", fields(jingwei.Agent)),
    "client": ("api", METHODS),
    "client_arguments": ("api", ARGUMENTS - {"self"}),
    "report": ("api", jingwei.TurnReport.model_fields),
    "tool": ("tools", inspect.signature(jingwei.Tool).parameters),
    "tool_context": ("tools", fields(jingwei.ToolContext)),
    "budget": ("budgets", jingwei.Budget.model_fields),
    "usage": ("budgets", jingwei.Usage.model_fields),
    "events": ("waiting", get_args(jingwei.Event.model_fields["kind"].annotation)),
    "resumable_stops": ("waiting", RESUMABLE),
    "answers": ("temporal", Answer.model_fields),
    "search_attributes": ("operating", SEARCH_ATTRIBUTES),
    "records": ("journal", [body.kind for body in get_args(AnyBody)]),
}


@pytest.mark.parametrize(("page", "names"), NAMED_IN_THE_MANUAL.values(), ids=NAMED_IN_THE_MANUAL)
def test_the_manual_names_everything_public(page, names):
    code = " ".join(re.findall(r"`+([^`]+)`+", (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")))
    assert set(names) - set(re.findall(r"\w+", code)) == set()


def test_strict_mypy_infers_typed_output_and_accepts_the_examples():
    examples = [f"examples/{name}.py" for name in ("refund_desk", "documents", "triage", "web/app")]
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "tests/typing/usage.py"]
    done = subprocess.run([*command, *examples], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
