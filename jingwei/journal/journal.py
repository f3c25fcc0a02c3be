"""Opening a journal, and running a transaction on one of its Sessions."""

import time
from collections.abc import Callable, Iterable

from jingwei.core import names
from jingwei.journal.cipher import Cipher, WrongKey
from jingwei.journal.connect import connect_database, no_journal
from jingwei.journal.log import NO_KEY, SessionLog
from jingwei.journal.sql import MIGRATIONS, Database, Mode, Sql, T, migrate, read_meta, write_meta

PRESENCE_INTERVAL = 2
_PRESENCE_LIFE = 10


class Journal:
    def __init__(self, database: Database, identity: str, cipher: Cipher | None) -> None:
        self.database, self.id, self.cipher = database, identity, cipher

    @classmethod
    async def open(cls, url: str, cipher: Cipher | None = None, *, create: bool = True) -> "Journal":
        database = await connect_database(url, create)
        try:
            meta = await database.transact(read_meta, "read")
            if not meta and not create:
                raise no_journal(database.place)
            if meta.get("version") != str(len(MIGRATIONS)):
                meta = await database.transact(migrate, "durable")
            if (key := meta.get("key")) and (cipher is None or key not in cipher.key_ids):
                lacking = (
                    f"The journal is encrypted with key {key!r}, which JINGWEI_KEYS lacks. Add that key."
                )
                raise WrongKey(lacking if cipher else NO_KEY)
        except BaseException:
            await database.close()
            raise
        return cls(database, meta["id"], cipher)

    async def close(self) -> None:
        await self.database.close()

    async def transact(
        self, session: str, work: Callable[[SessionLog], T], mode: Mode = "write", *, create: bool = False
    ) -> T:
        def within(sql: Sql) -> T:
            if create:
                blank = "INSERT INTO jingwei_sessions VALUES (?, '', '', '', '', 0, '[]', 0)"
                sql(f"{blank} ON CONFLICT (id) DO NOTHING", session)
            return work(SessionLog(sql, session, self.cipher, lock=mode != "read"))

        names.check_name("A Session's name", session)
        return await self.database.transact(within, mode)

    async def adopt_key(self) -> None:
        """From now on, refuse any process that lacks the key which this one writes with."""
        if cipher := self.cipher:
            await self.database.transact(lambda sql: write_meta(sql, "key", cipher.key_ids[0]), "durable")

    # Temporal lists a poller for minutes after it has died, so workers also sign in here.

    async def announce(self, worker: str, queues: Iterable[str]) -> None:
        """Say that `worker` serves exactly these queues now."""

        def sign_in(sql: Sql) -> None:
            now = time.time()
            sql("DELETE FROM jingwei_workers WHERE worker = ? OR seen < ?", worker, now - 3600)
            for queue in queues:
                sql("INSERT INTO jingwei_workers VALUES (?, ?, ?)", queue, worker, now)

        await self.database.transact(sign_in, "write")

    async def served_queues(self) -> set[str]:
        query, since = "SELECT queue FROM jingwei_workers WHERE seen > ?", time.time() - _PRESENCE_LIFE
        return {queue for (queue,) in await self.database.transact(lambda sql: sql(query, since), "read")}
