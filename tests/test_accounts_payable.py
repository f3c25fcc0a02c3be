import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import jingwei
from examples import accounts_payable as books
from jingwei.testing import answer, call, last_result


def clerk(request):
    """Look the invoice up, pay what it says, and repeat the receipt."""
    number = re.search(r"Pay invoice (\S+)\.", str(request["messages"]))[1]
    try:
        found = last_result(request)
    except LookupError:
        return replace(call("find_invoice", number=number), usage=None)
    step = (
        answer(found) if isinstance(found, str) else call("pay_invoice", number=number, cents=found["cents"])
    )
    return replace(step, usage=None)  # The Ollama preset would take made-up counts for a prompt that was cut.


def test_two_tenants_are_served_apart_from_synchronous_threads(temporal, store, script):
    model = script(clerk).model(prices=books.payables.model.prices)
    agent = replace(books.payables, model=model, remind_every=0.5)
    with (
        jingwei.sync.connect(temporal.address, store=store) as client,
        jingwei.sync.worker(client, [agent]),
        ThreadPoolExecutor() as threads,
    ):
        forms = [("acme", "A-17"), ("精卫", "J-4"), ("acme", "A-17")]
        acme, other, resent = threads.map(lambda form: books.submit(client, *form), forms)
        assert resent.turn_id == acme.turn_id and books.payments == []
        assert acme.usage.tool_calls == other.usage.tool_calls == 2, (
            "each lookup failed once, and was retried"
        )
        (item,) = books.approvals(client, "acme")
        assert item.arguments == {"number": "A-17", "cents": 125_000}
        with pytest.raises(LookupError):
            books.approve(client, "精卫", item.turn_id, "stranger")

        while not any(text.startswith("#acme Still waiting") for text in list(books.chat.values())):
            time.sleep(0.02)
        edited = threads.submit(books.approve, client, "acme", acme.turn_id, "controller", 120_000)
        approved = threads.submit(books.approve, client, "精卫", other.turn_id, "会计")
        acme, other = edited.result(), approved.result()

        assert (acme.text, other.text) == (
            "Paid 120000 cents to Bolt & Nut.",
            "Paid 98000 cents to 东海石料.",
        )
        assert sorted(books.payments) == [
            ("acme", "A-17", 120_000, "controller"),
            ("精卫", "J-4", 98_000, "会计"),
        ]
        (entry,) = client.audit(labels={"tenant": "acme"})
        assert (entry.action, entry.by, entry.proposed) == ("edited", "controller", item.arguments)
        assert books.costs(client) == pytest.approx({"acme": acme.usage.cost, "精卫": other.usage.cost})
        assert acme.usage.cost > 0 and list(client.inbox()) == []


@pytest.mark.slow
def test_the_example_runs_as_a_program(script, tmp_path):
    env = os.environ | {"MODEL_URL": script(clerk, protocol="json").url}
    command = [sys.executable, books.__file__]
    done = subprocess.run(command, input="120000\n\n", env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (
        "Paid 120000 cents to Bolt & Nut." in done.stdout and "Paid 98000 cents to 东海石料." in done.stdout
    )
    assert "acme edited" in done.stdout and "精卫 cost 0.00" in done.stdout
