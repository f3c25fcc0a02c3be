"""Opening a journal, and running a transaction on one of its Sessions."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from jingwei.core import names
from jingwei.core.report import JOURNAL_BEHIND, Halt
from jingwei.journal import indexes, presence
from jingwei.journal.cipher import Cipher, WrongKey
from jingwei.journal.connect import connect_database, no_journal
from jingwei.journal.feed import Feed
from jingwei.journal.head import Head
from jingwei.journal.log import NO_KEY, SessionLog
from jingwei.journal.memory import SessionMemory
from jingwei.journal.sql import Database, Mode, Sql, T
from jingwei.journal.tables import MIGRATIONS, NOT_INDEXED, migrate, read_meta, write_meta


class Recollection:
    """A worker's memory of one Session, for one transaction at a time."""

    def __init__(self) -> None:
        self.memory = SessionMemory()
        self.in_use = asyncio.Lock()


class Journal:
    def __init__(self, database: Database, identity: str, cipher: Cipher | None) -> None:
        self.database, self.id, self.cipher = database, identity, cipher
        self.feed = Feed(database)

    @classmethod
    async def open(cls, url: str, cipher: Cipher | None = None, *, create: bool = True) -> "Journal":
        database = await connect_database(url, create)
        try:
            meta = await database.transact(read_meta, "read")
            if not meta and not create:
                raise no_journal(database.place)
            if (key := meta.get("key")) and (cipher is None or key not in cipher.key_ids):
                lacking = (
                    f"The journal is encrypted with key {key!r}, which JINGWEI_KEYS lacks. Add that key."
                )
                raise WrongKey(lacking if cipher else NO_KEY)
            if meta.get("version") != str(len(MIGRATIONS)):
                meta = await database.transact(migrate, "durable")
            journal = cls(database, meta["id"], cipher)
            if "indexed" not in meta:
                await journal._index_older_sessions()
        except BaseException:
            await database.close()
            raise
        return journal

    async def close(self) -> None:
        await self.database.close()

    async def transact(
        self,
        session: str,
        work: Callable[[SessionLog], T],
        mode: Mode = "write",
        *,
        create: bool = False,
        recollection: Recollection | None = None,
        seen: int = 0,
        fresh: bool = False,
    ) -> T:
        """Run `work` all or nothing. It may be run more than once, so it must change nothing but the log.

        With a `recollection`, it is first run on memory alone. Its writes then take one round trip, and
        commit only if nobody else has written meanwhile. If that fails, or memory is not enough, it is run
        again with the Session locked. A read from memory knows of record `seen`, but may miss later ones
        unless it asks to be `fresh`.
        """
        if recollection is None:
            names.check_name("A Session's name", session)
            return await self._on_database(session, work, mode, create, None, seen)
        async with recollection.in_use:
            memory = recollection.memory
            if (memory.head or create) and seen <= memory.last and not fresh:
                log = SessionLog(session, self.cipher, memory.head, None, memory, create=create)
                done: list[T] = []
                with suppress(Exception):  # Even a refusal may come of a stale memory.
                    done.append(work(log))
                if done and mode == "read":
                    return done[0]
                if done and log.written and await self.database.apply(log.statements(), mode):
                    self._committed(log, memory)
                    return done[0]
            try:
                return await self._on_database(session, work, mode, create, memory, seen)
            except asyncio.CancelledError:  # The transaction may go on in its thread, with that memory.
                recollection.memory = SessionMemory()
                raise

    async def adopt_key(self) -> None:
        """From now on, refuse any process that lacks the key which this one writes with."""
        if cipher := self.cipher:
            await self.database.transact(lambda sql: write_meta(sql, "key", cipher.key_ids[0]), "durable")

    async def served_queues(self) -> set[str]:
        return await presence.served_queues(self.database)

    async def _on_database(
        self,
        session: str,
        work: Callable[[SessionLog], T],
        mode: Mode,
        create: bool,
        memory: SessionMemory | None,
        seen: int,
    ) -> T:
        def within(sql: Sql) -> tuple[T, SessionLog]:
            # Holding the Session's row puts its writers in one order, so a reader's cursor misses nothing.
            head = Head.read(sql, session, lock=mode != "read")
            if head is None and create:
                statement, values = Head().insert(session)
                sql(f"{statement} ON CONFLICT (id) DO NOTHING", *values)
                head = Head.read(sql, session, lock=True)
            if head and head.last < seen:
                raise Halt(JOURNAL_BEHIND)
            log = SessionLog(session, self.cipher, head, sql, memory)
            result = work(log)
            for statement, values in log.statements():
                sql(statement, *values)
            return result, log

        result, log = await self.database.transact(within, mode)
        if log.written:
            self._committed(log, memory)
        return result

    def _committed(self, log: SessionLog, memory: SessionMemory | None) -> None:
        if memory:
            memory.add(log.written, whole=True)
            memory.align(log.head)
        self.feed.announce(log.session)

    async def _index_older_sessions(self) -> None:
        """One Session at a time, so that it can be cut short, and run by several processes at once."""
        query = "SELECT id FROM jingwei_sessions WHERE settled = ?"
        for (session,) in await self.database.transact(lambda sql: sql(query, NOT_INDEXED), "read"):
            await self.transact(session, indexes.index_older_session)
        await self.database.transact(lambda sql: write_meta(sql, "indexed", "yes"), "durable")
