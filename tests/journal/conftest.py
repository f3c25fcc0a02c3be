from contextlib import AsyncExitStack

import pytest

from jingwei.journal.connect import connect_database


@pytest.fixture
async def open_notes():
    """`await open_notes(url)` gives a database with one table, `notes (id, body)`."""
    create = "CREATE TABLE IF NOT EXISTS notes (id BIGINT PRIMARY KEY, body {} NOT NULL)"
    async with AsyncExitStack() as stack:

        async def opened(url):
            database = await connect_database(url, create=True)
            stack.push_async_callback(database.close)
            await database.transact(lambda sql: sql(create.format(sql.blob)), "durable")
            return database

        yield opened


@pytest.fixture
async def database(open_notes, store):
    return await open_notes(store)
