"""Files that hold conversations: private to their owner, and on the disk when we say so."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

STATE_FOLDER = ".jingwei"
"""The name of the folder that is Jingwei's alone."""

_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def make_private_folder(folder: Path) -> None:
    """Make the folder for its owner alone. One that exists keeps its mode, unless it is Jingwei's own."""
    for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        missing.mkdir(mode=0o700, exist_ok=True)
    if folder.name == STATE_FOLDER:
        make_private(folder)
        for path in folder.iterdir():
            if not path.is_symlink():
                make_private(path)
        keep_out_of_git(folder)


def keep_out_of_git(folder: Path) -> None:
    ignore = folder / ".gitignore"
    if not ignore.exists():
        with suppress(OSError):  # A folder that cannot be written to can still be read.
            write_private(ignore, "*\n")


def write_private(path: Path, text: str) -> None:
    make_private_file(path)
    path.write_text(text)


def make_private(path: Path) -> None:
    # The file may be gone, someone else's, or on a disk that is read-only or has no modes.
    with suppress(OSError):
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & _OTHERS:
            path.chmod(mode & ~_OTHERS)


def make_private_file(path: Path) -> None:
    """Make an empty file unless it exists. SQLite gives its -wal and -shm files the same mode."""
    # Never open one that exists: closing it would drop the locks that SQLite holds on it in this process.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)


def sync_file(descriptor: int) -> None:
    """Return once what was written to the file would survive a loss of power."""
    if sys.platform == "darwin":  # where fsync stops at the drive's cache
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    elif sys.platform == "linux":
        os.fdatasync(descriptor)
    else:
        os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Return once the names of the folder's files would survive a loss of power."""
    if sys.platform != "win32":  # where a folder cannot be opened
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
