"""The journal in a file: when it reaches the disk, who can read it, and what a delete leaves."""

import asyncio
import os
import random
import re
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

from jingwei.core.errors import JournalError
from jingwei.journal import files, sqlite

INSERT = "INSERT INTO notes VALUES (?, ?)"


async def test_commits_share_a_sync_of_the_log_but_never_one_that_began_before_them(database, monkeypatch):
    synced, entered, release, sync = [], threading.Event(), threading.Event(), files.sync_file

    def slow_disk(descriptor):
        entered.set()
        release.wait(60)
        sync(descriptor)
        synced.append(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(files, "sync_file", slow_disk)
    first = asyncio.create_task(database.apply([(INSERT, (0, b""))], "durable"))
    await asyncio.to_thread(entered.wait, 60)
    later = [asyncio.create_task(database.apply([(INSERT, (n, b""))], "durable")) for n in range(1, 11)]
    await asyncio.sleep(0)
    assert await database.apply([(INSERT, (11, b""))], "write")  # Other work goes on meanwhile.
    assert not any(task.done() for task in (first, *later))
    release.set()
    await asyncio.gather(first, *later)
    assert synced == [os.stat(f"{database.place}-wal").st_ino] * 2


async def test_a_claim_that_the_disk_refuses_is_an_error(database, monkeypatch):
    def broken_disk(descriptor):
        raise OSError("Input/output error")

    monkeypatch.setattr(files, "sync_file", broken_disk)
    with pytest.raises(JournalError, match="Input/output error"):
        await database.apply([(INSERT, (1, b""))], "durable")


async def test_on_macos_a_sync_goes_through_the_drives_cache(database, monkeypatch):
    asked = []
    monkeypatch.setattr(files, "sys", type("sys", (), {"platform": "darwin"}))
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", lambda descriptor, command: asked.append(command))
    await database.apply([(INSERT, (1, b""))], "durable")
    assert asked == [51]
    assert await database.transact(lambda sql: sql("PRAGMA checkpoint_fullfsync"), "read") == [(1,)]


def open_to_others(folder):
    return sorted(path.name for path in (folder, *folder.iterdir()) if path.stat().st_mode & 0o077)


@pytest.fixture
def lax_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


async def test_a_state_folder_that_a_client_makes_is_private(tmp_path, open_notes, lax_umask):
    folder = tmp_path / ".jingwei"
    await open_notes(f"sqlite:///{folder}/journal.db")
    assert sorted(os.listdir(folder)) == [".gitignore", "journal.db", "journal.db-shm", "journal.db-wal"]
    assert open_to_others(folder) == []


@pytest.mark.parametrize(("name", "left"), [(".jingwei", []), ("mine", ["mine", "temporal.db"])])
async def test_only_our_own_folder_is_made_private_afterwards(tmp_path, open_notes, lax_umask, name, left):
    (folder := tmp_path / name).mkdir()
    (folder / "temporal.db").touch()
    await open_notes(f"sqlite:///{folder}/journal.db")
    assert open_to_others(folder) == left


def owners_on_disk(database):
    data = b"".join(path.read_bytes() for path in Path(database.place).parent.glob("journal.db*"))
    return {int(owner) for owner in re.findall(rb"owner (\d+);", data)}


async def test_a_scrub_leaves_no_deleted_text_even_where_rows_had_moved(database):
    chance = random.Random(0)
    rows = {chance.getrandbits(40): chance.randrange(100) for _ in range(3000)}
    await database.apply(
        [
            (INSERT, (key, b"owner %d;" % owner * chance.choice([2, 20, 90, 600])))
            for key, owner in rows.items()
        ],
        "write",
    )
    doomed = [("DELETE FROM notes WHERE id = ?", (key,)) for key, owner in rows.items() if owner >= 10]
    await database.apply(doomed, "write")
    assert await database.scrub()
    assert owners_on_disk(database) == set(range(10))


async def test_a_scrub_that_a_reader_holds_up_says_so(database, monkeypatch):
    monkeypatch.setattr(sqlite, "_SCRUB_PATIENCE", 0.05)
    await database.apply([(INSERT, (1, b"owner 1;"))], "write")
    with closing(sqlite3.connect(database.place)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM notes").fetchall()
        await database.apply([("DELETE FROM notes", ())], "write")
        assert not await database.scrub()
    assert (await database.scrub(), owners_on_disk(database)) == (True, set())


async def test_a_journal_too_large_to_rewrite_still_has_its_rows_zeroed(database, monkeypatch):
    monkeypatch.setattr(sqlite, "_LARGEST_REWRITE", 0)
    await database.apply([(INSERT, (1, b"owner 1;" * 5000))], "write")
    await database.apply([("DELETE FROM notes", ())], "write")
    assert (await database.scrub(), owners_on_disk(database)) == (False, set())
