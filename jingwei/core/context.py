"""Fitting a conversation into a model's window.

The conversation is a list of groups, each beginning with something the user said. Past groups are
dropped whole, oldest first. Only when none is left are the current results shrunk to references.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from jingwei.core.actions import ActionProtocol, Exchange, Said
from jingwei.core.data import Frozen
from jingwei.core.generation import Message, Request, TokenCount
from jingwei.core.protocol import render
from jingwei.core.report import Halt, stopped


@dataclass
class Entry:
    """One item of the conversation. Its messages are made once, so that their cost is paid once."""

    seq: int
    item: Said | Exchange
    protocol: ActionProtocol

    @property
    def opens_group(self) -> bool:
        return isinstance(self.item, Said) and self.item.role in ("request", "reply")

    @cached_property
    def messages(self) -> tuple[Message, ...]:
        return render(self.protocol, self.item)

    @cached_property
    def shrunk(self) -> tuple[Message, ...]:
        # A reference can be longer than a short result.
        worthwhile = isinstance(self.item, Exchange) and len(self.item.view) > 64
        return render(self.protocol, self.item, shrunk=True) if worthwhile else self.messages


@dataclass
class Group:
    entries: list[Entry] = field(default_factory=list)
    pinned: bool = False

    @property
    def is_reply(self) -> bool:
        first = self.entries[0].item
        return isinstance(first, Said) and first.role == "reply"


class BuildReport(Frozen):
    """What was kept, dropped and counted. With the journal, it gives the exact messages again."""

    window: int
    reserve: int
    margin: int
    count: TokenCount
    kept: int
    dropped: int
    """Past groups that were read and left out. Older ones that could never fit are not read."""
    pinned: tuple[int, ...] = ()
    first_seq: int
    last_seq: int
    shrunk: tuple[int, int] | None = None
    """The first and last record shown by reference only."""


async def fit(
    groups: Sequence[Group],
    assemble: Callable[[tuple[Message, ...]], Request],
    count: Callable[[Request], Awaitable[TokenCount]],
    *,
    window: int,
    reserve: int,
    margin: int,
) -> tuple[Request, BuildReport]:
    """Return the fullest request that fits. The request that was counted is the one returned."""
    room = window - reserve - margin
    protected = min(len(groups), 2 if groups and groups[-1].is_reply else 1)  # a reply keeps its question
    past = groups[: len(groups) - protected]
    current = [entry for group in groups[len(past) :] for entry in group.entries]
    droppable = [index for index, group in enumerate(past) if not group.pinned]
    results = [entry for entry in current if isinstance(entry.item, Exchange)][:-1]

    async def attempt(cuts: int) -> tuple[Request, BuildReport]:
        dropped = min(cuts, len(droppable))
        start = droppable[dropped - 1] + 1 if dropped else 0
        pinned = [group for group in past[:start] if group.pinned]
        older = [entry for group in (*pinned, *past[start:]) for entry in group.entries]
        shrunk = (results[0].seq, results[cuts - dropped - 1].seq) if cuts > dropped else None
        parts = [entry.messages for entry in older]
        parts += [e.shrunk if shrunk and e.seq <= shrunk[1] else e.messages for e in current]
        request = assemble(tuple(chain.from_iterable(parts)))
        tail = [group.entries[0].seq for group in groups[start:] if not group.pinned]
        return request, BuildReport(
            window=window,
            reserve=reserve,
            margin=margin,
            count=await count(request),
            kept=len(groups) - dropped,
            dropped=dropped,
            pinned=tuple(group.entries[0].seq for group in groups if group.pinned),
            first_seq=min(tail + [entry.seq for entry in current[:1]], default=0),
            last_seq=current[-1].seq if current else 0,
            shrunk=shrunk,
        )

    best = await attempt(0)
    if best[1].count.tokens <= room:
        return best
    too_few, enough = 0, len(droppable) + len(results)
    best = await attempt(enough) if enough else best
    if (over := best[1].count.tokens - room) > 0:
        message = (
            f"The prompt is {over} tokens over the window of {window} (with {reserve} kept for output), "
            "and nothing more can be dropped. Raise context_window, or send less."
        )
        raise Halt(stopped("context_overflow", message))
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        candidate = await attempt(middle)
        if candidate[1].count.tokens <= room:
            best, enough = candidate, middle
        else:
            too_few = middle
    return best
