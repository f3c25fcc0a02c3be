"""What the journal needs from a database, and its tables. Both stores run the same SQL."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Protocol, TypeVar
from uuid import uuid4

from jingwei.core.errors import JournalError

T = TypeVar("T")
Mode = Literal["read", "write", "durable"]
"""`durable` is on disk when it returns. `write` may be lost with the machine's power, never out of order."""

Statement = tuple[str, tuple[Any, ...]]
"""SQL, and the values of its `?` marks."""

PATIENCE = 20
"""Seconds for which a transaction is tried again while the database is locked or restarting."""
BATCH_ROWS = 128


class Sql(Protocol):
    """One transaction. Parameters are marked with `?`."""

    row_lock: str
    blob: str
    now: str
    """An expression for the database's own clock, in seconds since the epoch."""

    def __call__(self, statement: str, *parameters: Any) -> Sequence[tuple[Any, ...]]: ...

    def batches(self, query: str) -> Iterator[Sequence[tuple[Any, ...]]]:
        """The rows of a query, a few at a time, for one that may not fit in memory."""

    def lock_schema(self) -> None: ...

    def has_table(self, name: str) -> bool: ...


class Database(Protocol):
    """Several threads may use it at once, each from its own event loop."""

    place: str
    """Where it is, with no password."""
    now: str
    """As `Sql.now`, for the statements of `apply`."""

    async def transact(self, work: Callable[[Sql], T], mode: Mode) -> T:
        """Run `work` all or nothing. It may be run again, even after it has committed."""

    async def apply(self, statements: Sequence[Statement], mode: Mode) -> bool:
        """Run writing statements all or nothing, in one round trip. False if one broke a constraint.

        If the reply to a commit is lost, they are run again, and may then collide with their own rows.
        """

    async def snapshot(self, work: Callable[[Sql], T]) -> T:
        """As a `read` transaction, for long work: it runs in a thread, and holds up no other transaction."""

    async def scrub(self) -> bool:
        """Clear deleted rows out of the database's files, as far as it can. True if no trace is left."""

    async def close(self) -> None: ...


MIGRATIONS = (
    (
        "CREATE TABLE jingwei_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE jingwei_sessions (
            id TEXT PRIMARY KEY, agent TEXT NOT NULL, head TEXT NOT NULL, state TEXT NOT NULL,
            detail TEXT NOT NULL, mark BIGINT NOT NULL, pins TEXT NOT NULL,
            updated DOUBLE PRECISION NOT NULL)""",
        """CREATE TABLE jingwei_records (
            session TEXT NOT NULL, seq BIGINT NOT NULL, key TEXT NOT NULL, kind TEXT NOT NULL,
            turn TEXT NOT NULL, scope TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, charge TEXT,
            body {blob} NOT NULL, PRIMARY KEY (session, seq), UNIQUE (session, key))""",
        """CREATE TABLE jingwei_open_calls (
            session TEXT NOT NULL, call TEXT NOT NULL, attempt INTEGER NOT NULL,
            PRIMARY KEY (session, call))""",
        """CREATE TABLE jingwei_workers (
            queue TEXT NOT NULL, worker TEXT NOT NULL, seen DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (queue, worker))""",
    ),
)
"""Entry N takes the tables from version N to N + 1. A released entry is never edited."""


def read_meta(sql: Sql) -> dict[str, str]:
    return dict(sql("SELECT name, value FROM jingwei_meta")) if sql.has_table("jingwei_meta") else {}


def write_meta(sql: Sql, name: str, value: str) -> None:
    sql(
        "INSERT INTO jingwei_meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        name,
        value,
    )


def migrate(sql: Sql) -> dict[str, str]:
    sql.lock_schema()
    meta = read_meta(sql)
    version = meta.get("version", "0")
    if not version.isdecimal() or int(version) > len(MIGRATIONS):
        raise JournalError(
            f"The journal has version {version}, and this Jingwei knows up to {len(MIGRATIONS)}. "
            "Upgrade Jingwei. Nothing was changed."
        )
    for number, statements in enumerate(MIGRATIONS[int(version) :], int(version) + 1):
        for statement in statements:
            sql(statement.format(blob=sql.blob))
        write_meta(sql, "version", str(number))
    if "id" not in meta:
        write_meta(sql, "id", uuid4().hex[:12])
    return read_meta(sql)
