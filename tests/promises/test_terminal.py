"""What a person does at a terminal: a second `approve`, a Ctrl-C, a `cancel` after a crash."""

import asyncio
import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import pexpect
import pytest

from jingwei.testing import ask, call
from tests.promises.desk import ending
from tests.promises.waiting import PATIENCE

PROGRAM = str(Path(sys.executable).with_name("jingwei"))
APP = str(Path(__file__).with_name("app.py"))


class Terminal:
    """One command on a pseudo-terminal. It is watched from a thread, as the worker shares our event loop."""

    def __init__(self, desk, *words, folder=None):
        env = os.environ | {"TEMPORAL_ADDRESS": desk.address, "JINGWEI_STORE": desk.store, "NO_COLOR": "1"}
        env |= {"MODEL_URL": desk.server.url, "TERM": "xterm"}
        self.child = pexpect.spawn(
            PROGRAM, list(words), env=env, cwd=folder, encoding="utf-8", timeout=PATIENCE
        )
        desk.resources.enter_context(closing(self.child))

    async def see(self, text):
        """Wait for this text, and return what came before it."""
        await asyncio.to_thread(self.child.expect_exact, text)
        return self.child.before

    async def ended(self):
        return await self.see(pexpect.EOF)


async def test_approve_shows_the_call_asks_and_answers_only_what_it_showed(durable):
    await durable.open(*(call("refund", n=n) for n in (111, 222, 333)), "Done")
    await durable.run()

    async def asked_about(text):
        terminal = Terminal(durable, "approve", durable.name)
        shown = await terminal.see("[y/n]")
        assert "refund" in shown and text in shown
        return terminal

    first, second = await asyncio.gather(asked_about("111"), asked_about("111"))
    for terminal in (first, second):
        terminal.child.send("y\r")
        await terminal.ended()
    assert durable.effects == ["refund 111"]

    third = await asked_about("222")
    third.child.send("n\r")
    await third.ended()
    waiting = await durable.client.report(durable.name)
    assert (ending(waiting), durable.effects) == ("approval", ["refund 111"])

    assert "[y/n]" not in await Terminal(durable, "approve", durable.name, "--to", waiting.turn_id).ended()
    assert durable.effects == ["refund 111", "refund 222"]


@pytest.mark.slow
async def test_after_ctrl_c_the_write_that_the_model_then_picks_never_starts(durable):
    await durable.open(durable.gate.before(call("pay", n=1)), "Done")
    terminal = Terminal(durable, "run", durable.name, "Pay.", "--session", durable.name)
    await durable.gate.reached()
    terminal.child.sendintr()
    ended = asyncio.create_task(terminal.ended())
    await asyncio.wait([ended], timeout=1.5)
    durable.gate.open()
    await ended
    assert (ending(await durable.client.report(durable.name)), durable.effects) == ("cancelled", [])


@pytest.mark.slow
async def test_cancelling_after_a_crash_does_not_resume_the_turn_and_pay(durable, tmp_path):
    durable.script(durable.gate.before("Lost"), call("pay", n=1), "Done")
    crashing = Terminal(durable, "run", "desk", "Pay.", "--session", "s", "--app", APP, folder=tmp_path)
    await durable.gate.reached()
    crashing.child.kill(signal.SIGKILL)
    await crashing.ended()
    await asyncio.sleep(12)  # Temporal now holds the lost work ready for the first worker that comes.

    printed = await Terminal(durable, "cancel", "s", "--app", APP, folder=tmp_path).ended()
    assert "cancelled" in printed and not (tmp_path / "effects").exists(), printed


@pytest.mark.slow
async def test_cancelling_with_an_app_ends_a_wait_and_leaves_the_session_free(durable, tmp_path):
    async def typed(*words):
        return await Terminal(durable, *words, "--app", APP, folder=tmp_path).ended()

    durable.script(ask("Which one?"), "We open at nine.")
    await typed("run", "desk", "Pay.", "--session", "s")
    assert "cancelled" in await typed("cancel", "s", "--by", "li")
    assert "cancelled  li" in await Terminal(durable, "audit", "--session", "s").ended()
    assert "We open at nine." in await typed("run", "desk", "When do you open?", "--session", "s")
