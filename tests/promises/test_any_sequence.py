"""Random hosts, models and tool faults on one Session, held to the promises after every move.

The machine keeps its own account of what was asked for, allowed and done. It is seeded, so a failure
comes back on every run, and Hypothesis prints the moves that led to it.
"""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import reduce
from operator import add

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import jingwei
from jingwei import Agent, ToolContext, tool
from jingwei.testing import ScriptedModel, ask, call, fail, local
from tests.promises.desk import ending
from tests.promises.prompts import calls_in, check_order, text_of
from tests.promises.waiting import PATIENCE, Gate, until

SESSION = "s"
RESUMABLE = ("checkpoint", "model_error", "step_limit")

CALLS = st.sampled_from([("pay", 1), ("refund", 1), ("pay", 2), ("look", 1)])
STEPS = st.lists(CALLS, min_size=1, max_size=2, unique=True) | st.sampled_from(
    ["the same again", "ask", "fail", "cancelled while thinking"]
)
FAULTS = st.sampled_from(
    ["none", "raises", "unusable", "reply lost", "request lost", "tool error", "cancelled while running"]
)
FUTURE = st.tuples(st.lists(STEPS, min_size=1, max_size=4), st.lists(FAULTS, max_size=2))
"""What the model will do next, and what will go wrong in the next writes. After that, all goes well."""


@dataclass
class Write:
    """One run of a write tool's body."""

    call: tuple[str, int]
    key: str
    receipt: str
    happened: bool
    receipt_is_known: bool = False


