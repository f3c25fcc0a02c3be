"""What the journal needs from a database. Both stores run the same SQL."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Protocol, TypeVar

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
