"""A worker process that signals itself, or waits, at a chosen point of its work.

The runtime has no test hooks. The points are in the tool, and around `Journal.transact`, wrapped from here.
"""

import asyncio
import itertools
import json
import multiprocessing
import os
import signal
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import jingwei
from jingwei import Agent, Executed, Model, NotExecuted, ToolContext, tool


@dataclass(frozen=True)
class Fault:
    """At `point`, once, the worker gets `signal`. With `hold` it then waits to be released."""

    point: str
    signal: int | None = None
    hold: bool = False


@dataclass(frozen=True)
class Setup:
    name: str
    address: str
    store: str
    folder: Path
    model_url: str
    effect: str = "write"
    tool_timeout: float = 60
    """The default, with which a tool is a local activity. With more, it is a regular one."""
    tool_seconds: float = 0
    first_result: object = None
    """What a call's first attempt returns in place of its text."""
    reconciles: bool = False
    delegates: bool = False
    guarded: bool = False
    blocks_loop: bool = False
    """The tool is async, so that holding it holds the worker's whole event loop."""
    options: dict = field(default_factory=dict)

    def note(self, file, **line):
        with (self.folder / file).open("a") as lines:
            lines.write(json.dumps(line) + "\n")

    def lines(self, file, **match):
        path = self.folder / file
        whole = path.read_text().split("\n")[:-1] if path.exists() else []
        wanted = json.dumps(match)[1:-1]  # One field at most, so most lines need no parsing.
        return [json.loads(line) for line in whole if f"{wanted}," in line or line.endswith(f"{wanted}}}")]


class Tripwire:
    def __init__(self, setup, fault, pid):
        self.setup, self.fault, self.pid = setup, fault, pid

    def reach(self, point):
        fault = self.fault
        if fault is None or point != fault.point:
            return
        self.fault = None
        self.setup.note("faults", point=point, pid=self.pid, at=time.time())
        if fault.signal and self.pid == os.getpid():
            signal.raise_signal(fault.signal)  # Unlike `kill`, it takes effect before this thread goes on.
        elif fault.signal:
            os.kill(self.pid, fault.signal)
        while fault.hold and not (self.setup.folder / "release").exists():
            time.sleep(0.02)


def build_agent(setup, wire):
    def pay(order: int, context: ToolContext):
        """Pay for an order."""
        call = {"session": context.session_id, "order": order, "key": context.call_key, "pid": os.getpid()}
        setup.note("entries", **call)
        wire.reach(f"before effect {order}")
        time.sleep(setup.tool_seconds / 2)
        setup.note("effects", **call)
        time.sleep(setup.tool_seconds / 2)
        wire.reach(f"after effect {order}")
        return (context.attempt == 1 and setup.first_result) or f"paid {order}"

    async def pay_on_the_loop(order: int, context: ToolContext):
        return pay(order, context)

    @tool(effect="read_only")
    def price(order: int, context: ToolContext):
        """Look up an order's price."""
        wire.reach(f"before read {order}")
        setup.note("reads", session=context.session_id, order=order)
        wire.reach(f"after read {order}")
        return f"price {order}"

    def guard(arguments):
        wire.reach(f"guard {arguments['order']}")

    def look_up(arguments, context):
        paid = setup.lines("effects", key=context.call_key)
        return Executed(f"paid {arguments['order']}") if paid else NotExecuted()

    paying = tool(
        pay_on_the_loop if setup.blocks_loop else pay,
        name="pay",
        guards=[guard] if setup.guarded else [],
        effect=setup.effect,
        timeout=setup.tool_timeout,
        approval=lambda arguments: arguments["order"] == 2,
        reconcile=look_up if setup.reconciles else None,
    )
    model = Model("scripted", base_url=setup.model_url, native_tools=True)
    tools = [Agent("clerk", model=model, tools=[paying])] if setup.delegates else [paying, price]
    return Agent(setup.name, model=model, tools=tools, max_calls=4, **setup.options)


def wrap_writes(journal, setup, wire):
    transact, numbers = journal.transact, itertools.count(1)

    async def wrapped(session, work, mode="write", **options):
        if mode == "read":
            return await transact(session, work, mode, **options)
        number, kinds = next(numbers), []

        def watched(log):
            result = work(log)  # It may be run more than once. The last run is the one that is kept.
            kinds[:] = [record.kind for record in log.written]
            wire.reach(f"inside write {number}")
            return result

        wire.reach(f"before write {number}")
        result = await transact(session, watched, mode, **options)
        setup.note("writes", number=number, kinds=kinds, pid=os.getpid(), at=time.time())
        wire.reach(f"after write {number}")
        return result

    journal.transact = wrapped


async def serve(setup, fault):
    wire, stop = Tripwire(setup, fault, os.getpid()), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with await jingwei.connect(setup.address, store=setup.store) as client:
        wrap_writes(client.journal, setup, wire)
        async with jingwei.Worker(client, [build_agent(setup, wire)]):
            setup.note("ready", pid=os.getpid(), at=time.time())
            await stop.wait()


def main(setup, fault):
    def die_with_parent():
        multiprocessing.parent_process().join()
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()
    with (setup.folder / f"{os.getpid()}.log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    asyncio.run(serve(setup, fault))
