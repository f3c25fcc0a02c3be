"""The one way into every activity. Whatever goes wrong behind it comes back as a typed outcome."""

import traceback
from collections.abc import Awaitable, Callable
from typing import Any, cast

from jingwei.activities import completion, inference, recovery, telemetry, telling, tools, turns
from jingwei.activities.host_hooks import identities
from jingwei.activities.services import Services
from jingwei.activities.telemetry import logger
from jingwei.core import names
from jingwei.core import work as kinds
from jingwei.core.data import describe_error
from jingwei.core.errors import JournalError
from jingwei.core.report import Halt, stopped
from jingwei.core.work import OutcomeT, Work
from jingwei.journal.cipher import WrongKey

HANDLERS: dict[type[Work[Any]], Callable[[Services, Any], Awaitable[Any]]] = {
    kinds.Open: turns.open_turn,
    kinds.Infer: inference.infer,
    kinds.UseTool: tools.use_tool,
    kinds.Recover: recovery.recover,
    kinds.Reconcile: recovery.reconcile,
    kinds.FindPool: recovery.find_pool,
    kinds.Supply: completion.supply,
    kinds.Check: completion.check,
    kinds.WriteNotes: turns.record_notes,
    kinds.Tell: telling.tell,
    kinds.Close: turns.close_turn,
}


async def perform(services: Services, work: Work[OutcomeT]) -> OutcomeT:
    doing = _perform(services, work)
    return await (telemetry.watch(services, work, doing) if telemetry.is_watched() else doing)


async def _perform(services: Services, work: Work[OutcomeT]) -> OutcomeT:
    recollection = services.sessions[work.at.session].recollection
    outcome = await _outcome_of(services, work)
    memory = recollection.memory
    if outcome.seen or memory.tally.task != names.task_of(work.at.turn):
        return outcome
    return outcome.model_copy(update={"seen": memory.last, "spent": memory.tally.spent})


async def _outcome_of(services: Services, work: Work[OutcomeT]) -> OutcomeT:
    try:
        if work.at.journal not in (None, services.journal.id):
            message = (
                f"This Turn uses journal {work.at.journal}, but a worker has journal {services.journal.id} "
                f"at {services.journal.database.place}. Give every worker and client the same JINGWEI_STORE."
            )
            raise Halt(stopped("wrong_journal", message))
        return cast(OutcomeT, await HANDLERS[type(work)](services, work))
    except Halt as halt:
        ending = halt.ending
    except JournalError as error:
        ending = stopped("record_failed", str(error))
    except WrongKey as error:
        ending = stopped("wrong_key", str(error))
    except Exception as error:
        stack = "".join(traceback.format_tb(error.__traceback__))  # the message may quote a user's text
        logger.error("activity.failed", **identities(work.at), error=type(error).__name__, stack=stack)
        ending = stopped("internal_error", f"`{work.name}` raised {describe_error(error)}")
    return cast(OutcomeT, work.outcome(halt=ending))
