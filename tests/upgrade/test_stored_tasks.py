"""The released commit's own code leaves a Task in each state. Today's code finishes each.

A replay of old histories cannot show that a journal key has changed. Counting the effects can.
"""

import asyncio
import base64
import json
import os
import re
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

import pytest

import jingwei
from jingwei import Budget
from jingwei.testing import ScriptedModel, ask, call, fail, raw
from tests.promises.prompts import calls_in, text_of
from tests.promises.waiting import PATIENCE, Gate, side_by_side, until
from tests.upgrade.shop import Shop

RELEASED = "535491d"
SHOP = Path(__file__).with_name("shop.py")

PAY, REFUND, THINK = call("pay", order=1), call("refund", order=2), object()
SCRIPTS = {
    "question": [PAY, ask("Which order?"), call("pay", order=2), "Done."],
    "approval": [PAY, REFUND, "Done."],
    "default_arguments": [PAY, call("credit", order=2), "Done."],
    "refused_signal": [PAY, REFUND, "Done."],
    "expiring": [PAY, REFUND, "Done."],
    "checkpoint": [PAY, "Done."],
    "review": [PAY, call("wire", order=2, trouble="unsure"), "Done."],
    "out_of_budget": [PAY, call("pay", order=2), "Done."],
    "sub_agent": [PAY, "delegate", call("pay", order=3), REFUND, "Refunded.", "Done."],
    "custom_agent": [raw("a note")],
    "denied": [PAY, REFUND, "At nine.", "Done."],
    "denied_at_once": [REFUND, PAY, "At nine.", "Done."],
    "failed_write": [PAY, call("wire", order=2, trouble="fails"), "At nine.", "Done."],
    "model_error": [PAY, fail(400), "Done."],
    "resumed_model_error": [PAY, fail(400), "Done."],
    "killed_in_a_write": [PAY, call("wire", order=2, trouble="hangs"), "Done."],
    "killed_in_inference": [PAY, THINK, "Done."],
}
"""What the model says in each Session, before the upgrade and after it."""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder that holds the released `jingwei` package."""
    folder = tmp_path_factory.mktemp("released")
    command = ["git", "archive", RELEASED, "jingwei"]
    archive = subprocess.run(command, cwd=SHOP.parents[2], capture_output=True)
    if archive.returncode:
        advice = "In a shallow clone, run `git fetch --unshallow`."
        pytest.fail(f"This test needs the released commit {RELEASED}. {advice}\n{archive.stderr.decode()}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


class Upgrade:
    """One shop's upgrade. Each method that is named after a state finishes the Task left in it."""

    def __init__(self):
        self.requests, self.thinking = defaultdict(list), Gate()

    def infer(self, request):
        session, state = re.search(r"Serve <(\w+-(\w+))>", json.dumps(request)).groups()
        self.requests[state].append(request)
        step = SCRIPTS[state][len(self.requests[state]) - 1]
        if step is THINK:
            self.shop.note("thinking", state)
            return self.thinking.hold("Nobody hears this.")
        return call("clerk", message=f"Serve <{session}> for me.") if step == "delegate" else step

    async def run_released(self, released, keys):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, SHOP, json.dumps(asdict(self.shop))),
            cwd=self.shop.folder,
            env=os.environ | keys | {"PYTHONPATH": str(released)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        try:
            out, errors = await asyncio.wait_for(process.communicate(), PATIENCE)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        assert process.returncode == -signal.SIGKILL, errors.decode()[-3000:]
        assert str(released) in out.decode(), "the Tasks were not made by the released code"
        self.old_requests = {state: list(requests) for state, requests in self.requests.items()}

    async def finish(self, state):
        session = self.shop.session(state)
        await self.check_old_inputs(state)
        before = await self.client.report(session)
        turn, effects = await getattr(self, state)(before)

        assert turn.status == "completed", (turn.stop_reason, turn.message)
        assert self.shop.effects(state) == effects
        assert len(self.requests[state]) == len(SCRIPTS[state])
        if turn.task_id == before.task_id:
            assert turn.usage.model_requests == len(SCRIPTS[state]), "the Task's spending did not carry over"
            assert turn.usage.tool_calls == len(effects) + (state == "sub_agent")
        if state != "custom_agent":
            last = self.requests[state][-1]
            assert calls_in(last).count(("pay", {"order": 1})) == 1 and "receipt for pay 1" in text_of(last)
        await self.check_old_inputs(state)

    async def check_old_inputs(self, state):
        """Each request that the released code recorded is rebuilt as its model server received it."""
        session, received = self.shop.session(state), self.old_requests[state]
        records = [record async for record in self.client.records(session, kinds=["model_request"])]
        for record, sent in zip(records[: len(received)], received, strict=True):
            rebuilt = await self.client.model_input(session, record)
            assert list(map(_as_rebuilt, rebuilt.messages)) == list(map(_as_sent, sent["messages"]))
            tools = [(tool.name, tool.parameters) for tool in getattr(rebuilt.constraint, "tools", ())]
            assert tools == [
                (t["function"]["name"], t["function"]["parameters"]) for t in sent.get("tools", ())
            ]

    async def at_rest(self, turn):
        async def report():
            latest = await self.client.report(turn.session_id)
            return latest.status != "running" and latest

        return await until(report)

    async def go_on(self, turn):
        """A Turn that was running at the upgrade goes on by itself, or stops so that `resume` takes it up."""
        turn = await self.at_rest(turn)
        return await self.client.resume(turn.session_id) if turn.status == "stopped" else turn

    async def say_more(self, turn):
        return await self.client.run(turn.agent, "Any news?", session=turn.session_id)

    async def question(self, turn):
        assert turn.pending.question == "Which order?"
        return await self.client.reply(turn, "The second."), ["pay 1", "pay 2"]

    async def approval(self, turn):
        assert (turn.pending.tool, turn.pending.arguments) == ("refund", {"order": 2})
        return await self.client.approve(turn), ["pay 1", "refund 2"]

    refused_signal = approval

    async def default_arguments(self, turn):
        turn = await self.client.approve(turn)
        if turn.pending:  # The released code did not show the default, so the person may be asked again.
            assert turn.pending.arguments == {"order": 2, "currency": "EUR"}
            turn = await self.client.approve(turn)
        return turn, ["pay 1", "credit 2 EUR"]

    async def expiring(self, turn):
        async def expired():
            return (await self.client.report(turn.session_id)).stop_reason == "expired"

        await until(expired)
        return await self.say_more(turn), ["pay 1"]

    async def checkpoint(self, turn):
        return await self.client.resume(turn), ["pay 1"]

    async def review(self, turn):
        assert (turn.pending.kind, turn.pending.tool) == ("review", "wire")
        return await self.client.resolve(turn, executed="sent"), ["pay 1", "wire 2"]

    async def out_of_budget(self, turn):
        turn = await self.client.grant(turn.session_id, Budget(steps=1), by="ops", why="One more step.")
        return turn, ["pay 1", "pay 2"]

    async def sub_agent(self, turn):
        assert turn.pending.agent == "clerk"
        return await self.client.approve(turn), ["pay 1", "pay 3", "refund 2"]

    async def custom_agent(self, turn):
        turn = await self.client.approve(turn)
        assert turn.text == "receipt for pay 1, a note", (turn.stop_reason, turn.message)
        return turn, ["pay 1", "refund 2"]

    async def denied(self, turn):
        assert turn.text == "At nine."
        return await self.say_more(turn), ["pay 1"]

    denied_at_once = denied

    async def failed_write(self, turn):
        assert turn.text == "At nine."
        return await self.say_more(turn), ["pay 1", "wire 2"]

    async def model_error(self, turn):
        assert turn.stop_reason == "model_error"
        return await self.say_more(turn), ["pay 1"]

    async def resumed_model_error(self, turn):
        return await self.client.resume(turn.session_id), ["pay 1"]

    async def killed_in_a_write(self, turn):
        return await self.review(await self.go_on(turn))

    async def killed_in_inference(self, turn):
        return await self.go_on(turn), ["pay 1"]


def _as_rebuilt(message):
    calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
    return message.role, message.content or "", message.call_id, calls


def _as_sent(message):
    calls = [
        (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
        for call in message.get("tool_calls", ())
    ]
    return message["role"], message["content"] or "", message.get("tool_call_id"), calls


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
async def test_a_task_stored_in_any_state_finishes_with_each_effect_once(
    request, temporal, released, tmp_path, database
):
    environment = asyncio.Lock()

    async def upgrade(protocol, keys):
        name, this = f"a{uuid4().hex[:10]}", Upgrade()
        (folder := tmp_path / name).mkdir()
        store = f"sqlite:///{folder}/journal.db"
        if database == "postgres":
            store = request.getfixturevalue("postgres").new_database()
        with ScriptedModel(this.infer) as model:
            this.shop = Shop(name, temporal.address, store, str(folder), model.url, protocol)
            try:
                await this.run_released(released, keys)
            finally:
                this.thinking.open()
            async with environment:
                with patch.dict(os.environ, keys):
                    this.client = await jingwei.connect(temporal.address, store=store)
            async with this.client, jingwei.Worker(this.client, list(this.shop.agents().values())):
                await side_by_side({state: this.finish(state) for state in SCRIPTS})

    key = base64.b64encode(os.urandom(32)).decode()
    await side_by_side({"plain": upgrade("native", {}), "encrypted": upgrade("json", {"JINGWEI_KEYS": key})})
