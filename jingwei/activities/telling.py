"""Running the host's hook that tells someone of a wait."""

from jingwei.activities.host_hooks import ask_host, identities
from jingwei.activities.services import Services
from jingwei.activities.telemetry import logger
from jingwei.core import keys, names
from jingwei.core import records as kinds
from jingwei.core.report import Halt
from jingwei.core.work import Outcome, Tell
from jingwei.host.hooks import Waiting
from jingwei.journal.log import SessionLog


async def tell(services: Services, work: Tell) -> Outcome:
    hook, pending = services.agent(work.at.agent).agent.on_wait, work.pending

    def describe(log: SessionLog) -> Waiting | None:
        if log.head.turn != pending.turn_id:  # It was answered before this could run.
            return None
        request = log.read(keys.user_message(names.first_turn(pending.task_id)), kinds.Spoke)
        return Waiting(
            key=f"{pending.turn_id}/{work.reminder}",
            reminder=work.reminder,
            pending=pending,
            request=request.data.said.text,
            labels=log.head.labels,
            values=log.read(keys.opened(pending.turn_id), kinds.TurnOpened).data.values,
        )

    if hook and (waiting := await services.journal.transact(work.at.session, describe, "read")):
        try:
            await ask_host("on_wait hook", hook, waiting)
        except Halt as halt:
            cause = str(halt).partition(": ")[0]  # An error's own text may hold a webhook's secret address.
            logger.warning("wait.tell_failed", **identities(work.at), reminder=work.reminder, cause=cause)
            raise
    return Outcome()
