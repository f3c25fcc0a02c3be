"""What today's code says of a call: whether it may run, and whether a person must approve it."""

from copy import deepcopy
from typing import Any

from jingwei.activities.host_hooks import ask_host, identities, policy_error
from jingwei.core.data import JsonObject, clip, describe_error, well_formed
from jingwei.core.errors import Refused
from jingwei.core.records import Approval, TurnOpened
from jingwei.core.report import Halt, Pending
from jingwei.core.work import Address, UseTool
from jingwei.host.agent import SubAgent
from jingwei.host.tools import Tool, ToolContext
from jingwei.journal.claims import Intent

_STRICTNESS = ("read_only", "idempotent", "write")


class Forbidden(Exception):
    """The message says why the call may not run."""


def tool_context(work: UseTool, attempt: int, opened: TurnOpened, approval: Approval | None) -> ToolContext:
    return ToolContext(
        work.key,
        attempt,
        **identities(work.at),
        tool=work.tool,
        values=deepcopy(opened.values) if opened.values else {},
        approved_by=approval.by if approval else None,
        confidence=work.confidence,
    )


async def permit(tool: Tool | None, work: UseTool, approval: Approval | None, context: ToolContext) -> Intent:
    """Raise `Forbidden` unless today's rules allow the call. `approval` is the latest, if it has had any."""
    if tool is None:
        raise Forbidden(f"The agent has no tool {work.tool[:64]!r}, so the call did not run.")
    if _STRICTNESS.index(tool.effect) > _STRICTNESS.index(work.effect):
        raise Forbidden(
            f"Tool {tool.name!r} is now {tool.effect}, but this Turn began with it as {work.effect}. "
            "It did not run. Start a new Task."
        )
    edit = approval.arguments if approval and approval.edited else None
    arguments = work.arguments if edit is None else edit
    if problem := tool.schema.problem(arguments):
        raise Forbidden(f"The arguments do not fit tool {tool.name!r}: {problem}.")
    await _ask_guards(tool, arguments, context)
    return Intent(
        arguments=arguments,
        with_defaults=tool.schema.with_defaults(arguments),
        meaning=tool.meaning(arguments) if tool.effect == "write" else None,
        edited=edit is not None,
        effect=tool.effect,
        needs_approval=await _needs_approval(tool, arguments, context),
        may_repeat=tool.repeatable or tool.repeat_limit is not None,
        delegated=isinstance(tool, SubAgent),
        schema_digest=tool.schema_digest,
    )


def check_can_run(tool: Tool | None, pending: Pending) -> Tool:
    """Before an answer that would run the pending call is accepted."""
    advice = "The Task goes on waiting. Deploy code that can run it, or deny the call."
    if tool is None:
        raise Refused(
            "cannot_run", f"Agent {pending.agent!r} no longer has the tool {pending.tool!r}. {advice}"
        )
    if problem := _problem(tool, pending.arguments or {}):
        raise Refused("cannot_run", f"The call no longer fits tool {tool.name!r}: {problem}. {advice}")
    return tool


async def check_edit(
    tool: Tool, pending: Pending, edit: JsonObject, at: Address, opened: TurnOpened, by: str | None
) -> JsonObject:
    """Refuse a bad edit, or return the arguments that its approval covers."""
    if problem := _problem(tool, edit):
        raise Refused(
            "invalid", f"The arguments do not fit tool {tool.name!r}: {problem}. It goes on waiting."
        )
    names: dict[str, Any] = identities(at) | {"agent": pending.agent}
    context = ToolContext(
        pending.call_key or "",
        pending.attempt or 1,
        **names,
        tool=tool.name,
        values=deepcopy(opened.values),
        approved_by=by,
    )
    try:
        await _ask_guards(tool, edit, context)
    except Forbidden as forbidden:
        raise Refused("denied", f"{str(forbidden).rstrip('.')}. The Task goes on waiting.") from None
    except Halt as halt:
        raise Refused("policy_error", f"{halt} The Task goes on waiting.") from None
    # The person cannot have seen the defaults of a tool that has changed since, and is asked about those.
    covered: JsonObject = (
        tool.schema.with_defaults(edit) if pending.schema_digest == tool.schema_digest else edit
    )
    return covered


def _problem(tool: Tool, arguments: JsonObject) -> str | None:
    try:
        return tool.schema.problem(arguments) or tool.problem(arguments)
    except Exception as error:
        return f"a validator raised {describe_error(error)}"


async def _ask_guards(tool: Tool, arguments: JsonObject, context: ToolContext) -> None:
    for guard in tool.guards:
        verdict = await ask_host(f"guard on {tool.name!r}", guard, tool.hook_arguments(arguments), context)
        if verdict is False or isinstance(verdict, str):
            reason = f": {clip(well_formed(verdict), 500)}" if verdict else "."
            raise Forbidden(f"A guard denied the call to {tool.name!r}{reason}")
        if verdict not in (None, True):
            raise policy_error("A guard must return None or True to allow, and False or a reason to deny.")


async def _needs_approval(tool: Tool, arguments: JsonObject, context: ToolContext) -> bool:
    if isinstance(tool.approval, bool):
        return tool.approval
    name = f"approval predicate on {tool.name!r}"
    verdict = await ask_host(name, tool.approval, tool.hook_arguments(arguments), context)
    if not isinstance(verdict, bool):
        raise policy_error("An approval predicate must return True or False.")
    return verdict
