"""What to record of a tool's body, by how it ended."""

import asyncio
import os
import traceback
from typing import Any

from jingwei.core.data import KIB, clip, describe_error, well_formed
from jingwei.core.errors import OutcomeUnknown, ToolError
from jingwei.core.records import ToolExit, ToolFailure
from jingwei.host.results import encode_result
from jingwei.host.tools import Tool
from jingwei.host.uncertainty import may_still_take_effect
from jingwei.journal.outcomes import AttemptEnding
from jingwei.journal.results import Returned


def ending_of(
    tool: Tool, body: asyncio.Future[Any], shown_whole: int, *, late: bool, last_try: bool
) -> AttemptEnding:
    """`late` says that the body had been given up on: its timeout had passed, or it was interrupted."""
    if body.cancelled():  # That stopped our coroutine, and not a request or a thread that it had started.
        return ToolExit(tool=tool.name, in_flight=True)
    if error := body.exception():
        return _raised(tool, error, late=late, last_try=last_try)
    try:
        text, is_json, images = encode_result(body.result(), limit=tool.max_output)
    except ValueError as unusable:
        return _unusable(tool, f"its result is not JSON: {unusable}")
    if (size := len(text.encode())) > tool.max_output:
        return _unusable(tool, f"its {size} bytes are over max_output={tool.max_output}.")
    return Returned(text, is_json, images, shown_whole)


def timed_out(tool: Tool, *, last_try: bool) -> AttemptEnding:
    """For a tool that is safe to repeat."""
    if not last_try and issubclass(TimeoutError, tool.retry_on):
        return ToolExit(tool=tool.name, back_off=True)
    message = (
        f"Tool {tool.name!r} timed out after {tool.timeout:g} s. Raise its timeout if that is too short."
    )
    return ToolFailure(tool=tool.name, message=message)


def _raised(tool: Tool, error: BaseException, *, late: bool, last_try: bool) -> AttemptEnding:
    if not last_try and isinstance(error, tool.retry_on):
        return ToolExit(tool=tool.name, back_off=True)
    if isinstance(error, ToolError):
        return ToolFailure(tool=tool.name, cause="tool_error", message=clip(well_formed(str(error)), 4 * KIB))
    in_flight = tool.effect == "write" and (late or may_still_take_effect(error))
    if in_flight or isinstance(error, OutcomeUnknown):
        return ToolExit(tool=tool.name, in_flight=in_flight)
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(place.filename)}:{place.lineno}"
    return ToolFailure(
        tool=tool.name,
        message=f"Tool {tool.name!r} raised {describe_error(error)} (at {where}; `export` has the traceback)",
        traceback=clip(well_formed("".join(traceback.format_exception(error))), 16 * KIB),
    )


def _unusable(tool: Tool, why: str) -> ToolFailure:
    return ToolFailure(tool=tool.name, cause="unusable_result", message=f"Tool {tool.name!r} ran, but {why}")
