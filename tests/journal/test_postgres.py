"""The journal on PostgreSQL: far away, behind a pooler, frozen, failing over, and misspelt."""

import asyncio
import socket
import time
import traceback
from urllib.parse import quote

import psycopg
import pytest

import jingwei
from benchmarks.race.proxy import delaying_proxy
from jingwei.core.errors import ConfigError, JournalError
from jingwei.journal.connect import connect_database
from jingwei.journal.sql import PATIENCE
from jingwei.testing import call
from tests.support.pgbouncer import PGBOUNCER, pgbouncer
from tests.support.postgres import Postgres

INSERT = "INSERT INTO notes VALUES (?, ?)"
SETTINGS = (
    "current_setting('synchronous_commit') || ' ' || current_setting('lock_timeout') || ' ' || "
    "current_setting('idle_in_transaction_session_timeout')"
)
needs_pgbouncer = pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed")


def count(sql):
    return sql("SELECT count(*) FROM notes")[0][0]


def administer(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


async def test_a_round_trip_is_made_only_for_rows_and_for_a_commit(postgres, open_notes):
    def read_then_write(sql):
        number = count(sql)
        sql(INSERT, number + 1, b"")
        sql(INSERT, number + 2, b"")

    with delaying_proxy(postgres.port, 0.002) as proxy:
        database = await open_notes(postgres.new_database(proxy.port))

        async def trips(operation):
            before = proxy.round_trips
            await operation
            return proxy.round_trips - before

        assert await trips(database.apply([(INSERT, (n, b"x" * 2000)) for n in (1, 2, 3, 4)], "durable")) == 1
        assert await trips(database.transact(lambda sql: sql(INSERT, 5, b""), "durable")) == 1
        assert await trips(database.transact(read_then_write, "durable")) == 2
        assert await trips(database.transact(count, "read")) <= 2  # The second ends it, and is not awaited.


async def settings_in_force(database):
    """As a statement of `apply` sees them, and one of `transact`."""
    await database.apply([(f"INSERT INTO notes VALUES (0, ({SETTINGS})::bytea)", ())], "durable")
    query = f"SELECT convert_from(body, 'UTF8'), {SETTINGS} FROM notes WHERE id = 0"
    return set((await database.transact(lambda sql: sql(query), "durable"))[0])


@pytest.mark.parametrize(("server", "ours"), [("off", "on"), ("remote_apply", "remote_apply")])
async def test_a_commit_is_synchronous_and_a_stricter_setting_is_kept(postgres, open_notes, server, ours):
    url = postgres.new_database()
    administer(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = {server}")
    assert await settings_in_force(await open_notes(url)) == {f"{ours} 10s 8s"}


async def test_a_claim_outlives_a_crash_of_a_server_that_commits_lazily(open_notes):
    with Postgres(synchronous_commit="off", wal_writer_delay="10s") as server:
        database = await open_notes(server.url)
        for number in range(20):
            await database.apply([(INSERT, (number, b"claim"))], "durable")
        await asyncio.to_thread(server.restart, immediate=True)
        assert await database.transact(count, "read") == 20


@needs_pgbouncer
async def test_behind_pgbouncer_transactions_keep_their_settings_and_leave_none(postgres, open_notes):
    async def use(number):
        assert await database.apply([(INSERT, (number, b""))], "durable")
        assert not await database.apply([(INSERT, (-number, b"")), (INSERT, (number, b""))], "durable")
        assert await database.transact(lambda sql: sql("SELECT id FROM notes WHERE id = ?", number), "read")
        await database.transact(lambda sql: sql(INSERT, 1000 + number, b""), "write")

    with pgbouncer(postgres) as url:
        database = await open_notes(url)
        await asyncio.gather(*map(use, range(1, 101)))
        assert await database.transact(count, "read") == 200
        assert await settings_in_force(database) == {"on 10s 8s"}
        with psycopg.connect(url) as stranger:
            assert stranger.execute(f"SELECT {SETTINGS}").fetchall() == [("on 0 0",)]


@needs_pgbouncer
async def test_an_approved_write_runs_once_behind_pgbouncer(postgres, temporal, script, name):
    paid = []
    pay = jingwei.tool(lambda: paid.append(1) or "paid", name="pay", approval=True)
    agent = jingwei.Agent(name, model=script(call("pay"), "Done").model(), tools=[pay])
    with pgbouncer(postgres) as url:
        async with (
            await jingwei.connect(temporal.address, store=url) as client,
            jingwei.Worker(client, [agent]),
        ):
            turn = await client.approve(await client.run(name, "Pay"))
    assert (turn.text, paid) == ("Done", [1])


@pytest.mark.parametrize("seconds", [0.5, pytest.param(5, marks=pytest.mark.slow)])
async def test_calls_ride_out_a_server_that_is_read_only_for_a_while(postgres, open_notes, seconds):
    url = postgres.new_database()
    name = url.rpartition("/")[2]
    database = await open_notes(url)
    # Connections made meanwhile stay read-only for good, as those to a server that has stepped down do.
    administer(
        postgres.url,
        f"ALTER DATABASE {name} SET default_transaction_read_only = on",
        f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'",
    )
    writes = asyncio.gather(
        database.apply([(INSERT, (1, b""))], "durable"),
        database.transact(lambda sql: sql(INSERT, 2, b""), "durable"),
    )
    await asyncio.sleep(seconds)
    assert (writes.done(), await database.transact(count, "read")) == (False, 0)
    administer(postgres.url, f"ALTER DATABASE {name} RESET default_transaction_read_only")
    assert (await writes, await database.transact(count, "read")) == ([True, []], 2)


@pytest.mark.slow
async def test_a_frozen_server_fails_every_call_in_time_and_serves_again_when_thawed(open_notes):
    with Postgres() as server:
        database, closing = await open_notes(server.url), await open_notes(server.url)
        await asyncio.gather(*(database.transact(count, "read") for _ in range(4)))
        with server.frozen():
            calls = [database.apply([(INSERT, (n, b""))], "durable") for n in range(20)]
            calls += [database.transact(count, mode) for mode in ("read", "write") * 10]
            calls += [connect_database(server.url, create=True), closing.transact(count, "read")]
            began = time.monotonic()
            waiting = asyncio.gather(*calls, return_exceptions=True)
            await asyncio.sleep(0.5)
            await asyncio.wait_for(closing.close(), 5)
            assert {type(outcome) for outcome in await waiting} == {JournalError}
            assert time.monotonic() - began < PATIENCE
        assert await database.apply([(INSERT, (100, b""))], "durable")


async def test_a_call_that_is_cancelled_leaves_no_reply_for_the_next(postgres, open_notes):
    database = await open_notes(postgres.new_database())
    slow = [("SELECT pg_sleep(0.3)", ()), (INSERT, (1, None))]
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(database.apply(slow, "write"), 0.05)
    assert await database.apply([(INSERT, (2, b""))], "write")


PASSWORDS = ["xyzzy/plugh", "xyzzy@plugh", "xyzzy#plugh", "xyzzy?plugh", "xyzzy%plugh", "xyzzy plugh%ff"]
PASSWORDS += ["/xyzzy@plugh", "xyzzy/plugh?a=b", "xyzzy@plugh/?user=x", "xyzzy:[plugh]&", "xyzzy密plugh\n"]


@pytest.mark.parametrize("password", PASSWORDS)
async def test_no_error_shows_a_password_and_its_spelling_is_explained(postgres, password, monkeypatch):
    def only_loopback(host, *rest, **options):
        if host != "127.0.0.1":  # A piece of a password must not be looked up by the test.
            raise OSError(f"no host {host}")
        return resolve(host, *rest, **options)

    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    place = f"127.0.0.1:{postgres.port}"
    for url in (
        f"postgresql://jingwei:{password}@{place}/postgres",
        f"postgresql://jingwei@{place}/postgres?password={password}",
        f"postgresql://{place}?password={password}",
    ):
        with pytest.raises((ConfigError, JournalError), match="write / as %2F") as caught:
            await connect_database(url, create=True)
        shown = "".join(traceback.format_exception(caught.value))
        assert "xyzzy" not in shown and "plugh" not in shown


async def test_a_password_spelt_as_the_error_says_is_accepted(postgres, name):
    password = "/@%?#& 密"
    administer(postgres.url, f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
    url = f"postgresql://{name}:{quote(password, safe='')}@127.0.0.1:{postgres.port}/postgres"
    database = await connect_database(url, create=True)
    assert await database.transact(lambda sql: sql("SELECT current_user::text"), "read") == [(name,)]
    await database.close()
