"""The contract in docs/temporal.md, held to with nothing but the `temporal` command."""

import asyncio
import base64
import json

import pytest

from jingwei import Agent, tool
from jingwei.testing import ask, call, fail
from jingwei.workers.temporal_cli import find_temporal
from tests.production.support import until


@pytest.fixture
async def workflow(temporal, name):
    """Runs `temporal workflow COMMAND` on the Session, and gives its JSON, or its complaint."""
    program = await find_temporal()

    async def run(command, given=None):
        process = await asyncio.create_subprocess_exec(
            *(program, "workflow", *command.split(), "--workflow-id", name),
            *(["--input", json.dumps(given)] if given is not None else []),
            *("--address", temporal.address, "--output", "json"),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        out, complaint = await process.communicate()
        return json.loads(out) if out.startswith(b"{") else complaint.decode()

    return run


async def test_a_task_is_started_answered_and_read(workflow, serve, script, name):
    paid = []

    @tool(approval=True)
    def refund(cents: int) -> str:
        paid.append(cents)
        return "paid"

    model = script(ask("多少?"), call(refund, cents=5), "Refunded.")
    await serve(Agent(name, model=model.model(), tools=[refund]))

    async def pending(kind):
        first = (await workflow("show"))["events"][0]["workflowExecutionStartedEventAttributes"]
        found = first["input"]["payloads"][0]["data"]
        report = json.loads(base64.b64decode(found)).get("report")
        return report["pending"] if report and report["pending"]["kind"] == kind else None

    await workflow(f"start --type JingweiTurn --task-queue jingwei.{name}", {"message": "Refund me"})
    question = await until(lambda: pending("question"))
    assert question["question"] == "多少?"
    await workflow("signal --name answer", {"to": question["turn_id"], "text": "5 cents"})

    approval = await until(lambda: pending("approval"))
    assert (approval["tool"], approval["arguments"], paid) == ("refund", {"cents": 5}, [])
    stale = await workflow("update execute --name answer", {"to": question["turn_id"], "kind": "approve"})
    assert "is not waiting for an answer" in stale
    receipt = await workflow("update execute --name answer", {"to": approval["turn_id"], "kind": "approve"})

    report = (await workflow("result"))["result"]
    assert (report["status"], report["text"], paid) == ("completed", "Refunded.", [5])
    assert report["turn_id"] == receipt["result"]["turn_id"]
    assert report["usage"]["tool_calls"] == 1


@pytest.mark.parametrize(
    ("given", "reason"),
    [({"message": "Hi"}, "model_error"), ({"mesage": "Hi"}, "invalid_input"), (None, "invalid_input")],
)
async def test_a_stop_is_a_failure_whose_type_is_the_reason(workflow, serve, script, name, given, reason):
    await serve(Agent(name, model=script(fail(400)).model()))

    ended = await workflow(f"execute --type JingweiTurn --task-queue jingwei.{name}", given)

    failure = ended["closeEvent"]["workflowExecutionFailedEventAttributes"]["failure"][
        "applicationFailureInfo"
    ]
    assert (ended["status"], failure["type"]) == ("FAILED", reason)
    assert failure["details"][0]["stop_reason"] == reason
