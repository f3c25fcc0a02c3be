"""Running the host's hooks. One that raises, stalls or gives nonsense stops the Turn."""

import asyncio
from collections.abc import Callable
from typing import Any

from jingwei.core import names
from jingwei.core.data import KIB, describe_error, well_formed
from jingwei.core.report import Halt, stopped
from jingwei.core.work import Address
from jingwei.host.signatures import call_hook

HOOK_SECONDS = 30


async def ask_host(name: str, hook: Callable[..., Any], *arguments: Any) -> Any:
    task = asyncio.ensure_future(call_hook(hook, *arguments))
    try:
        await asyncio.wait([task], timeout=HOOK_SECONDS)
    finally:
        finished = task.done() and not task.cancelled()
        task.cancel()
    if not finished:
        raise policy_error(f"The host's {name} gave no answer within {HOOK_SECONDS} s.")
    if error := task.exception():
        raise policy_error(f"The host's {name} raised {describe_error(error)}")
    return task.result()


def policy_error(message: str) -> Halt:
    return Halt(stopped("policy_error", message))


def short_text(what: str, value: object) -> str:
    if not isinstance(value, str) or not 1 <= len(well_formed(value).encode()) <= 4 * KIB:
        raise policy_error(f"{what} must be text of 1 to 4096 bytes.")
    return well_formed(value)


def identities(at: Address) -> dict[str, Any]:
    """What every hook and log event is told of where it comes from."""
    return {
        "session_id": at.session,
        "task_id": names.task_of(at.turn),
        "turn_id": at.turn,
        "agent": at.agent,
    }
