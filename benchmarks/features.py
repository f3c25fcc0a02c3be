"""Every feature timed, at a usual size and at ten times that, on a scripted model.

    python -m benchmarks.features

"Temporal" is a plain Temporal client: it starts the workflow, or signals it. A wait is timed from its
answer to the end of the Turn that follows. A figure is the median of up to five runs. CPU is that of the
worker and of any command, without the servers that they share. PostgreSQL runs with fsync off.
"""

import argparse
import asyncio
import base64
import json
import os
import re
import resource
import statistics
import sys
import tempfile
import time
from asyncio.subprocess import PIPE, STDOUT
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

from pydantic import BaseModel
from temporalio.client import Client as Temporal

import jingwei
from benchmarks.race.markdown import table
from benchmarks.race.model import Order, model_server
from jingwei import Agent, Budget, MCPServer, Model, OutcomeUnknown, Turn, tool
from jingwei.workers.devserver import dev_server
from jingwei.workflows.wire import SEARCH_ATTRIBUTES
from tests.support.postgres import Postgres

PYTHON, COMMAND, TEMPORAL = "Python", "command line", "Temporal"
JINGWEI = ("-m", "jingwei")

MCP_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("filing", log_level="ERROR")
@server.tool(structured_output=False)
def record(n: int, size: int) -> str:
    return f"receipt {n} {'x' * size}"
server.run()
"""
WATCHER = """
import asyncio, sys, jingwei
async def main():
    async with await jingwei.connect() as client:
        async for event in (await client.start(*sys.argv[1:])).watch():
            if event.kind == "delta":
                print(event.text, end="", flush=True)
asyncio.run(main())
"""
APP = """
import asyncio, jingwei
def record(n: int, size: int) -> str: ...
tools = [jingwei.tool(record, name=f"record{{n}}") for n in range({tools})]
model = jingwei.Model("scripted", base_url="{url}", native_tools=True)
agent = jingwei.Agent("app", model=model, tools=tools)
async def main():
    async with jingwei.embedded(agent) as client:
        print((await client.run(agent, "{{}}")).text)
if __name__ == "__main__":
    asyncio.run(main())
