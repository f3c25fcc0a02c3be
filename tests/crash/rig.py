"""One agent with its worker processes, its model server and a truthful host, and the checks on them."""

import asyncio
import multiprocessing
import os
import signal
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from itertools import accumulate, pairwise
from uuid import uuid4

import jingwei
from jingwei.testing import ScriptedModel, ask, call
from tests.crash import worker
from tests.crash.worker import Setup, Tripwire

PATIENCE = 150
"""Seconds after which a Task counts as hung."""

STORY = (call("pay", order=1), ask("Anything else?"), call("pay", order=2), "Done.")
"""Three Turns: a call and a question; a call that needs approval; that call and the answer."""

LONG_STORY = (
    *STORY[:2],
    call("price", order=2) + call("price", order=3) + call("pay", order=2) + call("pay", order=3),
    "Done.",
)
"""The same, but the approval comes in the middle of a step of two reads and two writes."""

_ANSWERS = {
    "question": {"kind": "reply", "text": "Order 2 as well."},
    "approval": {"kind": "approve"},
    "checkpoint": {"kind": "continue"},
}

# A worker forked from a process that has done the imports starts in a fraction of the time.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        "pytest",
        "httpcore",
        "jingwei.client.connect",
        "jingwei.journal.postgres",
        "jingwei.workers.worker",
        "tests.crash.rig",
    ]
)


async def until(condition):
    """Wait for a function, plain or async, to give something true."""
    async with asyncio.timeout(PATIENCE):
        while True:
            found = condition()
            if found := await found if asyncio.iscoroutine(found) else found:
                return found
            await asyncio.sleep(0.05)


def follow(story):
    """A model whose reply depends on the conversation alone, so a repeated request gets the same one."""
    questions = {action["question"] for action in _actions(story) if "question" in action}
    actions_before = [0, *accumulate(len(_actions([step])) for step in story)]

    def reply(request):
        said = [message for message in request["messages"] if message["role"] == "assistant"]
        taken = sum(
            len(message.get("tool_calls", ())) + (message["content"] in questions) for message in said
        )
        return story[actions_before.index(taken)]

    return reply


def _actions(story):
    return [action for step in story if not isinstance(step, str) for action in step.actions]


def orders_in(story, tool):
    return [action["arguments"]["order"] for action in _actions(story) if action.get("name") == tool]


@asynccontextmanager
async def open_rig(address, folder, store=None, *, story=STORY, model=None, **settings):
    rig, name = Rig(story, model or follow(story)), f"a{uuid4().hex[:10]}"
    folder = folder / name
    folder.mkdir()
    with ScriptedModel(rig.infer) as server:
        store = store or f"sqlite:///{folder}/journal.db"
        rig.name, rig.setup = name, Setup(name, address, store, folder, server.url, **settings)
        async with await jingwei.connect(address, store=store) as rig.client:
            try:
                yield rig
            finally:
                rig.release()
                for process in rig.workers:
                    process.kill()
                await until(lambda: not any(process.is_alive() for process in rig.workers))


