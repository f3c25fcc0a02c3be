"""Signal a worker at every point of a Task, and see the Task through with its replacement."""

import asyncio
import signal
from collections import Counter
from dataclasses import dataclass, field

from tests.crash.rig import LONG_STORY, STORY, open_rig, orders_in, until
from tests.crash.worker import Fault

EFFECTS = ("write", "idempotent", "read_only")
SIGNALS = (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM)


@dataclass(frozen=True)
class Case:
    effect: str
    signal: signal.Signals
    point: str
    writes: tuple[str, ...] = ()
    """The kinds of record that the point's transaction adds."""

    def __str__(self):
        return f"{self.signal.name} {self.effect} {self.point} {'+'.join(self.writes)}".strip()


@dataclass
class Outcome:
    case: Case
    failure: str | None = None
    reviews: list[str] = field(default_factory=list)
    repeats: int = 0


def _open_rig(address, folder, store, effect, **setup):
    story = LONG_STORY if effect == "write" else STORY
    return open_rig(address, folder, store, effect=effect, story=story, **setup)


async def discover(address, folder, store, effect, signals=(signal.SIGKILL,)):
    """The cases for one effect. They come from an undisturbed run, so they follow the code.

    A `write` tool gets every point of the long story. The tool's effect changes nothing outside its own
    calls, so the other two effects get only the points in and around a call.
    """
    async with _open_rig(address, folder, store, effect) as rig:
        await rig.worker()
        await rig.check_story(await rig.finish(await rig.start()))
    writes, points = rig.setup.lines("writes"), []
    if effect == "write":
        points += [(f"inference {number + 1}", ()) for number in range(rig.requests[rig.name])]
    else:
        writes = [write for write in writes if {"tool_call", "tool_result"} & set(write["kinds"])]
    for side in ("before", "after"):
        points += [(f"{side} effect {order}", ()) for order in rig.effects()]
        points += [(f"{side} read {order}", ()) for order in orders_in(rig.story, "price")]
        points += [(f"{side} write {write['number']}", tuple(write["kinds"])) for write in writes]
    return [Case(effect, sent, point, kinds) for sent in signals for point, kinds in points]


async def run_case(address, folder, store, case, **setup):
    async with _open_rig(address, folder, store, case.effect, **setup) as rig:
        victim, orders = await rig.worker(Fault(case.point, case.signal)), orders_in(rig.story, "pay")
        async with asyncio.TaskGroup() as group:
            finishing = group.create_task(rig.finish(await rig.start()))
            group.create_task(_replace(rig, victim, case, finishing))
        turn = finishing.result()
        if case.signal == signal.SIGSTOP:  # Whatever the woken worker still does must be in the check.
            victim.terminate()
        assert await rig.exit_of(victim) == (-signal.SIGKILL if case.signal == signal.SIGKILL else 0)
        await rig.check_story(turn)
        if case.signal == signal.SIGKILL:
            assert rig.requests[rig.name] <= len(rig.story) + 1, "one kill cost more than one inference"
        if case.signal == signal.SIGTERM:
            assert (rig.effects(), rig.reviews[rig.name]) == (orders, [])
        return Outcome(case, None, rig.reviews[rig.name], len(rig.effects()) - len(orders))


async def _replace(rig, victim, case, finishing):
    await until(lambda: rig.setup.lines("faults", pid=victim.pid) or finishing.done())
    try:
        await asyncio.wait_for(rig.fault_of(victim), 10)
    except TimeoutError:
        raise AssertionError("the Task ended, and the worker never came to this point") from None
    if case.point != "before write 1":  # The journal does not know the Session yet.
        await rig.look()
    successor = await rig.worker()
    if case.signal == signal.SIGSTOP:  # Woken this early, the two work on the same Turn at once.
        await until(lambda: rig.setup.lines("writes", pid=successor.pid) or finishing.done())
        rig.thaw()


async def run_cases(address, folder, store, cases, at_once=32, **setup):
    """Recovery is mostly waiting for a timeout, so cases run side by side, each with an agent of its own."""
    slots = asyncio.Semaphore(at_once)

    async def run(case):
        async with slots:
            try:
                return await run_case(address, folder, store, case, **setup)
            except Exception as error:
                cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
                return Outcome(case, repr(cause))

    return await asyncio.gather(*map(run, cases))


def failures(outcomes):
    return [f"{outcome.case}: {outcome.failure}" for outcome in outcomes if outcome.failure]


def tally(outcomes):
    rows = {}
    for outcome in outcomes:
        row = rows.setdefault((outcome.case.signal.name, outcome.case.effect), Counter())
        row.update(
            cases=1, failed=bool(outcome.failure), reviews=len(outcome.reviews), repeats=outcome.repeats
        )
    return rows
