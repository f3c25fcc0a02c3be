"""An office whose model does whatever the message says, on each store."""

import re

import pytest

from jingwei import Agent, Model, OutcomeUnknown, Prices, tool
from jingwei.journal.cipher import Cipher
from jingwei.testing import answer, ask, call, fail
from tests.support.in_process import local_on


@tool(approval=True)
def pay(cents: int) -> str:
    return f"paid {cents}"


@tool(approval=True)
def refund(cents: int) -> str:
    return f"refunded {cents}"


@tool
def wire(cents: int) -> str:
    raise OutcomeUnknown("The line went dead.")


@tool(effect="read_only")
def look(cents: int) -> str:
    return f"found {cents}"


def obey(request):
    """To "do pay 5", it calls that tool once and then answers. "do ask" asks, and "do fail" fails."""
    messages = request["messages"]
    order = messages[-1]["role"] == "user" and re.search(r"do (\w+) ?(\d*)", messages[-1]["content"])
    if not order:
        return answer("Done.").using(100, 10, cached=40)
    if order[1] == "fail" and request["model"] == "scripted":
        return fail(400)
    if order[1] == "delegate":
        return call("junior", message=f"do pay {order[2]}").using(200, 20)
    if order[1] in ("ask", "fail"):
        return ask("Which one?").using(200, 20)
    return call(order[1], cents=int(order[2] or 1)).using(200, 20)


def pytest_generate_tests(metafunc):
    if "office" in metafunc.fixturenames:
        metafunc.parametrize("store", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
async def office(store, script):
    """A client on an encrypted journal. It has a `clerk`, and an `auditor` whose model has a fallback."""
    server, tools = script(obey), [pay, refund, wire, look]
    model = server.model(prices=Prices(input=1000, output=10_000, cached_input=100))
    spare = Model("spare", base_url=server.url, native_tools=True, prices=Prices(input=1, output=1))
    clerk = Agent("clerk", model=model, tools=[*tools, Agent("junior", model=model, tools=[pay])])
    auditor = Agent("auditor", model=server.model(prices=model.prices, fallback=spare), tools=tools)
    async with local_on(store, clerk, auditor, cipher=Cipher([bytes(32)])) as client:
        yield client
