"""The journal's tables, and the steps that bring older ones up to date."""

from uuid import uuid4

from jingwei.core.errors import JournalError
from jingwei.journal.sql import Sql

SESSION_TABLES = {
    "jingwei_sessions": "id",
    "jingwei_records": "session",
    "jingwei_labels": "session",
    "jingwei_inbox": "session",
    "jingwei_spending": "session",
}
"""Each table that holds part of a Session, and the column that names the Session."""

NOT_INDEXED = -1
"""The `settled` of a Session that version 1 wrote, until its rows in the newer tables are filled in."""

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
    (
        # A worker of version 1 that is still running fails at this name, before it can claim anything.
        "ALTER TABLE jingwei_sessions RENAME COLUMN head TO turn",
        "ALTER TABLE jingwei_sessions ADD COLUMN last_seq BIGINT NOT NULL DEFAULT 0",
        f"ALTER TABLE jingwei_sessions ADD COLUMN settled BIGINT NOT NULL DEFAULT {NOT_INDEXED}",
        "ALTER TABLE jingwei_sessions ADD COLUMN open_claim TEXT",
        "ALTER TABLE jingwei_sessions ADD COLUMN cancelling INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE jingwei_sessions ADD COLUMN labels TEXT NOT NULL DEFAULT '{{}}'",
        "ALTER TABLE jingwei_sessions ADD COLUMN created DOUBLE PRECISION NOT NULL DEFAULT 0",
        """UPDATE jingwei_sessions SET open_claim = (
            SELECT max(call || '/call/' || attempt) FROM jingwei_open_calls WHERE session = id)
            WHERE id IN (SELECT session FROM jingwei_open_calls)""",
        "DROP TABLE jingwei_open_calls",
        "CREATE INDEX jingwei_sessions_by_time ON jingwei_sessions (updated)",
        "ALTER TABLE jingwei_records ADD COLUMN model TEXT",
        """CREATE INDEX jingwei_decisions_by_time ON jingwei_records (at)
            WHERE kind IN ('approval', 'review', 'grant', 'cancel_requested')""",
        """CREATE TABLE jingwei_labels (
            label TEXT NOT NULL, session TEXT NOT NULL, PRIMARY KEY (label, session))""",
        "CREATE INDEX jingwei_labels_by_session ON jingwei_labels (session)",
        # A waiting item has a row for each of its Session's labels, and one with the empty label.
        """CREATE TABLE jingwei_inbox (
            label TEXT NOT NULL, since DOUBLE PRECISION NOT NULL, session TEXT NOT NULL,
            agent TEXT NOT NULL, kind TEXT NOT NULL, tool TEXT NOT NULL,
            PRIMARY KEY (label, since, session, kind))""",
        "CREATE INDEX jingwei_inbox_by_session ON jingwei_inbox (session)",
        # Tasks that ran out of budget pile up at the old end, where the first page would have to pass them.
        """CREATE UNIQUE INDEX jingwei_inbox_waiting ON jingwei_inbox (label, since, session, kind)
            WHERE kind <> 'budget'""",
        """CREATE TABLE jingwei_spending (
            session TEXT NOT NULL, turn TEXT NOT NULL, model TEXT NOT NULL, agent TEXT NOT NULL,
            at DOUBLE PRECISION NOT NULL, steps BIGINT NOT NULL, model_requests BIGINT NOT NULL,
            tool_calls BIGINT NOT NULL, corrections BIGINT NOT NULL, input_tokens BIGINT NOT NULL,
            output_tokens BIGINT NOT NULL, tool_output_bytes BIGINT NOT NULL,
            active_seconds DOUBLE PRECISION NOT NULL, cost DOUBLE PRECISION NOT NULL,
            cached_tokens BIGINT NOT NULL, reasoning_tokens BIGINT NOT NULL, unknown_usage BIGINT NOT NULL,
            PRIMARY KEY (session, turn, model))""",
        "CREATE TABLE jingwei_deleted (name_digest TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL)",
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
        write_meta(sql, "indexed", "yes")
    return read_meta(sql)
