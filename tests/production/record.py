"""Record this version's golden histories and journal. Every later version must open and go on from them.

python -m tests.production.record
"""

import asyncio
import json
import socket
import sqlite3
import sys
import tempfile
import tomllib
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import jingwei
from jingwei import Agent, Budget, Executed, OutcomeUnknown, ToolContext, Verified, tool
from jingwei.testing import ScriptedModel, ask, call, fail, raw
from jingwei.workers.devserver import dev_server
from jingwei.workflows.wire import SEARCH_ATTRIBUTES
from tests.production.support import as_bytes, histories, until

GOLDEN = Path(__file__).with_name("golden")
VERSION = tomllib.loads((GOLDEN.parents[2] / "pyproject.toml").read_text())["project"]["version"]
held = {"began": False, "released": False}


@tool(effect="read_only")
def look(page: int) -> str:
    return f"page {page}"


@tool(approval=True, pool="payments")
def pay() -> str:
    return "paid"


@tool(effect="idempotent")
def flaky(context: ToolContext) -> str:
    if context.attempt == 1:
        raise OutcomeUnknown
    return "stored"


@tool
def unsure() -> str:
    raise OutcomeUnknown


@tool(reconcile=lambda *_: Executed("found"))
def traceable() -> str:
    raise OutcomeUnknown


@tool
async def hold() -> str:
    held["began"] = True
    await until(lambda: held["released"])
    return "held"


async def interview(turn):
    if turn.reply is None:
        await turn.emit("began")
        turn.ask(await turn.generate("Ask something."), state={"page": 2})
    return (await turn.call("look", page=turn.state["page"])).value


def agents(model):
    tools = [look, pay, flaky, unsure, traceable, hold, Agent("helper", model=model, tools=[look])]
    return [
        Agent("golden", model=model, tools=tools, completion_check=lambda claim: Verified("checked")),
        Agent("golden-stepwise", model=model, tools=[look], checkpoint_each_step=True),
        Agent("golden-impatient", model=model, wait_timeout=0.5),
        Agent("golden-custom", model=model, tools=[look], function=interview),
    ]


async def play(client, model):
    """Give the histories of every scenario, by run ID."""
    temporal, runs = client.transport.temporal, {}

    async def start(name, *steps, agent="golden", **options):
        model.steps = list(steps)
        return await client.start(agent, "Help me, 请", session=f"golden-{name}", **options)

    async def run(name, *steps, **options):
        return await (await start(name, *steps, **options)).result()

    async def keep(report, expected="completed"):
        assert (report.stop_reason or report.status) == expected, report
        await client.transport.early_reports.let_close(report.session_id)
        runs.update({run.run_id: run for run in await histories(temporal, report.session_id)})

    async def ended(report):
        await asyncio.gather(temporal.get_workflow_handle(report.session_id).result(), return_exceptions=True)
        return await client.report(report.session_id)

    await keep(await run("correction", call(look, page="one"), call(look, page=1), "Done."))
    await keep(await run("retry", fail(503), call(flaky), "Done."))
    await keep(await run("reconcile", call(traceable), "Done."))
    await keep(await run("model-error", fail(400)), "model_error")
    await keep(await client.reply(await run("question", ask("Which?"), "Done."), "That one"))
    await keep(await client.approve(await run("approval", call(pay), "Done.")))
    await keep(await client.deny(await run("denial", call(pay))), "denied")
    await keep(await client.resolve(await run("review", call(unsure), "Done."), executed="sent"))
    await keep(
        await client.resume(await run("checkpoint", call(look, page=1), "Done.", agent="golden-stepwise"))
    )
    await keep(await client.reply(await run("custom", raw("Which?"), agent="golden-custom"), "That one"))
    delegating = (call("helper", message="Look"), ask("Which?"), call(look, page=1), "Found.", "Done.")
    await keep(await client.reply(await run("sub-agent", *delegating), "That one"))
    await keep(await ended(await run("expiry", ask("Which?"), agent="golden-impatient")), "expired")
    await keep(await run("grant", call(look, page=1), "Done.", budget=Budget(steps=1)), "budget_exhausted")
    await keep(await client.grant("golden-grant", Budget(steps=1), by="desk", why="one more"))

    waiting = await run("signal", ask("Which?"), "Done.")
    for kind in ("approve", "reply"):  # The first is refused.
        answer = {"to": waiting.turn_id, "kind": kind, "text": "That one"}
        await temporal.get_workflow_handle(waiting.session_id).signal("answer", answer)
    await keep(await ended(waiting))

    await keep(await client.cancel((await run("cancel-parked", ask("Which?"))).session_id), "cancelled")
    running = await start("cancel-running", call(hold))
    await until(lambda: held["began"])
    cancelling = asyncio.create_task(client.cancel(running.session_id))

    async def is_accepted():
        return [record async for record in client.records(running.session_id, kinds=["cancel_requested"])]

    await until(is_accepted)
    held["released"] = True
    await keep(await cancelling, "cancelled")

    async def has_parked():  # A history with no workflow task cannot be replayed.
        chain = await histories(temporal, "golden-parked")
        return len(chain) == 2 and len(chain[1].events) >= 4

    parked = await run("parked", call(look, page=1), ask("Which?"))
    await until(has_parked)
    await keep(parked, "waiting")
    return list(runs.values())


def drop_stack_traces(message):
    for field, value in message.ListFields():
        if field.name == "stack_trace":
            message.ClearField(field.name)
        elif hasattr(value, "ListFields"):
            drop_stack_traces(value)


async def record(folder):
    with ScriptedModel() as model, patch("jingwei.activities.holders.machine", lambda: None):
        async with (
            dev_server(folder, search_attributes=SEARCH_ATTRIBUTES) as server,
            await jingwei.connect(
                server.address, store=f"sqlite:///{folder}/golden.db", identity="golden"
            ) as client,
            jingwei.Worker(client, agents(model.model()), pools=["payments"], turns=True),
        ):
            runs = await play(client, model)
    for event in (event for run in runs for event in run.events):
        drop_stack_traces(event)
    with closing(sqlite3.connect(folder / "golden.db")) as journal:
        stored = b"".join(
            body for (body,) in journal.execute("SELECT CAST(body AS BLOB) FROM jingwei_records")
        )
        dump = "\n".join(journal.iterdump())
    for private in (f"@{socket.gethostname()}", sys.prefix, str(folder), str(GOLDEN.parents[2])):
        assert private.encode() not in as_bytes(runs) + stored + dump.encode(), (
            f"{private} would be published"
        )

    target = GOLDEN / VERSION
    target.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps([run.workflow_id, run.to_json_dict()], separators=(",", ":")) for run in runs)
    (target / "histories.jsonl").write_text("\n".join(lines) + "\n")
    (target / "journal.sql").write_text(dump + "\n", encoding="utf-8")
    print(f"Recorded {len(runs)} runs in {target}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(record(Path(scratch)))
