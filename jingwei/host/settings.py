"""Where things are, from the environment."""

import json
import os
from pathlib import Path

from filelock import FileLock, Timeout

from jingwei.journal.cipher import Cipher
from jingwei.journal.files import STATE_FOLDER

FOLDER = Path(STATE_FOLDER)


def store_url(given: str | None = None, folder: Path = FOLDER) -> str:
    return given or os.environ.get("JINGWEI_STORE") or f"sqlite:///{folder.absolute() / 'journal.db'}"


def cipher() -> Cipher | None:
    keys = os.environ.get("JINGWEI_KEYS")
    return None if keys is None else Cipher.from_keys(keys)


def embedded_address(folder: Path = FOLDER) -> str | None:
    """The address of the embedded server in this folder, if one is running."""
    try:
        address = str(json.loads((folder / "server.json").read_text())["address"])
        with FileLock(folder / "lock", timeout=0, mode=0o600):
            return None
    except FileNotFoundError:
        return None
    except Timeout:
        return address
