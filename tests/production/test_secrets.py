"""Canaries: each secret is planted, and then looked for wherever Jingwei leaves anything."""

import base64
import os
import secrets
from contextlib import asynccontextmanager

import pytest
from temporalio.client import Client

import jingwei
from jingwei import Agent, ConfigError
from jingwei.testing import ask, call, fail
from tests.production.support import as_bytes, histories

KEY = f"sk-{secrets.token_hex(16)}"
TEXT = f"text-{secrets.token_hex(8)}"


def new_key():
    return base64.b64encode(os.urandom(32)).decode()


@pytest.mark.parametrize(("encrypted", "logging"), [(False, "console"), (True, "json")])
async def test_keys_are_nowhere_and_text_is_only_where_it_belongs(
    run_app, script, collector, temporal, tmp_path, name, encrypted, logging
):
    model = script(
        *(ask(f"{TEXT}?"), call("note", text=TEXT), call("note", wrong=TEXT), f"{TEXT}."),
        call("note", text=f"{TEXT}!"),
        fail(401, f"Incorrect API key: {KEY}"),
    )
    cipher_key = new_key()
    keys = {"JINGWEI_KEYS": cipher_key} if encrypted else {}
    ran = run_app(
        model, logging, *[TEXT] * 3, MODEL_KEY=KEY, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, **keys
    )
    assert [report["stop_reason"] for report in ran.reports] == [None, "tool_failed", "model_error"]

    keyless = await Client.connect(temporal.address)
    places = {
        "history": b"".join([as_bytes(await histories(keyless, f"{name}-{index}")) for index in range(3)]),
        "journal": b"".join(path.read_bytes() for path in tmp_path.glob("journal.db*")),
        "log": ran.log.encode(),
        "spans": b"".join(collector.bodies),
        "reports": repr(ran.reports).encode(),
    }

    def holding(text):
        return {place for place, data in places.items() if text.encode() in data}

    assert holding(name) == set(places)  # The search does see into each.
    assert holding(KEY) == holding(cipher_key) == set()
    assert holding(TEXT) == ({"reports"} if encrypted else {"reports", "history", "journal"})


@pytest.fixture
def keyed(temporal, store, monkeypatch):
    """A client with these keys, and a worker on it for each agent."""

    @asynccontextmanager
    async def connect(keys, *agents):
        monkeypatch.setenv("JINGWEI_KEYS", ",".join(keys)) if keys else monkeypatch.delenv("JINGWEI_KEYS")
        async with await jingwei.connect(temporal.address, store=store) as client:
            if agents:
                async with jingwei.Worker(client, agents):
                    yield client
            else:
                yield client

    return connect


async def test_a_missing_or_wrong_key_is_refused_with_its_cause(keyed, script, name):
    right, wrong = new_key(), new_key()
    async with keyed([right], Agent(name, model=script("Done.").model())) as client:
        await client.run(name, TEXT)

    for keys in ([], [wrong]):
        with pytest.raises(ConfigError, match=r"encrypted.*JINGWEI_KEYS") as refusal:
            await keyed(keys).__aenter__()
        assert right not in str(refusal.value) and wrong not in str(refusal.value)


async def test_a_task_parked_under_an_old_key_goes_on_under_a_new_one(keyed, script, name):
    old, new = new_key(), new_key()
    model = script(ask("Which?"), "Done.", "Fresh.")
    agent = Agent(name, model=model.model())
    async with keyed([old], agent) as client:
        waiting = await client.run(name, TEXT, session=name)

    async with keyed([new, old], agent) as client:
        assert (await client.reply(waiting, "That one")).text == "Done."
        assert TEXT in repr(model.requests[1])
        await client.run(name, "Hi", session=f"{name}-new")

    async with keyed([new]) as client:
        assert (await client.report(f"{name}-new")).text == "Fresh."
        with pytest.raises(ConfigError, match="JINGWEI_KEYS"):
            [line async for line in client.export(name)]


async def test_a_worker_that_lacks_the_newest_key_stops_the_turn_and_says_why(keyed, script, name):
    old, new = new_key(), new_key()
    model = script("Done.")
    async with keyed([old], Agent(name, model=model.model())), keyed([new, old]) as client:
        report = await client.run(name, TEXT)

    assert (report.stop_reason, model.requests) == ("wrong_key", [])
    assert "JINGWEI_KEYS" in report.message
