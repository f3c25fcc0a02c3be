"""Finding out what became of a call: first from the journal, then from the tool's own hook."""

from contextlib import suppress
from functools import partial

from jingwei.activities import holders
from jingwei.activities.host_hooks import ask_host, identities
from jingwei.activities.permissions import tool_context
from jingwei.activities.services import Services
from jingwei.activities.telemetry import logger
from jingwei.activities.tools import follow
from jingwei.core import keys, names
from jingwei.core import records as kinds
from jingwei.core.errors import Refused
from jingwei.core.report import Halt, stopped
from jingwei.core.work import FindPool, Outcome, Reconcile, Recover, Used
from jingwei.host.hooks import Executed, NotExecuted
from jingwei.host.results import encode_result
from jingwei.host.tools import ToolContext
from jingwei.journal import calls, claims, outcomes
from jingwei.journal.log import SessionLog
from jingwei.journal.notes import write_notes
from jingwei.journal.results import Returned


async def recover(services: Services, work: Recover) -> Used:
    def fence(log: SessionLog) -> None:
        write_notes(log, work)
        claims.fence(log, work)

    await services.transact(work, fence, "durable")
    return await follow(services, work)


async def reconcile(services: Services, work: Reconcile) -> Used:
    compiled = services.agent(work.at.agent)
    # Read before the hook is asked: a body that is still running could take effect just after it has looked.
    claim, context, is_over = await services.transact(work, partial(_look, work), "read", fresh=True)
    tool, verdict, result = compiled.tools.get(work.tool), None, None
    try:
        if tool and tool.reconcile:
            verdict = await ask_host(
                "reconcile hook", tool.reconcile, tool.hook_arguments(claim.arguments), context
            )
        if isinstance(verdict, Executed):
            result = Returned(*encode_result(verdict.result), compiled.shown_whole)
    except (Halt, ValueError):  # A hook that fails knows nothing, so a person is asked.
        verdict = None
        logger.warning("tool.reconcile_failed", **identities(work.at), tool=work.tool, call_key=work.key)

    def settle(log: SessionLog) -> Used:
        claim_key = keys.claim(work.key, context.attempt)
        is_decided = result is not None or (is_over and isinstance(verdict, NotExecuted))
        if is_decided and log.head.open_claim == claim_key:
            with suppress(Refused):  # An earlier attempt's result has arrived, and is used below.
                outcomes.review(log, claim_key, work.at.turn, result, "reconcile hook", by_hook=True)
        # An attempt of an earlier Turn's that is void now is passed over, and the next has not begun.
        return calls.outcome_of(log, work) or Used(state="again", attempt=context.attempt)

    return await services.transact(work, settle, "durable")


def _look(work: Reconcile, log: SessionLog) -> tuple[kinds.ToolCall, ToolContext, bool]:
    """The claim, the hook's context, and whether nothing that the body did can still take effect."""
    attempt = calls.current_attempt(log, work)
    claim = log.read(keys.claim(work.key, attempt.number), kinds.ToolCall).data
    opened, approvals = (
        log.read(keys.opened(work.at.turn), kinds.TurnOpened).data,
        calls.approvals_of(log, work.key),
    )
    context = tool_context(work, attempt.number, opened, approvals[-1] if approvals else None)
    is_over = not attempt.exit.in_flight if attempt.exit else holders.has_exited(claim.machine, claim.pid)
    return claim, context, is_over


async def find_pool(services: Services, work: FindPool) -> Outcome:
    def own_agent(log: SessionLog) -> str:
        write_notes(log, work)
        return log.head.agent

    queue = names.queue(await services.transact(work, own_agent), work.pool)
    if queue in await services.journal.served_queues():
        return Outcome()
    message = f"No worker serves the pool {work.pool!r}, so the call did not run."
    return Outcome(halt=stopped("no_worker", f"{message} Start one: jingwei worker APP --pool {work.pool}"))
