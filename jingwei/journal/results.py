"""Keeping a tool's whole result and a Session's images, and reading a long result back a page at a time."""

from collections.abc import Iterable
from dataclasses import dataclass

from jingwei.core import keys
from jingwei.core.budget import Usage
from jingwei.core.data import KIB, JsonObject, clip, digest
from jingwei.core.images import Image
from jingwei.core.messages import PREVIEW_BYTES, Exchange, ImageReference
from jingwei.core.records import Notice, Record, StoredImage, ToolContent, ToolResult
from jingwei.core.report import Halt, stopped
from jingwei.journal.log import SessionLog

LEAST_SHOWN_WHOLE = 4 * KIB

_LAST_LINE = 128
"""Room on a page for the line that says where the next one begins."""
_CHUNK = 32 * KIB
"""Characters in one content record, so that reading a page never loads the whole result."""


@dataclass(frozen=True)
class Returned:
    """What a call gave, and how much of it its agent's model can be shown at once."""

    text: str
    is_json: bool
    images: tuple[Image, ...] = ()
    shown_whole: int = LEAST_SHOWN_WHOLE


def put_images(log: SessionLog, turn: str, images: Iterable[Image]) -> tuple[ImageReference, ...]:
    for image in images:
        log.put(keys.image(image.digest), turn, StoredImage(image=image))
    return tuple(map(ImageReference.to, images))


def put_result(
    log: SessionLog,
    call: str,
    turn: str,
    returned: Returned,
    *,
    tool: str,
    arguments: JsonObject,
    scope: str,
    active_seconds: float,
) -> bool:
    """False if the call has an outcome already."""
    if log.has(keys.outcome(call)):
        return False
    text, size = returned.text, len(returned.text.encode())
    whole = size <= returned.shown_whole
    exchange = Exchange(
        call_key=call,
        name=tool,
        arguments=arguments,
        view=text if whole else clip(text, PREVIEW_BYTES),
        is_json=returned.is_json,
        size=size,
        whole=whole,
        reference=keys.reference(call),
        images=put_images(log, turn, returned.images),
    )
    shown = digest(
        digest(tool, arguments), text, returned.is_json, *(image.digest for image in returned.images)
    )
    result = ToolResult(exchange=exchange, digest=shown, length=len(text), active_seconds=active_seconds)
    charge = Usage(tool_output_bytes=size + sum(len(image.data) for image in returned.images))
    log.put(keys.outcome(call), turn, result, scope=scope, charge=charge)
    if not whole:
        for index, start in enumerate(range(0, len(text), _CHUNK)):
            log.put(keys.content(call, index), turn, ToolContent(text=text[start : start + _CHUNK]))
    return True


def note_if_cut(log: SessionLog, turn: str, exchange: Exchange) -> None:
    if not exchange.whole:
        text = (
            f"The result of {exchange.name!r} was cut: the model was shown {PREVIEW_BYTES} of its "
            f"{exchange.size} bytes. Raise result_limit, or let it page through with read_result."
        )
        log.put(keys.notice(turn, f"cut-{exchange.name}"), turn, Notice(text=text))


def text_of(log: SessionLog, result: Record[ToolResult], start: int = 0, length: int | None = None) -> str:
    exchange = result.data.exchange
    end = result.data.length if length is None else min(start + length, result.data.length)
    if exchange.whole:
        return exchange.view[start:end]
    first, past_last = start // _CHUNK, -(-end // _CHUNK)
    chunks = (
        log.read(keys.content(exchange.call_key, index), ToolContent) for index in range(first, past_last)
    )
    return "".join(chunk.data.text for chunk in chunks)[start - first * _CHUNK : end - first * _CHUNK]


def read_page(
    log: SessionLog, task: str, reference: str, offset: int, oldest: float, shown_whole: int
) -> str:
    """A wrong reference or offset is the model's to put right, so it comes back as text."""
    call = keys.call_referred_to(reference, task)
    result = log.find(keys.outcome(call), ToolResult) if call else None
    if result is None:
        return "No result of this task has that reference."
    if result.data.active_seconds < oldest:
        raise Halt(stopped("tool_failed", "The result's reference has expired. Raise reference_ttl."))
    length = result.data.length
    if not 0 <= offset <= length:
        return f"The offset must be from 0 to {length}."
    size = shown_whole - _LAST_LINE
    page = clip(text_of(log, result, offset, size), size)
    end = offset + len(page)
    return f"{page}\n[end of result]" if end == length else f"{page}\n[next offset: {end} of {length}]"
