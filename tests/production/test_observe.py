import asyncio
import json
import logging

import pytest

import jingwei
from jingwei import Agent, ConfigError, Unavailable, tool
from jingwei.testing import ask, call, fail
from jingwei.workers.observe import configure_logging, observed
from tests.production.support import get, metric, until


def test_as_a_library_it_prints_nothing_and_imports_no_telemetry(run_app, script):
    ran = run_app(script(call("note", text="x"), "Done."), "none", "Hi")

    assert [report["text"] for report in ran.reports] == ["Done."]
    assert (ran.log, ran.imported) == ("", "[]")


def test_events_and_spans_tell_a_tasks_story(run_app, script, collector, name):
    model = script(ask("What?"), call("note", text="x"), "Done.", fail(400))
    ran = run_app(model, "json", "Hi", "Again", OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)

    task = ran.reports[0]["task_id"]
    events = [event for event in map(json.loads, ran.log.splitlines()) if event.get("task_id") == task]
    assert [(event["event"], event["turn_id"], event["result"]) for event in events] == [
        ("turn.opened", f"{task}.1", "ok"),
        ("model.finished", f"{task}.1", "ok"),
        ("turn.closed", f"{task}.1", "waiting"),
        ("turn.opened", f"{task}.2", "ok"),
        ("model.finished", f"{task}.2", "ok"),
        ("tool.finished", f"{task}.2", "done"),
        ("model.finished", f"{task}.2", "ok"),
        ("turn.closed", f"{task}.2", "completed"),
    ]
    assert {(event["session_id"], event["agent"]) for event in events} == {(f"{name}-0", name)}
    assert (events[2]["waits_for"], events[5]["tool"], events[5]["pool"]) == ("question", "note", "desk")

    def attributes(span):
        return {item.key: item.value.string_value or item.value.int_value for item in span.attributes}

    spans = collector.spans()
    *chats, failed = (span for span in spans if span.name == "chat scripted")
    (used,) = (span for span in spans if span.name == "execute_tool note")
    assert [span.trace_id == used.trace_id for span in (*chats, failed)] == [True, True, True, False]
    assert attributes(chats[0]).items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.request.model", "scripted"),
        ("gen_ai.conversation.id", f"{name}-0"),
        ("gen_ai.usage.input_tokens", 10),
        ("gen_ai.usage.output_tokens", 5),
    }
    assert attributes(used)["gen_ai.tool.name"] == "note"
    assert attributes(failed)["error.type"] == "model_error"
    assert failed.status.code == failed.status.STATUS_CODE_ERROR


async def test_a_host_that_uses_logging_gets_the_events(client, serve, script, name, caplog):
    await serve(Agent(name, model=script("Done.").model()))
    with caplog.at_level(logging.INFO, "jingwei"):
        report = await client.run(name, "Hi")

    lines = [record.getMessage() for record in caplog.records if record.name == "jingwei"]
    assert [line.split()[0] for line in lines] == ["turn.opened", "model.finished", "turn.closed"]
    assert all(report.turn_id in line for line in lines)


async def test_metrics_count_turns_work_and_tokens(client, serve, script, name):
    @tool
    def pay() -> str:
        return "paid"

    worker = await serve(Agent(name, model=script(call(pay), "Done.", fail(400)).model(), tools=[pay]))
    async with observed(worker, 0) as url:
        await client.run(name, "Pay")
        await client.run(name, "Fail")

        assert url.startswith("http://127.0.0.1:")
        assert await metric(url, "jingwei_turns_total", result="completed") == 1
        assert await metric(url, "jingwei_turns_total", result="model_error") == 1
        assert await metric(url, "jingwei_work_total", kind="tool", name="pay", result="done") == 1
        assert await metric(url, "jingwei_work_seconds_count", kind="infer") == 3
        assert await metric(url, "jingwei_tokens_total", direction="input") >= 20
        assert await metric(url, "jingwei_turn_backlog", agent=name) is not None


async def test_a_worker_is_healthy_throughout_and_ready_only_while_it_polls(client, script, name):
    began, release = asyncio.Event(), asyncio.Event()

    @tool
    async def pay() -> str:
        began.set()
        await release.wait()
        return "paid"

    worker = jingwei.Worker(client, [Agent(name, model=script(call(pay)).model(), tools=[pay])])
    async with observed(worker, 0) as url:

        async def statuses(*expected):
            return (
                tuple([(await get(url + path)).status_code for path in ("/healthz", "/readyz/")]) == expected
            )

        assert await statuses(200, 503)
        await worker.__aenter__()
        assert await statuses(200, 200)
        await client.start(name, "Pay")
        await asyncio.wait_for(began.wait(), 60)
        draining = asyncio.create_task(worker.__aexit__())
        try:
            await until(lambda: statuses(200, 503), 10)
        finally:
            release.set()
            await draining
        assert (await get(f"{url}/other")).status_code == 404


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
async def test_a_worker_is_not_ready_while_its_journal_is_down(serve, script, name, postgres):
    async with observed(await serve(Agent(name, model=script().model())), 0) as url:
        postgres.stop()
        try:
            down, health = await get(f"{url}/readyz"), await get(f"{url}/healthz")
        finally:
            postgres.start()

        async def ready():
            return (await get(f"{url}/readyz")).status_code == 200

        assert (down.status_code, health.status_code) == (503, 200)
        assert "journal" in down.text
        await until(ready)


async def test_bad_settings_are_refused_with_their_cause(client, script, name, monkeypatch):
    worker = jingwei.Worker(client, [Agent(name, model=script().model())])
    with pytest.raises(ConfigError, match="loud"):
        configure_logging("loud")
    async with observed(worker, 0) as url:
        for port in (int(url.rpartition(":")[2]), 70000):
            with pytest.raises(Unavailable, match=f"port {port}"):
                await observed(worker, port).__aenter__()
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "zipkin")
    with pytest.raises(ConfigError, match="http/protobuf"):
        await observed(worker).__aenter__()
