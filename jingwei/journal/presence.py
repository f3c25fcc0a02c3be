"""Which workers are alive. Temporal lists a poller for minutes after it has died, so workers sign in here.

Every time is the database's own, so that no machine's clock matters.
"""

from collections.abc import Iterable

from jingwei.journal.sql import Database, Sql

INTERVAL = 2
_LIFE = 8


async def announce(database: Database, worker: str, queues: Iterable[str]) -> None:
    """Say that `worker` serves exactly these queues now."""

    def sign_in(sql: Sql) -> None:
        sql(f"DELETE FROM jingwei_workers WHERE worker = ? OR seen < {sql.now} - 3600", worker)
        for queue in queues:
            sql(f"INSERT INTO jingwei_workers VALUES (?, ?, {sql.now})", queue, worker)

    await database.transact(sign_in, "write")


async def served_queues(database: Database) -> set[str]:
    return {queue for queue, _ in await _present(database)}


async def is_alive(database: Database, worker: str) -> bool:
    return any(present == worker for _, present in await _present(database))


async def _present(database: Database) -> list[tuple[str, str]]:
    query = f"SELECT queue, worker FROM jingwei_workers WHERE seen > {database.now} - {_LIFE}"
    return list(await database.transact(lambda sql: sql(query), "read"))
