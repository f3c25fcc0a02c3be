"""Reading a PostgreSQL URL without ever showing its password.

A password that holds a bare `/` or `@` is cut there, and its pieces are taken for the host, the port or
the database, which errors name. So a URL that could have been cut is refused, or never quoted.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from jingwei.core.errors import ConfigError

SPELLING = (
    "In a password, write / as %2F, @ as %40, % as %25, ? as %3F, # as %23, & as %26 and a space as %20."
)
_INVALID = f"The store is not a valid URL. Use postgresql://user:password@host/database. {SPELLING}"


@dataclass(frozen=True)
class PostgresUrl:
    parts: dict[str, Any] = field(repr=False)
    quotable: bool
    """False if an `@` among the URL's options may be the real end of its password."""

    @property
    def place(self) -> str:
        if not self.quotable:
            return "the store's URL"
        parts = self.parts
        return f"postgresql://{parts.get('host', '')}:{parts.get('port', 5432)}/{parts.get('dbname', '')}"


def read_url(url: str) -> PostgresUrl:
    rest = url.partition("://")[2]
    # As libpq reads it, the user and password end at the first `@`, unless a `/` comes before it.
    match = re.match(r"[^@/]*@", rest)
    credentials = match[0] if match else ""
    address, _, options = rest.removeprefix(credentials).partition("?")
    if "@" in address or re.search(r"[?&]password=", credentials):
        raise ConfigError(_INVALID)
    try:
        parts = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):  # its message may quote the password
        raise ConfigError(_INVALID) from None
    if not re.fullmatch(r"[\d,]*", str(parts.get("port", ""))):
        raise ConfigError(_INVALID)
    return PostgresUrl(parts, quotable="@" not in options)
