"""The journal or Temporal is restored, wiped, frozen or read-only, while the other is not."""

import asyncio
import sqlite3
from contextlib import closing

import psycopg
import pytest

from jingwei import Refused, SessionWaiting, Unavailable
from jingwei.testing import call
from jingwei.workers.devserver import dev_server
from tests.promises.desk import Desk, ending
from tests.promises.waiting import Gate, side_by_side
from tests.support.postgres import Postgres

REFUND = call("refund", n=1)


def back_up(desk):
    """A consistent copy of the desk's journal, as a store's URL."""
    path = desk.store.removeprefix("sqlite://")
    with closing(sqlite3.connect(path)) as journal, closing(sqlite3.connect(f"{path}.backup")) as copy:
        journal.backup(copy)
    return f"{desk.store}.backup"


async def move(desk, **place):
    """Serve the same agent from another `store`, or on another `address`."""
    await desk.stop_worker()
    vars(desk).update(place)
    await desk.open()


async def test_an_approval_in_a_restored_journal_is_refused_where_temporal_knows_better(new_durable):
    async def restore(*afterwards):
        async with new_durable() as desk:
            await desk.open(REFUND, *afterwards, lambda request: "Done")
            waiting = await desk.run()
            yesterday = back_up(desk)
            turn = await desk.client.approve(waiting)
            if afterwards and not turn.pending:
                await desk.run("Thanks.")
            await move(desk, store=yesterday)
            with pytest.raises(Refused) as refusal:
                await desk.client.approve(desk.name)
            assert (refusal.value.reason, desk.effects) == ("journal_behind", ["refund 1"])

    await side_by_side(
        {
            "the Task has completed": restore(),
            "the Task waits again": restore(call("refund", n=2)),
            "another Task has run since": restore("Refunded."),
        }
    )


async def test_a_run_that_recorded_nothing_does_not_hide_that_the_journal_is_behind(durable):
    await durable.open(REFUND, "Refunded", durable.gate.before("Hello"))
    waiting = await durable.run()
    yesterday = back_up(durable)
    await durable.client.approve(waiting)
    await durable.start("Thanks.")
    await durable.gate.reached()
    await durable.workflow.terminate()
    durable.gate.open()
    await move(durable, store=yesterday)
    with pytest.raises(Refused) as refusal:
        await durable.client.approve(durable.name)
    assert (refusal.value.reason, durable.effects) == ("journal_behind", ["refund 1"])


async def test_a_restored_session_takes_no_message_until_the_host_cancels(durable):
    await durable.open("Hello", call("pay", n=1), "Paid", "Welcome", "Back")
    await durable.run("Hi")
    yesterday = back_up(durable)
    await durable.run("Pay.", request_id="first")
    await durable.run("Thanks.")
    await move(durable, store=yesterday)
    for request_id in ("first", None):
        with pytest.raises(Refused) as refusal:
            await durable.run("Pay.", request_id=request_id)
        assert refusal.value.reason == "journal_behind"
    await durable.client.cancel(durable.name)
    assert ((await durable.run("Hi again")).text, durable.effects) == ("Back", ["pay 1"])


async def test_a_deleted_session_is_not_taken_for_a_restored_one(durable):
    await durable.open(lambda request: "Done")
    for _ in range(2):
        assert (await durable.run(request_id="same")).text == "Done"
        await durable.client.delete(durable.name)
    assert len(durable.requests) == 2


async def test_a_bad_edit_is_refused_when_the_parked_run_is_gone(durable):
    await durable.open(REFUND, "Done")
    waiting = await durable.run()
    await durable.workflow.terminate()
    with pytest.raises(Refused, match="do not fit"):
        await durable.client.approve(waiting, arguments={"n": "x"})
    assert ((await durable.client.approve(waiting)).text, durable.effects) == ("Done", ["refund 1"])


async def test_waiting_for_a_reviewer_after_a_termination_is_not_active_time(durable):
    await durable.open(call("slow", n=1), "Done")
    await durable.start()
    await durable.gate.reached()
    await durable.workflow.terminate()
    before = (await durable.client.report(durable.name)).usage.active_seconds
    await durable.client.resolve(durable.name, executed="paid")
    assert (await durable.client.report(durable.name)).usage.active_seconds == before


async def test_a_restored_journal_that_is_not_behind_goes_on(durable):
    await durable.open(REFUND, "Done")
    waiting = await durable.run()
    await move(durable, store=back_up(durable))
    assert ((await durable.client.approve(waiting)).text, durable.effects) == ("Done", ["refund 1"])


async def test_cancel_frees_a_session_whose_journal_was_deleted(durable):
    await durable.open(REFUND, "Hello")
    await durable.run()
    await move(durable, store=f"{durable.store}.new")
    await durable.client.cancel(durable.name)
    assert ((await durable.run("Hello?")).text, durable.effects) == ("Hello", [])


@pytest.mark.slow
async def test_a_waiting_approval_outlasts_a_wiped_temporal(new_durable, tmp_path):
    async with dev_server(tmp_path / "empty") as empty, new_durable() as desk:
        await desk.open(REFUND, "Done")
        waiting = await desk.run()
        await move(desk, address=empty.address)
        with pytest.raises(SessionWaiting) as refusal:
            await desk.run("Hello?")
        assert refusal.value.pending == waiting.pending
        assert ((await desk.client.approve(waiting)).text, desk.effects) == ("Done", ["refund 1"])


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_a_frozen_postgres_is_reported_and_the_task_goes_on_once_it_thaws(temporal):
    with Postgres() as postgres:
        async with Desk(temporal.address, postgres.new_database()) as desk:
            await desk.open(desk.gate.before(call("pay", n=1)), lambda request: "Done")
            handle = await desk.start()
            await desk.gate.reached()
            with postgres.frozen():
                desk.gate.open()
                report = asyncio.create_task(desk.client.report(desk.name))
                result = asyncio.create_task(handle.result())
                await asyncio.wait([report, result], timeout=100)
                assert report.done() and isinstance(report.exception(), Unavailable)
                assert result.done(), "`result` gave nothing"
                assert (
                    isinstance(result.exception(), Unavailable) or ending(result.result()) == "record_failed"
                )

            turn = await handle.result()
            if turn.status == "stopped":
                turn = await desk.client.resume(desk.name)
            assert ending(turn) == "completed"
            assert desk.effects == desk.shown_calls() and len(desk.effects) <= 1


@pytest.mark.slow
async def test_turns_wait_out_a_postgres_that_is_read_only_for_five_seconds(temporal):
    with Postgres() as postgres, psycopg.connect(postgres.url, autocommit=True) as operator:

        def set_read_only(state):
            operator.execute(f"ALTER SYSTEM SET default_transaction_read_only = {state}")
            operator.execute("SELECT pg_reload_conf()")

        async with Desk(temporal.address, postgres.new_database()) as desk:
            thinking = Gate()
            await desk.open(call("slow", n=1), thinking.before(call("pay", n=2)), lambda request: "Done")
            in_a_write = await desk.start()
            await desk.gate.reached()
            in_inference = await desk.start(session=f"{desk.name}-2")
            await thinking.reached()
            set_read_only("on")
            await asyncio.sleep(0.5)
            desk.gate.open()
            thinking.open()
            await asyncio.sleep(5)
            set_read_only("off")
            endings = [ending(await handle.result()) for handle in (in_a_write, in_inference)]
            assert (endings, desk.effects) == (["completed"] * 2, ["slow 1", "pay 2"])