"""


async def record(n: int, size: int) -> str:
    return f"receipt {n} {'x' * size}"


async def unsure(n: int, size: int) -> str:
    raise OutcomeUnknown("The line went dead.")


async def custom(turn: Turn) -> str:
    order = Order.model_validate_json(turn.message)
    if turn.state is None:
        for n in range(order.steps):
            await turn.call("record", n=n, size=order.size)
            await turn.emit("filed", n)
        if order.ask:
            turn.checkpoint("filed")
    return await turn.generate(str(Order()))


class Item(BaseModel):
    n: int
    name: str


class Listing(BaseModel):
    items: list[Item]


def make_agent(url: str, name: str, *, stream: bool = False, **settings) -> Agent:
    model = Model("scripted", base_url=url, native_tools=True, stream=stream, context_window=400_000)
    tools = [tool(record), tool(record, name="guarded", approval=True), tool(unsure)]
    return Agent(name, model=model, max_steps=128, **{"tools": tools} | settings)


def require(holds: object, seen: object) -> None:
    if not holds:
        raise RuntimeError(f"Not the expected outcome: {str(seen)[-1000:]}")


def cpu_seconds() -> float:
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + ended.ru_utime + ended.ru_stime


@dataclass
class Site:
    """A journal with its worker, and the three ways to reach them."""

    client: jingwei.Client
    temporal: Temporal
    environment: dict[str, str]
    folder: Path
    model_url: str
    seconds: float = 0
    cpu: float = 0
    sessions: dict[int, str] = field(default_factory=dict)

    @contextmanager
    def clock(self) -> Iterator[None]:
        began, cpu = time.perf_counter(), cpu_seconds()
        yield
        self.seconds, self.cpu = time.perf_counter() - began, cpu_seconds() - cpu

    @asynccontextmanager
    async def process(self, *words: str, **options) -> AsyncIterator[asyncio.subprocess.Process]:
        options = {"cwd": self.folder, "env": os.environ | self.environment, "stderr": PIPE} | options
        process = await asyncio.create_subprocess_exec(sys.executable, *words, stdout=PIPE, **options)
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()

    async def output(self, *words: str, **options) -> str:
        async with self.process(*words, **options) as process:
            printed, errors = await process.communicate()
        require(printed, errors)
        return printed.decode()

    async def command(self, *words: str) -> dict:
        return json.loads(await self.output(*JINGWEI, *words, "--json"))


async def run(agent: str, order: Callable[[int], Order], site: Site, via: str, size: int) -> None:
    asked = order(size)
    with site.clock():
        if via == PYTHON:
            report = (await site.client.run(agent, str(asked))).model_dump()
        elif via == COMMAND:
            report = await site.command("run", agent, str(asked))
        else:
            report = await site.temporal.execute_workflow(
                "JingweiTurn", {"message": str(asked)}, id=uuid4().hex, task_queue=f"jingwei.{agent}"
            )
    require(report["status"] == "completed" and report["usage"]["tool_calls"] == asked.steps, report)
    ending = f'"item {size - 1}"}}]}}' if asked.items else (Order() if agent == "custom" else asked).answer
    require(report["text"].endswith(ending), report)


async def answer(verb: str, site: Site, via: str, steps: int) -> None:
    """Take some steps, come to a wait, and time the answer to it."""
    client, receipt = site.client, f"receipt {steps} by hand"
    last_tool = {"approve": "guarded", "deny": "guarded", "resolve": "unsure"}.get(verb)
    order = Order(steps=steps, size=200, last_tool=last_tool, ask=verb in ("reply", "continue", "cancel"))
    budget = Budget(steps=steps) if verb == "grant" else None
    turn = await client.run("custom" if verb == "continue" else "plain", str(order), budget=budget)
    require(turn.pending or turn.stop_reason == "budget_exhausted", turn)
    session, more = turn.session_id, Budget(steps=1)
    call, words, signal = {
        "reply": (partial(client.reply, turn, "yes"), ["yes"], {"kind": "reply", "text": "yes"}),
        "approve": (partial(client.approve, turn), [], {"kind": "approve"}),
        "deny": (partial(client.deny, turn), [], None),
        "continue": (partial(client.resume, turn), [], {"kind": "continue"}),
        "resolve": (
            partial(client.resolve, turn, executed=receipt),
            ["--executed", receipt],
            {"kind": "executed", "result": receipt},
        ),
        "grant": (partial(client.grant, session, more, by="me", why="x"), ["--steps=1", "--why=x"], None),
        "cancel": (partial(client.cancel, session), [], None),
    }[verb]
    await asyncio.sleep(0.1)  # No person answers before the run has parked.
    with site.clock():
        if via == PYTHON:
            report = (await call()).model_dump()
        elif via == COMMAND:
            report = await site.command(verb, session, *words)
        else:
            handle = site.temporal.get_workflow_handle(session)
            await handle.signal("answer", {"to": turn.turn_id, **signal})
            report = await handle.result()
    require(report["status"] == {"deny": "stopped", "cancel": "cancelled"}.get(verb, "completed"), report)


async def delta_latency(site: Site, via: str, words: int) -> None:
    """The longest that any word takes from the model's socket to the output of another process."""
    program = ("-c", WATCHER) if via == PYTHON else (*JINGWEI, "run")
    order, printed, delays = Order(words=words, gap=0.01), "", {}
    with site.clock():
        async with site.process(*program, "streamed", str(order), stderr=STDOUT) as process:
            while piece := await process.stdout.read(2**16):
                now, printed = time.time(), printed + piece.decode()
                for sent in re.findall(r"\d{10}\.\d{3}", printed):
                    delays.setdefault(sent, now - float(sent))
            await process.wait()
    require(len(delays) == words, printed)
    site.seconds = max(delays.values())


async def inspect(verb: str, site: Site, via: str, steps: int) -> None:
    client = site.client
    if steps not in site.sessions:
        site.sessions[steps] = (await client.run("plain", str(Order(steps=steps, size=1000)))).session_id
    session = site.sessions[steps]
    with site.clock():
        if via == COMMAND:
            printed = await site.output(*JINGWEI, verb, session)
        elif verb == "show":
            printed = (await client.report(session)).text
        elif verb == "watch":
            printed = [event async for event in client.watch(session)][-1].report.text
        else:
            printed = "".join([line async for line in client.export(session)])
    require(Order(steps=steps).answer in printed, printed)


