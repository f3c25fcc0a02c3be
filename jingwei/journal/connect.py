"""From a store's URL to its database."""

import asyncio
from pathlib import Path

from jingwei.core.errors import ConfigError, Refused
from jingwei.journal.sql import Database
from jingwei.journal.sqlite import Sqlite


def no_journal(place: object) -> Refused:
    advice = "Run this in the workers' folder, or set JINGWEI_STORE."
    return Refused("no_journal", f"There is no journal at {place}. {advice}")


def sqlite_file(url: str) -> Path | None:
    """The file that a URL names, if it is SQLite's."""
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() != "sqlite" or not rest.startswith("/") or not rest.strip("/"):
        return None
    # As in file: URLs, the path starts at the third slash; `sqlite:///./x.db` is relative.
    path = rest[1:] if rest.startswith(("/./", "/../", "/~", "//")) or rest[2:3] == ":" else rest
    return Path(path).expanduser().absolute()


async def connect_database(url: str, create: bool) -> Database:
    scheme, _, rest = url.strip().partition("://")
    if file := sqlite_file(url):
        if not create and not file.exists():
            raise no_journal(file)
        return Sqlite(file)
    if scheme.lower() in ("postgresql", "postgres"):
        try:
            from jingwei.journal.postgres import Postgres
        except ImportError:
            raise ConfigError(
                "PostgreSQL needs psycopg. Install Jingwei with its `postgres` extra."
            ) from None
        return await asyncio.to_thread(Postgres, f"postgresql://{rest}")
    raise ConfigError("The store must be sqlite:///path/to/file or postgresql://user@host/database.")