class Rig:
    """A Task's message is its Session's name, which is how the model server tells Sessions apart."""

    def __init__(self, story, model):
        self.story = story
        self.workers, self.requests, self.reviews = [], Counter(), defaultdict(list)
        self.resent, self._model, self._wires = 0, model, []
        self._spending, self._reading = defaultdict(list), defaultdict(asyncio.Lock)

    def infer(self, request):
        session = next(message["content"] for message in request["messages"] if message["role"] == "user")
        self.requests[session] += 1
        number = self.requests[session]
        for wire in list(self._wires):
            wire.reach(f"inference {number}")
        return self._model(request)

    async def worker(self, fault=None):
        process = _PROCESSES.Process(target=worker.main, args=(self.setup, fault), daemon=True)
        process.start()
        self.workers.append(process)
        self._wires.append(Tripwire(self.setup, fault, process.pid))
        await until(lambda: self.setup.lines("ready", pid=process.pid) or not process.is_alive())
        log = self.setup.folder / f"{process.pid}.log"
        assert process.is_alive() or self.setup.lines("faults", pid=process.pid), log.read_text()
        return process

    async def fault_of(self, process):
        return (await until(lambda: self.setup.lines("faults", pid=process.pid)))[0]

    async def exit_of(self, process):
        await until(lambda: not process.is_alive())
        return process.exitcode

    def send(self, process, sent):
        if process.is_alive():
            os.kill(process.pid, sent)

    def thaw(self):
        for process in self.workers:
            self.send(process, signal.SIGCONT)

    def release(self):
        (self.setup.folder / "release").touch()

    def effects(self, session=None):
        """The orders that were paid, by the account of a file that the runtime knows nothing of."""
        return [line["order"] for line in self.setup.lines("effects", session=session or self.name)]

    async def records(self, *kinds, session=None):
        return [record async for record in self.client.records(session or self.name, kinds=kinds)]

    async def start(self, session=None, **options):
        session = session or self.name
        return await self.client.start(self.name, session, session=session, **options)

    async def look(self, session=None):
        """The latest report. `check` compares its spending with that of every other look."""
        session = session or self.name
        async with self._reading[session]:
            report = await self.client.report(session)
            self._spending[session].append(report)
        return report

    async def settled(self, session=None, *, after=None):
        """The Session's report once it is at rest, in a later Turn than `after` if that is given."""

        async def ended():
            report = await self.look(session)
            return report.status != "running" and report.turn_id != after and report

        return await until(ended)

    async def answer(self, turn):
        await self.look(turn.session_id)
        given = _ANSWERS.get(turn.pending.kind) or await self.review(turn)
        while True:
            try:
                handle = await self.client.answer(turn, **given, request_id=turn.turn_id)
            except jingwei.Unavailable:  # No worker took it in time. Its ID makes it safe to send again.
                self.resent += 1
            except jingwei.Refused as refusal:
                if (turn.pending.kind, refusal.reason) != ("review", "stale"):
                    raise
                # The call's own result has arrived, and has ended the review.
                return await self.settled(turn.session_id, after=turn.turn_id)
            else:
                return await handle.result()

    async def review(self, turn):
        """Tell the truth. While the process that claimed the call lives, that means waiting for it."""
        held, session = turn.pending, turn.session_id
        claims = await self.records("tool_call", session=session)
        pid = [claim for claim in claims if claim.key.startswith(f"{held.call_key}/")][-1].body["pid"]
        claimant = next(process for process in self.workers if process.pid == pid)

        async def arrived():
            results = await self.records("tool_result", session=session)
            return any(result.key == f"{held.call_key}/result" for result in results)

        async def knowable():
            return not claimant.is_alive() or await arrived()

        await until(knowable)
        if await arrived():
            given = {"kind": "continue"}
        elif self.setup.lines("effects", key=held.call_key):
            given = {"kind": "executed", "result": f"paid {held.arguments['order']}"}
        else:
            given = {"kind": "not_executed"}
        self.reviews[session].append(given["kind"])
        return given

    async def finish(self, turn):
        """Answer every wait, from this report or handle on, and return the Task's last report."""
        async with asyncio.timeout(PATIENCE):
            turn = turn if isinstance(turn, jingwei.TurnReport) else await turn.result()
            while turn.pending:
                turn = await self.answer(turn)
        return turn

    async def check(self, session=None):
        """What must hold of any Session that is at rest, however its Tasks ended."""
        session = session or self.name
        await self.look(session)
        records = await self.records(session=session)
        turns = [(record.turn, record.kind) for record in records if record.kind.startswith("turn_")]
        opened = [turn for turn, kind in turns if kind == "turn_opened"]
        assert turns == [(turn, kind) for turn in opened for kind in ("turn_opened", "turn_closed")], turns

        for earlier, later in pairwise(self._spending[session]):
            if earlier.task_id == later.task_id:
                fell = {name: by for name, by in (later.usage - earlier.usage) if by < 0}
                assert not fell, f"spending fell by {fell}"
        reports = (record.body["report"] for record in records if record.kind == "turn_closed")
        tasks = {report["task_id"]: jingwei.Usage(**report["usage"]) for report in reports}
        spent, entries = sum(tasks.values(), jingwei.Usage()), self.setup.lines("entries", session=session)
        assert spent.model_requests >= self.requests[session], "the model served a request free of charge"
        assert spent.input_tokens >= 10 * self.requests[session], "the model read tokens free of charge"
        reads = self.setup.lines("reads", session=session)
        assert spent.tool_calls >= len(entries) + len(reads), "a tool ran free of charge"

        if self.setup.effect == "write":
            repeats = len(entries) - len({entry["key"] for entry in entries})
            allowed = [r for r in records if r.kind == "review" and not r.body["executed"]]
            assert repeats <= len(allowed), "a write began again, and nobody had said that it did not run"

    async def check_story(self, turn):
        """The Task of the story has completed, and each order was paid as often as its effect allows."""
        session = turn.session_id
        assert (turn.status, turn.text) == ("completed", "Done."), (turn.stop_reason, turn.message)
        await self.check(session)
        calls = {(line["order"], line["key"]) for line in self.setup.lines("effects", session=session)}
        orders = orders_in(self.story, "pay")
        assert sorted(order for order, _ in calls) == orders, "a call's key changed between attempts"
        read = {line["order"] for line in self.setup.lines("reads", session=session)}
        assert read == set(orders_in(self.story, "price"))
        if self.setup.effect == "write":
            assert self.effects(session) == orders
        else:
            assert not self.reviews[session]
        assert not turn.notices, turn.notices
