"""What earlier versions left behind still works. A failure here is never mended by recording again."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.common import RawValue
from temporalio.worker import Replayer

from jingwei.temporal import JingweiPlugin
from jingwei.workflows.runtime import TemporalRuntime
from tests.production.record import GOLDEN, VERSION, agents


@pytest.fixture(params=sorted(GOLDEN.iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def runs(release):
    lines = (release / "histories.jsonl").read_text().splitlines()
    return [WorkflowHistory.from_json(*json.loads(line)) for line in lines]


@pytest.fixture
def store(release, tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.db")) as journal:
        journal.executescript((release / "journal.sql").read_text(encoding="utf-8"))
    return f"sqlite:///{tmp_path}/journal.db"


async def failures(runs, model):
    async def each():
        for run in runs:
            yield run

    replayer = Replayer(workflows=[], plugins=[JingweiPlugin(agents(model))], build_id="test")
    return (await replayer.replay_workflows(each(), raise_on_replay_failure=False)).replay_failures


def while_parked(run):
    """A parked run's history up to its first workflow task's end. None if it was never left to wait."""
    started = run.events[0].workflow_execution_started_event_attributes
    kinds = [event.WhichOneof("attributes").removesuffix("_event_attributes") for event in run.events]
    waited = ["workflow_task_scheduled", "workflow_task_started", "workflow_task_completed"]
    if not started.continued_execution_run_id or kinds[1:4] != waited:
        return None
    after = kinds[4:5]
    if after not in ([], ["timer_started"], ["workflow_task_scheduled"], ["workflow_execution_signaled"]):
        return None
    return WorkflowHistory(run.workflow_id, run.events[: 5 if after == ["timer_started"] else 4])


async def test_the_parked_runs_of_every_release_replay(runs, script):
    parked = list(filter(None, map(while_parked, runs)))
    assert len(parked) > 1 and await failures(parked, script().model()) == {}


@pytest.mark.parametrize("release", [GOLDEN / VERSION], ids=[VERSION])
async def test_this_releases_histories_replay_whole(runs, script):
    assert runs and await failures(runs, script().model()) == {}


@pytest.mark.parametrize("release", [GOLDEN / VERSION], ids=[VERSION])
async def test_replay_notices_work_that_has_moved(runs, script, monkeypatch):
    perform = TemporalRuntime.perform

    async def moved(self, work, placement):
        return await perform(self, work, replace(placement, local=placement.local and work.name != "infer"))

    assert await failures(runs[:1], script().model()) == {}
    monkeypatch.setattr(TemporalRuntime, "perform", moved)
    (failure,) = (await failures(runs[:1], script().model())).values()

    assert isinstance(failure, workflow.NondeterminismError)


async def test_the_golden_journal_is_read_in_full(client, runs):
    sessions = {run.workflow_id for run in runs}
    assert len(await client.sessions()) == len(sessions)
    reports = {session: await client.report(session) for session in sessions}
    assert reports["golden-approval"].usage.tool_calls == 1
    assert reports["golden-denial"].stop_reason == "denied"
    for session, report in reports.items():
        sent = [record async for record in client.records(session, kinds=["model_request"])]
        assert len(sent) == report.usage.model_requests
        assert all([(await client.model_input(session, record)).messages for record in sent])
        assert [event.kind async for event in client.watch(session)][-1] == "ended"
        assert all([json.loads(line)["session"] == session async for line in client.export(session)])


async def test_a_task_that_an_earlier_version_parked_goes_on(client, serve, script, runs):
    model = script("Done.")
    await serve(agents(model.model())[0])
    parked = runs[-1].events[0].workflow_execution_started_event_attributes
    await client.transport.temporal.start_workflow(
        parked.workflow_type.name,
        RawValue(parked.input.payloads[0]),
        id="golden-parked",
        task_queue=parked.task_queue.name,
    )

    report = await client.reply("golden-parked", "That one")

    assert (report.text, report.usage.model_requests, report.usage.tool_calls) == ("Done.", 3, 1)
    assert all(text in repr(model.requests[0]) for text in ("Help me, 请", "page 1", "That one"))
