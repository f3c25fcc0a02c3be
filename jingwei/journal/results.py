"""Keeping a tool's whole result, and reading it back a page at a time."""

from jingwei.core.actions import Exchange
from jingwei.core.budget import Usage
from jingwei.core.data import KIB, JsonObject, clip, digest
from jingwei.core.report import Halt, stopped
from jingwei.journal.log import Record, SessionLog

WHOLE = 4 * KIB
PREVIEW = 512
_PAGE = WHOLE - 128  # A page and its last line are shown whole.
_TAG = 4
"""Characters of the Task's ID in a reference, so that one left over from another Task finds nothing."""
_CHUNK = 32 * KIB
"""Characters in one content record, so that reading a page never loads the whole result."""


def result_key(call: str) -> str:
    return f"{call}/result"


def put_result(log: SessionLog, call: str, claim: Record, turn: str, text: str, is_json: bool) -> bool:
    size = len(text.encode())
    echo: JsonObject = log.read(claim.body["echo"])["echo"] if claim.body["echo"] else {}
    exchange = Exchange(
        call_key=call,
        name=claim.body["tool"],
        arguments=claim.body["arguments"],
        view=text if size <= WHOLE else clip(text, PREVIEW),
        is_json=is_json,
        size=size,
        whole=size <= WHOLE,
        reference=f"r{call.partition('/')[2]}-{call[:_TAG]}",
        **echo,
    )
    body = {
        "exchange": exchange,
        "digest": digest(claim.body["digest"], text, is_json),
        "length": len(text),
        "active_seconds": claim.body["active_seconds"],
    }
    charge = Usage(tool_output_bytes=size)
    if not log.put(result_key(call), "tool_result", turn, body, scope=claim.scope, charge=charge):
        return False
    if not exchange.whole:
        for index, start in enumerate(range(0, len(text), _CHUNK)):
            log.put(f"{call}/content/{index}", "tool_content", turn, {"text": text[start : start + _CHUNK]})
    return True


def text_of(log: SessionLog, result: Record, start: int = 0, length: int | None = None) -> str:
    exchange = result.body["exchange"]
    end = result.body["length"] if length is None else min(start + length, result.body["length"])
    if exchange["whole"]:
        return str(exchange["view"][start:end])
    first = start // _CHUNK
    chunks = (log.read(f"{exchange['call_key']}/content/{i}") for i in range(first, -(-end // _CHUNK)))
    return "".join(chunk["text"] for chunk in chunks)[start - first * _CHUNK : end - first * _CHUNK]


def read_page(log: SessionLog, task: str, reference: str, offset: int, oldest: float) -> str:
    """A wrong reference or offset is the model's to put right, so it comes back as text."""
    path, _, tag = reference.strip().lower().removeprefix("r").partition("-")
    result = log.get(result_key(f"{task}/{path}")) if path.replace(".", "").isdecimal() else None
    if result is None or tag != task[:_TAG] or result.kind != "tool_result":
        return "No result of this task has that reference."
    if result.body["active_seconds"] < oldest:
        raise Halt(stopped("tool_failed", "The result's reference has expired. Raise reference_ttl."))
    length = result.body["length"]
    if not 0 <= offset <= length:
        return f"The offset must be from 0 to {length}."
    page = clip(text_of(log, result, offset, _PAGE), _PAGE)
    end = offset + len(page)
    return f"{page}\n[end of result]" if end == length else f"{page}\n[next offset: {end} of {length}]"