class Session(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.loop, self.resources = asyncio.Runner(), AsyncExitStack()
        self.turn, self.broken = None, []
        self.steps, self.faults, self.last_calls = [], [], [("pay", 1)]
        self.writes, self.since_completion, self.unknown = [], set(), None
        self.asked, self.approved, self.approved_repeats = Counter(), set(), set()
        self.cancelled, self.wants_cancel, self.task_requests = False, False, 0

    @initialize(protocol=st.sampled_from(["native", "json"]))
    def open(self, protocol):
        script = self.resources.enter_context(ScriptedModel(self.infer, protocol=protocol))
        tools = [self.write_tool("pay"), self.write_tool("refund", approval=True)]
        tools.append(tool(self.look, name="look", effect="read_only"))
        shared = {
            "model": script.model(context_window=200_000),
            "tools": tools,
            "max_calls": 2,
            "max_steps": 4,
        }
        agents = [
            Agent("plain", **shared),
            Agent("careful", checkpoint_each_step=True, **shared),
            Agent("impatient", wait_timeout=0.02, **shared),
        ]
        self.client = self.loop.run(self.resources.enter_async_context(local(*agents)))

    def teardown(self):
        self.loop.run(self.resources.aclose())
        self.loop.close()

    def require(self, holds, promise):
        """For the model's thread and the tools, where an AssertionError would pass for their own fault."""
        if not holds:
            self.broken.append(promise)

    # The model

    def infer(self, request):
        self.task_requests += 1
        self.check_prompt(request)
        match self.steps.pop(0) if self.steps else "answer":
            case "answer":
                return "Done."
            case "ask":
                return ask("Which?")
            case "fail":
                return fail(400)
            case "cancelled while thinking":
                gate, self.wants_cancel = self.gate, True
                return gate.hold(call("pay", n=3))
            case list() as calls:
                self.last_calls = calls
        self.asked.update(self.last_calls)
        return reduce(add, (call(name, n=n) for name, n in self.last_calls))

    def check_prompt(self, request):
        try:
            check_order(request)
        except (AssertionError, ValueError) as error:
            self.broken.append(f"the prompt is out of order: {error}")
        shown = Counter((name, arguments["n"]) for name, arguments in calls_in(request))
        happened = Counter(write.call for write in self.writes if write.happened)
        self.require(happened <= shown, f"{happened} happened, and the prompt shows only {shown}")
        self.require(shown <= self.asked, f"the prompt shows {shown}, and the model asked for {self.asked}")
        for write in self.writes:
            times = text_of(request).count(write.receipt)
            self.require(times == write.receipt_is_known, f"the prompt has {write} {times} times")

    # The tools

    def look(self, n: int) -> str:
        return "seen"

    def write_tool(self, name, **terms):
        async def run(n: int, context: ToolContext):
            fault = self.faults.pop(0) if self.faults else "none"
            happens = fault not in ("request lost", "tool error")
            write = Write((name, n), context.call_key, f"<receipt {len(self.writes)}>", happens)
            await self.check_start(write)
            self.writes.append(write)
            if happens:
                self.since_completion.add(write.call)
            return await self.suffer(fault, write)

        return tool(run, name=name, **terms)

    async def check_start(self, write):
        records = [record async for record in self.client.records(SESSION, kinds=["tool_call"])]
        claims = sum(record.body["effect"] == "write" for record in records)
        self.require(claims > len(self.writes), f"{write} has no claim")
        self.require(not self.cancelled, f"{write} began after a cancel")
        self.require(not self.unknown, f"{write} began while the outcome of {self.unknown} was unknown")
        self.require(write.call[0] != "refund" or write.key in self.approved, f"{write} was not approved")
        self.require(not any(w.happened and w.key == write.key for w in self.writes), f"{write} ran twice")
        may_repeat = write.key in self.approved_repeats
        self.require(
            may_repeat or write.call not in self.since_completion, f"{write} is an unapproved repeat"
        )

    async def suffer(self, fault, write):
        match fault:
            case "raises":
                raise ValueError(write.receipt)
            case "unusable":
                return object()
            case "reply lost" | "request lost":
                self.unknown = write
                raise TimeoutError
            case "tool error":
                raise jingwei.ToolError("Not now.")
            case "cancelled while running":
                self.wants_cancel = True
                await until(lambda: self.cancelled)
                await asyncio.sleep(0.2)  # `cancel` returns only after this tool, so it is given time.
        write.receipt_is_known = True
        return write.receipt

    # The host

    def move(self, action, future=((), ())):
        self.steps, self.faults = map(list, future)
        self.gate, self.wants_cancel = Gate(), False
        try:
            self.turn = self.loop.run(asyncio.wait_for(self.follow(action), PATIENCE))
        finally:
            self.gate.open()
        assert self.broken == []
        assert ending(self.turn) != "internal_error", self.turn.message
        assert self.turn.usage.model_requests >= self.task_requests, "the Task's spending was reset"
        assert not self.cancelled or self.turn.status in ("cancelled", "stopped"), self.turn
        if self.turn.status == "completed":
            self.since_completion.clear()

    async def follow(self, action):
        """See the action through to a Session at rest, with a cancel or an expiry if one is due."""
        acting = asyncio.ensure_future(action)
        while not acting.done():
            await asyncio.wait([acting], timeout=0.005)
            if self.wants_cancel and not self.cancelled:
                self.cancelled = True
                return (await asyncio.gather(self.client.cancel(SESSION), acting))[0]
        turn = acting.result()
        return await until(self.expired) if turn.pending and turn.agent == "impatient" else turn

    async def expired(self):
        report = await self.client.report(SESSION)
        return report.stop_reason == "expired" and report

    def ends_in(self, *endings):
        return self.turn is not None and ending(self.turn) in endings

    @precondition(lambda self: not (self.turn and self.turn.pending))
    @rule(agent=st.sampled_from(["plain", "plain", "careful", "impatient"]), future=FUTURE)
    def run(self, agent, future):
        self.cancelled, self.task_requests = False, 0
        self.move(self.client.run(agent, "Go on.", session=SESSION), future)

    @precondition(lambda self: self.ends_in("question"))
    @rule(future=FUTURE)
    def reply(self, future):
        self.move(self.client.reply(self.turn, "This one."), future)

    @precondition(lambda self: self.ends_in("approval"))
    @rule(future=FUTURE)
    def approve(self, future):
        self.approved.add(self.turn.pending.call_key)
        if self.turn.pending.repeat:
            self.approved_repeats.add(self.turn.pending.call_key)
        self.move(self.client.approve(self.turn), future)

    @precondition(lambda self: self.ends_in("approval"))
    @rule(go_on=st.booleans(), future=FUTURE)
    def deny(self, go_on, future):
        self.move(self.client.deny(self.turn, "No.", go_on=go_on), future)

    @precondition(lambda self: self.turn and self.turn.pending)
    @rule()
    def cancel(self):
        self.cancelled = True
        self.move(self.client.cancel(SESSION))

    @precondition(lambda self: self.unknown)
    @rule(future=FUTURE)
    def resolve(self, future):
        """The host tells the truth, whether or not a Turn waits for it."""
        write, self.unknown = self.unknown, None
        write.receipt_is_known = write.happened
        statement = {"executed": write.receipt} if write.happened else {"not_executed": True}
        self.move(self.client.resolve(SESSION, **statement), future)

    @precondition(lambda self: self.ends_in(*RESUMABLE) and not self.cancelled)
    @rule(future=FUTURE)
    def resume(self, future):
        self.move(self.client.resume(SESSION), future)


@pytest.mark.parametrize(
    "sessions", [25, pytest.param(300, marks=[pytest.mark.slow, pytest.mark.timeout(900)])]
)
def test_no_sequence_of_moves_breaks_a_promise(sessions):
    seeded = settings(
        max_examples=sessions,
        stateful_step_count=12,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],  # Shrinking would take minutes, and twelve moves are few enough to read.
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Session, settings=seeded)
