"""Reading an agent's context from the journal: all that it can reach at first, and then only what is new."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from jingwei.core import keys
from jingwei.core import records as kinds
from jingwei.core.actions import ActionProtocol
from jingwei.core.context import Context, Cuts
from jingwei.core.conversation import SHOWN_KINDS
from jingwei.core.generation import Request
from jingwei.core.images import Image
from jingwei.core.messages import Speech
from jingwei.core.protocol.messages import Renderer
from jingwei.core.records import Record, is_a
from jingwei.journal.first_layout import rebuild_first_layout
from jingwei.journal.log import SessionLog

_KINDS = tuple(body.kind for body in (*SHOWN_KINDS, kinds.Trim))
_CHARACTERS_PER_TOKEN = 32
"""Far more than any tokenizer manages, so this much of a Session holds all that could fit."""


@dataclass(frozen=True)
class News:
    """What one transaction found. Reading changes nothing, because a transaction may be run again."""

    records: list[Record]
    older_pins: list[Speech]
    images: dict[str, Image]
    pins: tuple[int, ...]
    last_seq: int


class ContextReader:
    def __init__(
        self,
        log: SessionLog,
        agent: str,
        scope: str,
        protocol: ActionProtocol,
        window: int,
        sees_images: bool,
        summarises: bool,
    ) -> None:
        # A summary must take in all that came since the last one, however long that is.
        self._reach = math.inf if summarises else window * _CHARACTERS_PER_TOKEN
        self._created, self._agent, self._scope, self._window = log.head.created, agent, scope, window
        self._images: dict[str, Image] | None = {} if sees_images else None
        self.context = Context(Renderer(protocol, self._images), scope)

    def can_go_on_in(self, log: SessionLog) -> bool:
        """False if the Session has been deleted and made again, or restored, since this last read it."""
        return log.head.created == self._created and log.head.last >= self.context.last_seq

    def read(self, log: SessionLog) -> News:
        older_pins: list[Speech] = []
        if self.context.last_seq:
            records = list(log.scan(self.context.last_seq, _KINDS))
        elif self._scope:  # A sub-agent's conversation begins at the request to it.
            records = list(
                log.scan(log.read(keys.sub_agent_request(self._scope), kinds.Spoke).seq - 1, _KINDS)
            )
        elif log.head.mark == 0:  # The Session's first Turn.
            records = list(log.scan(0, _KINDS))
        else:
            records = self._within_reach(log)
            older_pins = _pinned(log, [seq for seq in log.head.pins if seq < records[0].seq])
        images = {} if self._images is None else _images_in(log, records, older_pins)
        return News(records, older_pins, images, log.head.pins, log.head.last)

    def take_in(self, news: News) -> None:
        context = self.context
        if self._images is not None:
            self._images |= news.images
        if not context.last_seq:
            context.older_pins = news.older_pins
        context.pins = news.pins
        was_trimmed = False
        for record in news.records:
            if record.seq <= context.last_seq:
                continue
            if not is_a(record, kinds.Trim):
                context.conversation.add(record)
            elif self._applies(record):
                context.trim(record)
                was_trimmed = True
        if was_trimmed:  # Only now, since the records after a trim have images too.
            self._drop_unused_images()
        context.last_seq = max(context.last_seq, news.last_seq)

    def _applies(self, trim: Record[kinds.Trim]) -> bool:
        """A window that has grown gets back what was dropped, unless a summary stands for that."""
        is_ours = trim.scope == self._scope and trim.data.agent == self._agent
        return is_ours and (trim.data.window >= self._window or trim.data.summary is not None)

    def _within_reach(self, log: SessionLog) -> list[Record]:
        """Whole Tasks, back to the latest trim or as far as a window could hold."""
        records: list[Record] = []
        start, size, tasks = None, 0, 0
        for record in log.scan(log.head.last + 1, _KINDS, backward=True):
            records.append(record)
            if is_a(record, kinds.Trim) and start is None and self._applies(record):
                start = record.data.start
            elif is_a(record, kinds.ToolResult) and not record.scope:
                size += len(record.data.exchange.view)
            elif is_a(record, kinds.Spoke) and not record.scope:
                size += len(record.data.said.text) + _CHARACTERS_PER_TOKEN
                if record.data.said.role == "request":
                    tasks += 1
                    is_too_far = tasks > 1 and size > self._reach
                    if record.seq <= start if start else is_too_far:
                        break
        return records[::-1]

    def _drop_unused_images(self) -> None:
        if self._images:
            entries = (*self.context.older_pins, *(e for task in self.context.tasks for e in task.entries))
            used = {image.digest for entry in entries for image in entry.images}
            for digest in self._images.keys() - used:
                del self._images[digest]


def rebuild(log: SessionLog, record: Record[kinds.ModelRequest]) -> Request:
    """The exact input of a recorded model call."""
    request, built = record.data, record.data.context
    prefix = log.read(request.prefix, kinds.StoredPrefix).data.prefix
    if built.layout == 1:
        return rebuild_first_layout(log, record, prefix)

    records = list(
        takewhile(lambda found: found.seq <= built.last_seq, log.scan(built.first_seq - 1, _KINDS))
    )
    pinned = _pinned(log, built.pinned)
    images = _images_in(log, records, pinned) if built.images else None
    context = Context(Renderer(prefix.protocol, images), record.scope, built.pinned, pinned)
    context.summary = log.read(built.summary, kinds.Trim) if built.summary else None
    for shown in records:
        if not is_a(shown, kinds.Trim):
            context.conversation.add(shown)
    shrunk = sum(step.seq <= built.shrunk[1] for step in context.current_steps()) if built.shrunk else 0
    messages = context.messages(Cuts(0, shrunk, built.previewed))
    return prefix.request(
        messages,
        after_request=context.ends_with_request,
        after_tools=context.just_returned,
        prompt=request.prompt,
        hint=request.hint,
    )


def _pinned(log: SessionLog, pins: Iterable[int]) -> list[Speech]:
    records = (next(log.scan_for(kinds.Spoke, seq - 1)) for seq in pins)
    return [Speech(seq=r.seq, at=r.at, turn=r.turn, said=r.data.said) for r in records]


def _images_in(log: SessionLog, records: Iterable[Record], pinned: Iterable[Speech]) -> dict[str, Image]:
    references = [image for speech in pinned for image in speech.images]
    for record in records:
        if is_a(record, kinds.Spoke):
            references += record.data.said.images
        elif is_a(record, kinds.ToolResult):
            references += record.data.exchange.images
    digests = {reference.digest for reference in references}
    return {digest: log.read(keys.image(digest), kinds.StoredImage).data.image for digest in digests}