async def list_sessions(site: Site, via: str, count: int) -> None:
    listed = partial(site.client.sessions, agent="crowd", limit=count)
    while missing := count - len(await listed()):
        await asyncio.gather(*(site.client.run("crowd", str(Order())) for _ in range(min(missing, 30))))
    with site.clock():
        if via == PYTHON:
            found = len(await listed())
        else:
            found = (await site.output(*JINGWEI, "list", "--agent=crowd", f"--limit={count}")).count("crowd")
    require(found == count, found)


async def start_up(embedded: bool, site: Site, via: str, tools: int) -> None:
    folder = Path(tempfile.mkdtemp(dir=site.folder))
    (folder / "app.py").write_text(APP.format(tools=tools, url=site.model_url))
    with site.clock():
        if embedded:
            words = ("app.py",) if via == PYTHON else (*JINGWEI, "run", "app", str(Order()), "--app=app.py")
            printed = await site.output(*words, cwd=folder, env=os.environ)
        else:
            async with site.process(*JINGWEI, "worker", "app.py", "--json", cwd=folder) as worker:
                printed = (await worker.stdout.readline()).decode()
    require((Order().answer if embedded else '"ready"') in printed, printed)


async def first_output(site: Site, via: str, _size: int) -> None:
    words = ("-c", "from jingwei import Agent; print(Agent)") if via == PYTHON else (*JINGWEI, "--help")
    with site.clock():
        await site.output(*words)


@dataclass(frozen=True)
class Feature:
    name: str
    usual: int
    unit: str
    trial: Callable[[Site, str, int], Awaitable[None]]
    ways: tuple[str, ...] = (PYTHON, COMMAND)
    site: str = "plain"


def _steps(count: int) -> Order:
    return Order(steps=count, size=1000)


_ALL = (PYTHON, COMMAND, TEMPORAL)
FEATURES = (
    Feature("Tool calls", 5, "steps", partial(run, "plain", _steps), _ALL),
    Feature("A large result", 100, "kB", partial(run, "plain", lambda n: Order(steps=1, size=1000 * n))),
    Feature("Streaming", 200, "deltas", partial(run, "streamed", lambda n: Order(words=n))),
    Feature("Worst delta latency", 20, "deltas", delta_latency),
    Feature("MCP", 5, "steps", partial(run, "mcp", _steps)),
    Feature(
        "Sub-agents", 3, "calls", partial(run, "chief", lambda n: Order(steps=n, tool="aide", delegate=True))
    ),
    Feature("Custom agent", 5, "calls", partial(run, "custom", _steps)),
    Feature("Typed output", 50, "items", partial(run, "typed", lambda n: Order(items=n))),
    Feature("Encryption", 5, "steps", partial(run, "sealed", _steps), site="sealed"),
    Feature("PostgreSQL", 5, "steps", partial(run, "postgres", _steps), site="postgres"),
    Feature("Question: reply", 2, "steps before", partial(answer, "reply"), _ALL),
    Feature("Approval: approve", 2, "steps before", partial(answer, "approve"), _ALL),
    Feature("Approval: deny", 2, "steps before", partial(answer, "deny")),
    Feature("Checkpoint: continue", 2, "steps before", partial(answer, "continue"), _ALL),
    Feature("Review: resolve", 2, "steps before", partial(answer, "resolve"), _ALL),
    Feature("Budget: grant", 2, "steps before", partial(answer, "grant")),
    Feature("Cancel a wait", 2, "steps before", partial(answer, "cancel")),
    Feature("Show", 10, "steps", partial(inspect, "show")),
    Feature("Export", 10, "steps", partial(inspect, "export")),
    Feature("Watch an ended Turn", 10, "steps", partial(inspect, "watch"), (PYTHON,)),
    Feature("List", 30, "Sessions", list_sessions),
    Feature("Embedded: start, answer, exit", 5, "tools", partial(start_up, True)),
    Feature("Worker ready", 5, "tools", partial(start_up, False), (COMMAND,)),
    Feature("Import `Agent`", 0, "", first_output, (PYTHON,)),
    Feature("`--help`", 0, "", first_output, (COMMAND,)),
)


