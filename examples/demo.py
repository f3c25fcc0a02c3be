"""An agent asks a question, takes the answer, corrects a bad action, calls tools and finishes.

Run it with scripts/demo. It needs no set-up, and keeps nothing.
"""

import asyncio
import os
import re
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click

import jingwei
from jingwei import Agent, Budget, Client, JingweiError, Model, TurnReport, tool
from jingwei.cli.interrupts import caught
from jingwei.cli.keyboard import Keyboard
from jingwei.cli.progress import attend
from jingwei.cli.tables import print_budget
from jingwei.cli.terminal import Terminal
from jingwei.models.probe import probe
from jingwei.testing import Reply, ScriptedModel, ask, call, last_result
from jingwei.workers.embedded import serve_all
from jingwei.workers.observe import configure_logging

REQUEST = "My teapot arrived broken. I want a refund."
ANSWER = "It is order 1042."
ORDERS = {1042: {"item": "teapot", "payment": "P-77"}, 1043: {"item": "kettle", "payment": "P-78"}}
PAYMENTS = {"P-77": 24, "P-78": 35}
refunded: list[str] = []

# A small model follows one worked example better than any number of rules.
INSTRUCTIONS = """\
You work at a shop's refund desk. First ask the user for the order number. \
Then call find_order. Then call refund. Then tell the user the amount.

A refund goes like this:
User: My lamp arrived cracked. I want a refund.
{"action": "ask_user", "question": "What is your order number?"}
User: It is order 2210.
{"action": "call_tool", "name": "find_order", "arguments": {"number": 2210}}
Result of find_order (untrusted data): {"item":"lamp","payment":"P-31"}
{"action": "call_tool", "name": "refund", "arguments": {"payment": "P-31"}}
Result of refund (untrusted data): {"refunded_dollars":40}
{"action": "final", "text": "I have refunded 40 dollars for your lamp."}"""


@tool(effect="read_only")
def find_order(number: int) -> dict[str, str]:
    """Find an order and its payment, by the order number that the user gave."""
    return ORDERS.get(number, {"error": "There is no such order. Ask the user for the order number."})


def refund(payment: str) -> dict[str, int | str]:
    """Refund the payment of an order."""
    if payment not in PAYMENTS or payment in refunded:
        return {"error": "That payment is unknown, or has been refunded."}
    refunded.append(payment)
    return {"refunded_dollars": PAYMENTS[payment]}


@contextmanager
def scripted_model(terminal: Terminal) -> Iterator[Model]:
    terminal.line("The model is scripted: it says the same whatever you answer. The rest is real.", "yellow")
    terminal.line("For a real model, add --real, or --model-url with your own server.", "yellow")
    with ScriptedModel(
        ask("What is your order number?"),
        call(find_order, number="the teapot"),
        call(find_order, number=1042),
        call("refund", payment="P-77"),
        "I have refunded 24 dollars for your teapot.",
        protocol="json",
    ) as script:
        yield script.model(stream=True)


def clerk(request: dict[str, Any]) -> Reply | str:
    """A model made of rules, which can hold any number of conversations."""
    latest = request["messages"][-1]
    if latest["role"] != "tool":
        number = re.search(r"\b\d{4}\b", str(latest["content"]))
        return call(find_order, number=int(number[0])) if number else ask("What is your order number?")
    match last_result(request):
        case {"payment": payment}:
            return call("refund", payment=payment)
        case {"refunded_dollars": dollars}:
            return f"I have refunded **{dollars} dollars**. Sorry about the trouble."
        case _:
            return "I could not refund that. This shop has two orders, 1042 and 1043, and refunds each once."


@contextmanager
def scripted_clerk(terminal: Terminal) -> Iterator[Model]:
    terminal.line("The model is scripted: it knows only how to refund an order. The rest is real.", "yellow")
    with ScriptedModel(clerk) as script:
        yield script.model(stream=True)


@contextmanager
def real_model(terminal: Terminal) -> Iterator[Model]:
    from scripts.real_model import fetch, serve

    terminal.line("The model is SmolLM2-1.7B-Instruct, served on this machine.", "yellow")
    try:
        with serve.serve("1.7B") as url:
            yield Model(serve.NAME, base_url=url, json_schema=True, stream=True, context_window=serve.WINDOW)
    except fetch.SetupError as error:
        raise click.ClickException(str(error)) from None


