"""Finding out what became of a call: first from the journal, then from the tool's own hook."""

from contextlib import suppress

from jingwei.activities import process
from jingwei.activities.kit import ask_host
from jingwei.activities.services import Services, identities
from jingwei.activities.telemetry import logger
from jingwei.activities.tools import context_of, hook_arguments
from jingwei.core import names
from jingwei.core.errors import Refused
from jingwei.core.report import Halt, stopped
from jingwei.core.work import FindPool, Held, Outcome, Reconcile, Recover, Used
from jingwei.host.hooks import Executed, NotExecuted
from jingwei.host.tools import encode_result
from jingwei.journal import calls
from jingwei.journal.closing import write_notes
from jingwei.journal.log import SessionLog


async def recover(services: Services, work: Recover) -> Used:
    def fence(log: SessionLog) -> Used:
        write_notes(log, work)
        return calls.fence(log, work)

    return await services.transact(work.at, fence, "durable")


async def reconcile(services: Services, work: Reconcile) -> Used:
    def exited(log: SessionLog) -> bool:
        claim = log.read(calls.claim_key(work.key, work.attempt))
        noted = log.get(f"{work.key}/exit/{work.attempt}")
        return noted is not None or process.has_exited(claim["machine"], claim["pid"])

    # Asked before the hook is: a body that is still running could take effect just after it has looked.
    gone = await services.transact(work.at, exited, "read")
    tool, verdict, result = services.kit(work.at).tools.get(work.tool), None, None
    try:
        if tool and tool.reconcile:
            context = await context_of(services, work)
            verdict = await ask_host("reconcile hook", tool.reconcile, hook_arguments(tool, work), context)
        if isinstance(verdict, Executed):
            result = encode_result(verdict.result)[:2]
    except (Halt, ValueError):  # A hook that fails knows nothing, so a person is asked.
        verdict = None
        logger.warning("tool.reconcile_failed", **identities(work.at), tool=work.tool, call_key=work.key)

    def settle(log: SessionLog) -> Used:
        held = Held(tool=work.tool, arguments=work.arguments, call_key=work.key, attempt=work.attempt)
        decided = result is not None or (gone and isinstance(verdict, NotExecuted))
        if decided and held in calls.unknown_calls(log):
            with suppress(Refused):  # An earlier attempt's result has arrived, and is used below.
                calls.review(log, held, work.at.turn, result, "reconcile hook", by_hook=True)
        used = calls.standing(log, work, claim_charged=True)
        assert used is not None
        return used

    return await services.transact(work.at, settle, "durable")


async def find_pool(services: Services, work: FindPool) -> Outcome:
    def agent(log: SessionLog) -> str:
        write_notes(log, work)
        return log.head.agent

    if (
        names.queue(await services.transact(work.at, agent), work.pool)
        in await services.journal.served_queues()
    ):
        return Outcome()
    message = f"No worker serves the pool {work.pool!r}, so the call did not run."
    return Outcome(halt=stopped("no_worker", f"{message} Start one: jingwei worker APP --pool {work.pool}"))
