"""Telling whether the process that claimed a call is certainly gone."""

import os
import socket
from functools import cache
from pathlib import Path


@cache
def machine() -> str | None:
    """Names one boot of one machine and one set of process IDs. None where that cannot be known."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None


def has_exited(where: str | None, pid: int) -> bool:
    if where is None or where != machine():
        return False
    try:
        os.kill(pid, 0)  # Signal 0 only asks whether it exists.
    except ProcessLookupError:
        return True
    except PermissionError:
        return False
    return False