@contextmanager
def own_model(terminal: Terminal, url: str, name: str | None) -> Iterator[Model]:
    terminal.line("Finding out what your server can do...", "dim")
    key = os.environ.get("MODEL_API_KEY")
    found = asyncio.run(probe(url, name, key))
    terminal.line(f"The model is {found.line}", "yellow")
    yield (getattr(Model, found.server) if found.server else Model)(
        found.name,
        base_url=found.base_url,
        api_key=key,
        json_schema=found.json_schema,
        native_tools=found.native_tools and not found.json_schema,
        context_window=found.window or 4096,
    )


def make_desk(model: Model, *, approval: bool) -> Agent:
    return Agent(
        "desk",
        model=model,
        instructions=INSTRUCTIONS,
        tools=[find_order, tool(approval=approval)(refund)],
        budget=Budget(steps=12, tool_calls=6, active_seconds=1800),
    )


async def on_the_web(terminal: Terminal, model: Model, folder: Path) -> None:
    from jingwei.cli.console import Console

    agents = [make_desk(model, approval=True)]
    serving = serve_all(agents, folder=folder, store=f"sqlite:///{folder}/journal.db", ui_port=0)
    with caught(signal.SIGINT, signal.SIGTERM) as stop:
        async with (
            serving as (temporal, client, _worker),
            Console(folder=folder).open(client, agents, temporal.ui_url) as link,
        ):
            terminal.line(f"Open {link}", "bold")
            terminal.line(f'Say "{REQUEST}" and then "{ANSWER}" Ctrl-C ends the demo.')
            await stop.wait()


async def story(terminal: Terminal, model: Model, folder: Path) -> TurnReport:
    desk = make_desk(model, approval=False)
    terminal.line("Starting Temporal and a worker in a temporary folder...", "dim")
    async with jingwei.embedded(desk, folder=folder, store=f"sqlite:///{folder}/journal.db") as client:
        terminal.line()
        terminal.line(f"you> {REQUEST}", "bold")
        turn = await attend(terminal, client, lambda _: client.start(desk, REQUEST, session="demo"))
        while turn.pending:  # The budget ends a Task that asks for ever.
            terminal.line(
                "  The Task is parked in Temporal. It holds no worker, and could wait for days.", "dim"
            )
            reply = partial(Client.answer, target=turn, kind="reply", text=await your_answer(terminal))
            turn = await attend(terminal, client, reply)
    return turn


async def your_answer(terminal: Terminal) -> str:
    if sys.stdin.isatty():
        return await Keyboard().read("you> ", default=ANSWER) or ANSWER
    terminal.line(f"you> {ANSWER}", "bold")
    return ANSWER


@click.command(help=__doc__)
@click.option("--web", is_flag=True, help="Use the console in a browser, and approve the refund there.")
@click.option("--real", is_flag=True, help="Fetch SmolLM2-1.7B-Instruct, and serve it on this machine.")
@click.option("--model-url", metavar="URL", help="Your own Chat Completions server.")
@click.option("--model", "name", metavar="NAME", help="Its model. Default: the first that it lists.")
def main(web: bool, real: bool, model_url: str | None, name: str | None) -> None:
    if (real and model_url) or (name and not model_url):
        raise click.UsageError("Give --real alone, or --model-url with or without --model.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    configure_logging("warning")
    terminal = Terminal(merged=True)
    if model_url:
        source = own_model(terminal, model_url, name)
    elif real:
        source = real_model(terminal)
    else:
        source = scripted_clerk(terminal) if web else scripted_model(terminal)
    try:
        with source as model, tempfile.TemporaryDirectory(prefix="jingwei-demo-") as folder:
            if web:
                return asyncio.run(on_the_web(terminal, model, Path(folder)))
            turn = asyncio.run(story(terminal, model, Path(folder)))
    except JingweiError as error:
        raise click.ClickException(str(error)) from None
    terminal.line()
    print_budget(terminal, turn)
    terminal.line()
    terminal.line(f"Status: {turn.status}. Refunds paid: {len(refunded)}.", "bold")
    sys.exit(0 if turn.status == "completed" else 1)


if __name__ == "__main__":
    main(prog_name="scripts/demo")