async def open_site(name: str, stack: AsyncExitStack, folder: Path, address: str, url: str) -> Site:
    environment = {"TEMPORAL_ADDRESS": address, "JINGWEI_STORE": f"sqlite:///{folder / name}.db"}
    agent = partial(make_agent, url)
    agents = [agent(name)]
    if name == "sealed":
        environment["JINGWEI_KEYS"] = base64.b64encode(os.urandom(32)).decode()
    elif name == "postgres":
        environment["JINGWEI_STORE"] = stack.enter_context(Postgres()).new_database()
    else:
        agents += [
            agent("streamed", stream=True),
            agent("mcp", tools=[MCPServer.stdio(sys.executable, "-c", MCP_SERVER, start_timeout=120)]),
            agent("chief", tools=[agent("aide")]),
            agent("custom", function=custom),
            agent("typed", output=Listing),
            agent("crowd"),
        ]
    with patch.dict(os.environ, environment):
        client = await stack.enter_async_context(await jingwei.connect())
    await stack.enter_async_context(jingwei.Worker(client, agents))
    site = Site(client, await Temporal.connect(address), environment, folder, url)
    await run(name, _steps, site, COMMAND, 1)  # warm-up
    return site


async def sample(feature: Feature, site: Site, via: str, size: int, most_runs: int) -> tuple[float, float]:
    """Milliseconds on the clock, and of CPU. A slow trial is run fewer times."""
    runs, enough = [], time.monotonic() + 0.8
    while not runs or (len(runs) < most_runs and time.monotonic() < enough):
        await asyncio.wait_for(feature.trial(site, via, size), 300)
        runs.append((1000 * site.seconds, 1000 * site.cpu))
    wall, cpu = zip(*runs, strict=True)
    return statistics.median(wall), statistics.median(cpu)


async def measure(feature: Feature, site: Site, via: str, quick: bool) -> list[object]:
    print(f"{feature.name}, through {via}", file=sys.stderr)
    wall, cpu = await sample(feature, site, via, feature.usual, 1 if quick else 5)
    if quick or not feature.usual:
        large_wall = large_cpu = growth = None
    else:
        large_wall, large_cpu = await sample(feature, site, via, 10 * feature.usual, 5)
        growth = f"{large_wall / wall:.1f}x"
    size = f"{feature.usual} {feature.unit}" if feature.usual else None
    return [feature.name, via, size, wall, large_wall, growth, cpu, large_cpu]


async def main(features: list[Feature], quick: bool) -> None:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jingwei-features-")))
        model = await stack.enter_async_context(model_server())
        serving = dev_server(folder / "temporal", search_attributes=SEARCH_ATTRIBUTES)
        address = (await stack.enter_async_context(serving)).address
        names = sorted({feature.site for feature in features})
        sites = {name: await open_site(name, stack, folder, address, model.url) for name in names}
        rows = [await measure(each, sites[each.site], via, quick) for each in features for via in each.ways]
    figures = ("Usual, ms", "Ten times, ms", "Growth", "Usual CPU, ms", "Ten times CPU, ms")
    print(table(("Feature", "Through", "Usual size", *figures), rows, labels=3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", action="append", metavar="WORD", help="features whose name has this in it")
    parser.add_argument("--quick", action="store_true", help="one run of each, at the usual size only")
    options = parser.parse_args()
    wanted = [word.lower() for word in options.only or [""]]
    chosen = [feature for feature in FEATURES if any(word in feature.name.lower() for word in wanted)]
    if not chosen:
        parser.error(f"no feature matches. They are: {'; '.join(feature.name for feature in FEATURES)}")
    for variable in [name for name in os.environ if name.startswith(("JINGWEI_", "TEMPORAL_"))]:
        del os.environ[variable]  # The user's own journal and Temporal stay out of it.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is not compiled at each start.
    asyncio.run(main(chosen, options.quick))
