"""What the journal asks of a database, on both stores."""

import asyncio
import time

import pytest

from jingwei.core.errors import JournalError

pytestmark = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
INSERT = "INSERT INTO notes VALUES (?, ?)"


async def notes(database):
    return dict(await database.transact(lambda sql: sql("SELECT id, body FROM notes"), "read"))


@pytest.mark.parametrize("mode", ["write", "durable"])
async def test_apply_changes_nothing_if_one_statement_breaks_a_constraint(database, mode):
    assert await database.apply([(INSERT, (1, b"one")), (INSERT, (2**40, b"\0?%s"))], mode)
    assert not await database.apply([(INSERT, (3, b"three")), (INSERT, (1, b"again"))], mode)
    assert not await database.apply([(INSERT, (4, None)), (INSERT, (5, b"five"))], mode)
    assert await database.apply([(INSERT, (6, b"six" * 2_000_000))], mode)
    assert await notes(database) == {1: b"one", 2**40: b"\0?%s", 6: b"six" * 2_000_000}


async def test_of_many_that_apply_the_same_row_at_once_one_wins(database):
    won = await asyncio.gather(*(database.apply([(INSERT, (1, b"%d" % n))], "durable") for n in range(50)))
    assert (won.count(True), await notes(database)) == (1, {1: b"%d" % won.index(True)})


async def test_work_that_fails_leaves_nothing_and_the_database_goes_on(database):
    def fail(sql):
        sql(INSERT, 1, b"one")
        assert sql("SELECT count(*) FROM notes") == [(1,)]
        raise KeyError

    with pytest.raises(KeyError):
        await database.transact(fail, "write")
    with pytest.raises(JournalError, match="absent"):
        await database.apply([(INSERT, (2, b"two")), ("DELETE FROM absent", ())], "write")
    with pytest.raises(JournalError):
        await database.apply([(INSERT, (3, b"three")), (INSERT, (4, object()))], "write")
    assert await database.apply([(INSERT, (5, b"five"))], "write")
    assert await notes(database) == {5: b"five"}


async def test_the_database_tells_its_own_time(database):
    before = time.time()
    [(now,)] = await database.transact(lambda sql: sql(f"SELECT {sql.now}"), "read")
    assert before - 0.01 <= now <= time.time() + 0.01


async def test_four_threads_share_a_database(database):
    async def use(first):
        for number in range(first, first + 50):
            assert await database.apply([(INSERT, (number, b""))], "durable")
            await database.transact(lambda sql, n=number: sql(INSERT, -n, b""), "write")
            assert number in await notes(database)

    await asyncio.gather(*(asyncio.to_thread(asyncio.run, use(first)) for first in (100, 200, 300, 400)))
    assert len(await notes(database)) == 400


async def test_a_closed_database_says_so(database):
    await database.close()
    with pytest.raises(JournalError, match="closed"):
        await database.apply([(INSERT, (1, b""))], "durable")
