"""Signal a worker at every point of a Task, and see the Task through with its replacement."""

import asyncio
import signal
from collections import Counter
from dataclasses import dataclass, field

from tests.crash.rig import open_rig, until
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


async def discover(address, folder, store, effect, signals=(signal.SIGKILL,)):
    """The cases for one effect. They come from an undisturbed run, so they follow the code."""
    async with open_rig(address, folder, store, effect=effect) as rig:
        await rig.worker()
        await rig.check_story(await rig.finish(await rig.start()))
    points = [(f"inference {number + 1}", ()) for number in range(rig.requests[rig.name])]
    for side in ("before", "after"):
        points += [(f"{side} effect {order}", ()) for order in rig.effects()]
        points += [(f"{side} write {w['number']}", tuple(w["kinds"])) for w in rig.setup.lines("writes")]
    return [Case(effect, sent, point, writes) for sent in signals for point, writes in points]


async def run_case(address, folder, store, case):
    async with open_rig(address, folder, store, effect=case.effect) as rig:
        victim = await rig.worker(Fault(case.point, case.signal))
        async with asyncio.TaskGroup() as group:
            group.create_task(_replace(rig, victim, case))
            turn = await rig.finish(await rig.start())
        if case.signal == signal.SIGSTOP:  # Whatever the woken worker still does must be in the check.
            victim.terminate()
        assert await rig.exit_of(victim) == (-signal.SIGKILL if case.signal == signal.SIGKILL else 0)
        await rig.check_story(turn)
        if case.signal == signal.SIGTERM:
            assert (rig.effects(), rig.reviews[rig.name]) == ([1, 2], [])
        return Outcome(case, None, rig.reviews[rig.name], len(rig.effects()) - 2)


async def _replace(rig, victim, case):
    await rig.fault_of(victim)
    if case.point != "before write 1":  # The journal does not know the Session yet.
        await rig.look()
    successor = await rig.worker()
    if case.signal == signal.SIGSTOP:  # Woken this early, the two work on the same Turn at once.
        await until(lambda: rig.setup.lines("writes", pid=successor.pid))
        rig.thaw()


async def run_cases(address, folder, store, cases, at_once=16):
    """Recovery is mostly waiting for a timeout, so cases run side by side, each with an agent of its own."""
    slots = asyncio.Semaphore(at_once)

    async def run(case):
        async with slots:
            try:
                return await run_case(address, folder, store, case)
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
