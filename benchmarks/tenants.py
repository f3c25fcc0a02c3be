"""The inbox's first page and one tenant's cost, in a large journal and in one ten times as large.

    python -m benchmarks.tenants

Each tenant has 2,000 Sessions, spread evenly through the journal. Of those, 5% wait for an approval and
1% ran out of budget. So the larger journal has ten times the tenants, and the measured one is unchanged.

One Session of each sort is really run, and the database makes the others by copying its rows. To save
time, a copy of a completed Session gets only one of its records, none of which these views read.
"""

import argparse
import asyncio
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from statistics import median

import psycopg

from benchmarks.race.markdown import table
from jingwei import Agent, Budget, Client, InboxItem, Prices, tool
from jingwei.journal.sql import Sql
from jingwei.journal.tables import SESSION_TABLES
from jingwei.testing import ScriptedModel, call
from tests.support.in_process import local_on
from tests.support.postgres import Postgres

PER_TENANT, PAGE, REPEATS = 2000, 100, 31
MOST_MILLISECONDS = 100
TENANT = {"tenant": "t7"}
SORTS = {"waits": range(0, 5), "broke": range(5, 6), "done": range(6, 100)}
"""Which of each hundred of a tenant's Sessions are copies of each original."""
ROWS_AT_ONCE = 50_000


@tool(approval=True)
def pay(cents: int) -> str:
    """Pay an invoice."""
    return "paid"


async def make_originals(client: Client) -> float:
    """Return what a tenant's copies of them cost."""
    labels = {"tenant": "original"}
    turns = {
        "waits": await client.run("clerk", "Pay it", session="waits", labels=labels),
        "broke": await client.run("clerk", "Hello", session="broke", labels=labels, budget=Budget(steps=0)),
        "done": await client.run("clerk", "Hello", session="done", labels=labels),
    }
    return sum(turn.usage.cost * len(SORTS[sort]) for sort, turn in turns.items()) * PER_TENANT / 100


def copy_rows(sql: Sql, name: str, numbers: range, tenants: int) -> None:
    """Copy the originals' rows in one table, for the Sessions with these numbers."""
    session = "'s' || (10000000 + n)"
    tenant = f"'t' || (n % {tenants})"
    sort = " ".join(f"WHEN n / {tenants} % 100 < {share.stop} THEN '{of}'" for of, share in SORTS.items())
    if sql.blob == "BYTEA":
        columns = sql("SELECT column_name FROM information_schema.columns WHERE table_name = ?", name)
        body = "convert_to(replace(convert_from(body, 'UTF8'), '\"waits\"', '\"' || {} || '\"'), 'UTF8')"
    else:
        columns = sql("SELECT name FROM pragma_table_info(?)", name)
        body = "CAST(replace(CAST(body AS TEXT), '\"waits\"', '\"' || {} || '\"') AS BLOB)"
    changed = {
        SESSION_TABLES[name]: session,
        "body": body.format(session),
        **{column: f"replace({column}, 'original', {tenant})" for column in ("label", "labels")},
        **dict.fromkeys(("at", "since", "updated"), "1700000000 + n"),
    }
    wanted = "WHERE session <> 'done' OR seq = 2" if name == "jingwei_records" else ""
    sql(
        f"INSERT INTO {name} ({', '.join(column for (column,) in columns)}) "
        f"WITH RECURSIVE numbers (n) AS (SELECT {numbers.start} UNION ALL "
        f"SELECT n + 1 FROM numbers WHERE n + 1 < {numbers.stop}), "
        f"originals AS MATERIALIZED (SELECT * FROM {name} WHERE {SESSION_TABLES[name]} IN {tuple(SORTS)}) "
        f"SELECT {', '.join(changed.get(column, column) for (column,) in columns)} "
        f"FROM numbers CROSS JOIN (SELECT * FROM originals {wanted}) AS kept "
        f"WHERE {SESSION_TABLES[name]} = CASE {sort} END"
    )


async def fill(client: Client, sessions: int) -> None:
    database = client.journal.database
    for name in SESSION_TABLES:
        for first in range(0, sessions, ROWS_AT_ONCE):
            numbers = range(first, min(first + ROWS_AT_ONCE, sessions))
            copy = partial(copy_rows, name=name, numbers=numbers, tenants=sessions // PER_TENANT)
            await database.transact(copy, "write")


def settle(store: str) -> None:
    """PostgreSQL would do this by itself while being measured. SQLite gets no statistics, as in use."""
    if store.startswith("postgresql"):
        with psycopg.connect(store, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")
            connection.execute("CHECKPOINT")


async def first_page(client: Client, labels: dict[str, str] | None) -> list[InboxItem]:
    async with aclosing(client.inbox(labels=labels)) as items:
        return [await anext(items) for _ in range(PAGE)]


async def milliseconds(read: Callable[[], Awaitable[object]]) -> float:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        await read()
        times.append((time.perf_counter() - began) * 1000)
    return median(times)


async def measure(store: str, sessions: int) -> list[float]:
    with ScriptedModel(call(pay, cents=100), "Done.") as script:
        clerk = Agent("clerk", model=script.model(prices=Prices(input=3, output=15)), tools=[pay])
        async with local_on(store, clerk) as client:
            cost = await make_originals(client)
            await fill(client, sessions)
            settle(store)
            await check_answers(client, sessions, cost)
            return [
                await milliseconds(lambda: first_page(client, None)),
                await milliseconds(lambda: first_page(client, TENANT)),
                await milliseconds(lambda: client.usage(labels=TENANT)),
                await milliseconds(lambda: client.usage(labels=TENANT, by=["day", "model"])),
                await milliseconds(lambda: client.sessions(labels=TENANT)),
            ]


async def check_answers(client: Client, sessions: int, cost: float) -> None:
    counting = "SELECT count(*), count(CASE WHEN state = 'waiting' THEN 1 END) FROM jingwei_sessions"
    (counts,) = await client.journal.database.transact(lambda sql: sql(counting), "read")
    assert tuple(counts) == (sessions + len(SORTS), sessions // 20 + 1), counts
    oldest = [f"s{10_000_000 + number}" for number in range(PAGE)]
    assert [item.session_id for item in await first_page(client, None)] == oldest
    assert all(item.labels == TENANT and item.tool == "pay" for item in await first_page(client, TENANT))
    (total,) = await client.usage(labels=TENANT)
    assert abs(total.usage.cost - cost) < 1e-9 < cost, (total.usage.cost, cost)


def main(sizes: list[int]) -> None:
    rows = []
    for name in ("SQLite", "PostgreSQL"):
        for sessions in sizes:
            with Postgres() if name == "PostgreSQL" else tempfile.TemporaryDirectory() as place:
                store = place.url if name == "PostgreSQL" else f"sqlite:///{place}/journal.db"
                rows.append((name, sessions, asyncio.run(measure(store, sessions))))
    heads = ("Inbox", "A tenant's inbox", "Its cost", "By day and model", "Its latest Sessions")
    shown = [(name, f"{n:,}", f"{n // 20:,}", *(f"{ms:.1f} ms" for ms in times)) for name, n, times in rows]
    print(table(("Journal", "Sessions", "Waiting", *heads), shown, labels=1))
    print(f"\nMedians of {REPEATS}. A page is {PAGE} items, and a tenant has {PER_TENANT:,} Sessions.")
    if max(max(times) for _, _, times in rows) > MOST_MILLISECONDS:
        raise SystemExit(f"A view took more than {MOST_MILLISECONDS} ms.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="only the journal of 100,000 Sessions")
    main([100_000] if parser.parse_args().quick else [100_000, 1_000_000])
