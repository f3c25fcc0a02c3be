"""One attempt at one tool call: check, claim, run, record."""

import asyncio
import os
import traceback
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any
from uuid import uuid4

from jingwei.activities import process
from jingwei.activities.kit import ask_host, describe, policy_error
from jingwei.activities.services import Services, identities, undisturbed
from jingwei.activities.telemetry import logger
from jingwei.core import names
from jingwei.core.data import JsonObject, clip, well_formed
from jingwei.core.errors import JournalError, OutcomeUnknown
from jingwei.core.report import Ending, Halt, stopped
from jingwei.core.schema import compile_schema
from jingwei.core.work import Used, UseTool
from jingwei.host.agent import SubAgent, read_result
from jingwei.host.hook_arguments import hook_arguments as arguments_for_hook
from jingwei.host.tools import Tool, ToolContext, encode_result
from jingwei.journal import calls, results
from jingwei.journal.closing import write_notes
from jingwei.journal.log import SessionLog

_STRICTNESS = ("read_only", "idempotent", "write")
_EXIT_SECONDS = 1
_LATE_TRIES = 60

Write = Callable[[SessionLog], None]


async def context_of(services: Services, work: UseTool) -> ToolContext:
    cache = services.cache(work.at)
    opened = cache.opened or await services.transact(
        work.at, lambda log: cache.terms(log, work.at.turn), "read"
    )
    return ToolContext(
        work.key, work.attempt, **identities(work.at), tool=work.tool, values=deepcopy(opened["values"])
    )


def hook_arguments(tool: Tool, work: UseTool) -> JsonObject:
    return arguments_for_hook(tool._signature, tool.parameters, work.arguments)


async def use_tool(services: Services, work: UseTool) -> Used:
    # Neither a cancel nor a shutdown interrupts a tool: it finishes, or it times out.
    return await undisturbed(_use(services, work))


async def _use(services: Services, work: UseTool) -> Used:
    tool = services.kit(work.at).tools.get(work.tool)
    context = await context_of(services, work)
    refusal, needs_approval = None, False
    try:
        needs_approval = await _permit(tool, work, context)
    except Halt as halt:
        refusal = halt.ending

    effect, nonce = tool.effect if tool else work.effect, uuid4().hex
    claim = partial(_claim, work, tool, refusal, needs_approval, nonce)
    if known := await services.transact(work.at, claim, "write" if effect == "read_only" else "durable"):
        return known
    assert tool is not None

    write, large = await (
        _read_page(services, work) if tool is read_result else _run(services, tool, work, context)
    )

    def record(log: SessionLog) -> Used:
        write(log)
        used = calls.standing(log, work)
        assert used is not None
        return used

    try:
        return await services.transact(work.at, record, "durable" if large else "write")
    except JournalError:
        services.later(_record_late(services, work, write))
        raise


async def _permit(tool: Tool | None, work: UseTool, context: ToolContext) -> bool:
    """Raise unless today's rules allow the call. Return whether it needs approval."""
    if tool is None:
        raise Halt(stopped("denied", f"The agent no longer has the tool {work.tool!r}. It did not run."))
    if _STRICTNESS.index(tool.effect) > _STRICTNESS.index(work.effect):
        message = f"Tool {tool.name!r} is now {tool.effect}, but this Turn began with it as {work.effect}."
        raise Halt(stopped("denied", f"{message} It did not run. Start a new Task."))
    if problem := compile_schema(tool.parameters).problem(work.arguments):
        raise Halt(stopped("denied", f"The arguments do not fit tool {tool.name!r}: {problem}."))
    for guard in tool.guards:
        verdict = await ask_host(f"guard on {tool.name!r}", guard, hook_arguments(tool, work), context)
        if verdict is False or isinstance(verdict, str):
            reason = f": {clip(well_formed(verdict), 500)}" if verdict else "."
            raise Halt(stopped("denied", f"A guard denied the call to {tool.name!r}{reason}"))
        if verdict not in (None, True):
            raise policy_error("A guard must return None or True to allow, and False or a reason to deny.")
    if isinstance(tool.approval, bool):
        return tool.approval
    verdict = await ask_host(
        f"approval predicate on {tool.name!r}", tool.approval, hook_arguments(tool, work), context
    )
    if not isinstance(verdict, bool):
        raise policy_error("An approval predicate must return True or False.")
    return verdict


