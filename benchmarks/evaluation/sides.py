"""Who is measured. A lever is taken away by a patch: the product has no such switches."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any
from unittest.mock import patch

from . import ours
from .cases import Problem, Trace

Side = Callable[[Problem, str], Awaitable[Trace]]


async def _peer(problem: Problem, base_url: str, *, guided: bool = False) -> Trace:
    from . import peer  # only a run of the peer needs it installed

    return await peer.attempt(problem, base_url, guided=guided)


def _sourced_with(target: str, replacement: Any) -> Side:
    async def attempt(problem: Problem, base_url: str) -> Trace:
        with patch(target, replacement):
            return await ours.attempt(problem, base_url, sourced=True)

    return attempt


SIDES: dict[str, Side] = {
    "pydantic-ai": _peer,
    "pydantic-ai-guided": partial(_peer, guided=True),
    "jingwei": ours.attempt,
    "jingwei-native": partial(ours.attempt, native=True),
    "jingwei-from": partial(ours.attempt, sourced=True),
    "jingwei-from-native": partial(ours.attempt, sourced=True, native=True),
    "from-no-narrowing": _sourced_with("jingwei.core.sources.Seen.is_premature", lambda *_: False),
    "from-no-remark": _sourced_with("jingwei.core.protocol.wording.AFTER_A_WRITE", ""),
}
