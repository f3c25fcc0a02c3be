"""A write that may have happened is not run again, and one that did happen is never hidden."""

import asyncio
import urllib.request
from contextlib import suppress

import httpx
import pytest

from jingwei import Executed, NotExecuted, Refused, tool
from jingwei.testing import call
from tests.promises.bank import Bank
from tests.promises.desk import Desk, ending
from tests.promises.waiting import side_by_side, until


async def post_async(url):
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as client:
        await client.post(url)


async def post_in_a_thread(url):
    await asyncio.to_thread(post, url, 60)


async def post_and_call_a_cancel_a_failure(url):
    try:
        await post_async(url)
    except asyncio.CancelledError:
        raise RuntimeError("The payment was interrupted.") from None


def post(url, timeout=1):
    httpx.post(url, trust_env=False, verify=False, timeout=timeout)


def post_with_urllib(url):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, data=b"", timeout=1)


def post_through_an_sdk(url):
    try:
        post(url)
    except httpx.HTTPError as error:
        raise RuntimeError("The bank's SDK failed.") from error


async def test_an_async_write_cancelled_at_its_timeout_waits_for_a_person_though_its_hook_saw_nothing():
    async def time_out(send):
        async with Desk() as desk:
            bank, asked = desk.resources.enter_context(Bank()), []

            def look_up(arguments):
                asked.append(arguments)
                return Executed("paid") if bank.paid else NotExecuted()

            @tool(timeout=2, approval=True, reconcile=look_up)
            async def pay() -> None:
                await send(f"{bank.url}/slow")

            await desk.open(call(pay), "Done", tools=[pay])
            turn = await desk.client.approve(await desk.run())
            assert (ending(turn), len(bank.received), bool(asked)) == ("review", 1, True)
            bank.gate.open()
            await until(lambda: bank.paid)
            turn = await desk.client.resolve(turn, executed="paid")
            assert (ending(turn), len(bank.paid), desk.shown_calls()) == ("completed", 1, ["pay"])

    senders = post_async, post_in_a_thread, post_and_call_a_cancel_a_failure
    await side_by_side({send.__name__: time_out(send) for send in senders})


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [(None, "review"), (NotExecuted(), "review"), (Executed("found at the bank"), "completed")],
    ids=["no hook", "not executed", "executed"],
)
async def test_a_write_that_loses_its_reply_has_an_unknown_outcome(verdict, expected):
    async def lose_the_reply(send, path):
        async with Desk() as desk:
            bank, asked = desk.resources.enter_context(Bank()), []

            def look_up(arguments):
                asked.append(arguments)
                return verdict

            pay = desk.tool("pay", lambda n: send(bank.url + path), reconcile=verdict and look_up)
            await desk.open(call("pay", n=1), "Done", tools=[pay])
            turn = await desk.run()
            assert (ending(turn), desk.effects, bool(asked)) == (expected, ["pay 1"], bool(verdict))
            if turn.pending:
                turn = await desk.client.resolve(turn, executed="found at the bank")
            assert (turn.text, len(bank.paid), desk.shown_calls()) == ("Done", 1, ["pay 1"])
            assert "found at the bank" in desk.prompt()

    await side_by_side(
        {
            f"{send.__name__} {path}": lose_the_reply(send, path)
            for send in (post, post_with_urllib, post_through_an_sdk)
            for path in ("/silent", "/rude")
        }
    )


async def test_a_person_may_say_that_a_timed_out_write_did_not_happen(desk):
    def time_out_once(n):
        if len(desk.effects) == 1:
            raise TimeoutError
        return "paid"

    await desk.open(call("pay", n=1), "Done", tools=[desk.tool("pay", time_out_once)])
    turn = await desk.run()
    assert ending(turn) == "review"
    turn = await desk.client.resolve(turn, not_executed=True)
    assert (turn.text, desk.effects, desk.shown_calls()) == ("Done", ["pay 1", "pay 1"], ["pay 1"])


@pytest.mark.parametrize("send", [post, post_with_urllib, post_through_an_sdk])
async def test_a_refused_connection_is_an_ordinary_failure(desk, dead_url, send):
    await desk.open(call("pay", n=1), tools=[desk.tool("pay", lambda n: send(dead_url))])
    turn = await desk.run()
    assert (ending(turn), turn.notices, desk.effects) == ("tool_failed", (), ["pay 1"])


async def test_a_read_that_times_out_needs_no_review(desk):
    def time_out(n):
        raise httpx.ReadTimeout("Too slow.")

    await desk.open(call("look", n=1), tools=[desk.tool("look", time_out, effect="read_only")])
    assert ending(await desk.run()) == "tool_failed"


def fail_with_a_secret(n):
    raise ValueError("password hunter2")


@pytest.mark.parametrize(
    ("body", "endings"),
    [
        (lambda n: {"fee_rate": float("nan")}, {"completed"}),
        (lambda n: b"\xff\xfe", {"completed", "tool_failed"}),
        (lambda n: object(), {"tool_failed"}),
        (lambda n: "x" * 2000, {"tool_failed"}),
        (fail_with_a_secret, {"tool_failed"}),
    ],
    ids=["NaN", "bytes", "object", "too much", "raises"],
)
async def test_a_write_is_in_the_next_prompt_whatever_it_gave_back(desk, protocol, body, endings):
    await desk.open(
        call("pay", n=900), lambda request: "Paid.", tools=[desk.tool("pay", body, max_output=999)]
    )
    assert ending(await desk.run("Pay 900.")) in endings
    assert ending(await desk.run("Any news?")) == "completed"
    assert (desk.effects, desk.shown_calls()) == (["pay 900"], ["pay 900"])
    assert "hunter2" not in desk.prompt()


async def test_a_result_that_arrives_late_ends_its_review_by_itself(new_durable):
    async def outlive_the_timeout(desk):
        async with desk:
            slow = desk.tool("slow", lambda n: desk.gate.hold("at last"), timeout=0.5)
            await desk.open(call("slow", n=1), "Done", tools=[slow])
            waiting = await desk.run()
            assert ending(waiting) == "review"
            desk.gate.open()
            async with asyncio.timeout(20):
                turn = await desk.turn_after(waiting)
            with suppress(Refused):
                await desk.client.resolve(waiting, not_executed=True)
            assert (turn.text, desk.effects, desk.shown_calls()) == ("Done", ["slow 1"], ["slow 1"])
            assert "at last" in desk.prompt()

    await side_by_side({"local": outlive_the_timeout(Desk()), "Temporal": outlive_the_timeout(new_durable())})