def _claim(
    work: UseTool,
    tool: Tool | None,
    refusal: Ending | None,
    needs_approval: bool,
    nonce: str,
    log: SessionLog,
) -> Used | None:
    write_notes(log, work)
    if known := calls.standing(log, work):
        # A commit whose answer was lost is run again, and then finds its own claim.
        claimed = log.get(calls.claim_key(work.key, work.attempt))
        ours = claimed and claimed.body.get("nonce") == nonce and known.state in ("again", "unknown")
        return None if ours and log.holds(work.at.turn) else known
    if refusal or tool is None:
        return Used(halt=refusal)
    by = {"nonce": nonce, "machine": process.machine(), "pid": os.getpid()}
    return calls.claim(log, work, tool.effect, needs_approval, by | {"delegated": isinstance(tool, SubAgent)})


async def _run(services: Services, tool: Tool, work: UseTool, context: ToolContext) -> tuple[Write, bool]:
    """Return what to record, and whether it hands out a reference."""
    body = tool.start(work.arguments, context)
    await asyncio.wait([body], timeout=tool.timeout)
    if body.done():
        return _ending(tool, work, body, late=False)
    if tool.interruptible:
        body.cancel()
        await asyncio.wait([body], timeout=_EXIT_SECONDS)
    if tool.effect != "write":
        message = (
            f"Tool {tool.name!r} timed out after {tool.timeout:g} s. Raise its timeout if that is too short."
        )
        body.add_done_callback(lambda done: done.cancelled() or done.exception())
        return partial(calls.fail, work=work, message=message), False
    if body.done():
        return _ending(tool, work, body, late=True)
    services.later(_await_late(services, tool, work, body))
    return (lambda log: None), False


def _ending(tool: Tool, work: UseTool, body: asyncio.Future[Any], *, late: bool) -> tuple[Write, bool]:
    def exited(log: SessionLog) -> None:
        log.put(f"{work.key}/exit/{work.attempt}", "tool_exit", work.at.turn, {"tool": tool.name})

    if body.cancelled():
        return exited, False
    if error := body.exception():
        if isinstance(error, OutcomeUnknown) or late:
            return exited, False
        trace = clip(well_formed("".join(traceback.format_exception(error))), 16 * 1024)
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(place.filename)}:{place.lineno}"
        message = f"Tool {tool.name!r} raised {describe(error)} (at {where}; `export` has the traceback)"
        return partial(calls.fail, work=work, message=message, trace=trace), False
    try:
        text, is_json, _ = encode_result(body.result(), limit=tool.max_output)
    except ValueError as error:
        message = f"Tool {tool.name!r} ran, but its result is not JSON: {error}"
        return partial(calls.fail, work=work, message=message), False
    if (size := len(text.encode())) > tool.max_output:
        message = f"Tool {tool.name!r} ran, but its {size} bytes are over max_output={tool.max_output}."
        return partial(calls.fail, work=work, message=message), False
    finish = partial(calls.finish, call=work.key, attempt=work.attempt, turn=work.at.turn)
    return partial(finish, text=text, is_json=is_json), size > results.WHOLE


async def _read_page(services: Services, work: UseTool) -> tuple[Write, bool]:
    ttl = services.kit(work.at).agent.reference_ttl
    read = partial(
        results.read_page,
        task=names.task_of(work.at.turn),
        reference=work.arguments["reference"],
        offset=int(work.arguments.get("offset", 0)),
        oldest=work.active_seconds - ttl if ttl else 0,
    )
    try:
        page = await services.transact(work.at, read, "read")
    except Halt as halt:
        return partial(calls.fail, work=work, message=str(halt)), False
    return lambda log: calls.finish(log, work.key, work.attempt, work.at.turn, page, False), False


async def _await_late(services: Services, tool: Tool, work: UseTool, body: asyncio.Future[Any]) -> None:
    await asyncio.wait([body])
    await _record_late(services, work, _ending(tool, work, body, late=True)[0])


async def _record_late(services: Services, work: UseTool, write: Write) -> None:
    for _ in range(_LATE_TRIES):
        try:
            await services.transact(work.at, write, "durable")
        except JournalError:
            await asyncio.sleep(2)
        except Halt:  # the Session was deleted
            return
        else:
            logger.warning("tool.late_result", **identities(work.at), tool=work.tool, call_key=work.key)
            return
