"""Identities, queue names, and the checks on what a caller supplies."""

import json
import re
from uuid import uuid4

from jingwei.core.data import Json, digest, dumps, well_formed
from jingwei.core.errors import Refused
from jingwei.core.strict_json import MAX_DEPTH, too_deep

WORKFLOW = "JingweiTurn"
ANSWER = "answer"
"""The name of both the signal and the update that answer a wait."""

AGENT_NAME = re.compile(r"[\w-]{1,64}")
TURN_ID = r"^[0-9a-f]{16}\.[1-9][0-9]{0,8}$"


def new_id() -> str:
    return uuid4().hex[:12]


def task_id(*origin: str) -> str:
    return digest(*origin)[:16]


def task_of(turn_id: str) -> str:
    return turn_id.partition(".")[0]


def ordinal(turn_id: str) -> int:
    return int(turn_id.partition(".")[2])


def first_turn(task: str) -> str:
    return f"{task}.1"


def next_turn(turn_id: str) -> str:
    return f"{task_of(turn_id)}.{ordinal(turn_id) + 1}"


def queue(agent: str, pool: str | None = None) -> str:
    return f"jingwei.{agent}.{pool}" if pool else f"jingwei.{agent}"


def agent_of(task_queue: str) -> str:
    return task_queue.removeprefix("jingwei.")


def check_name(what: str, name: str) -> str:
    """Temporal on PostgreSQL holds IDs of 255 characters, and neither store takes NUL in one."""
    if not isinstance(name, str):
        raise Refused("invalid", f"{what} must be text, not a {type(name).__name__}.")
    if not name.strip() or not name.isprintable() or len(name.encode()) > 255:
        raise Refused("invalid", f"{what} must be 1 to 255 bytes of printable text.")
    return name


def check_text(what: str, text: str, limit: int) -> str:
    if not isinstance(text, str) or not text.strip():
        raise Refused("invalid", f"{what} is empty. Send some text.")
    if len(text) <= limit and well_formed(text) != text:
        raise Refused("invalid", f"{what} holds a lone surrogate. Send valid Unicode.")
    if len(text) > limit or len(text.encode()) > limit:
        raise Refused("invalid", f"{what} is over the limit of {limit} bytes. Shorten it.")
    return text


def check_json(what: str, value: Json, limit: int) -> str:
    try:
        text = check_text(what, dumps(value), limit)
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused("invalid", f"{what} must be JSON: {error}.") from None
    if too_deep(json.loads(text)):
        raise Refused("invalid", f"{what} is nested more than {MAX_DEPTH} deep. Flatten it.")
    return text
