"""Noticing a journal that is behind Temporal. It has lost claims, so going on from it could pay twice."""

from jingwei.client.transport import LastRun
from jingwei.core import keys
from jingwei.core.errors import Refused
from jingwei.core.report import JOURNAL_BEHIND
from jingwei.journal.journal import Journal
from jingwei.journal.log import SessionLog
from jingwei.journal.upkeep import was_deleted


async def check_journal_is_current(journal: Journal, session: str, run: LastRun | None) -> None:
    if run is None:
        return
    if run.journal not in (None, journal.id):
        if run.is_open:
            raise Refused(
                "wrong_journal",
                f"Session {session!r} is held by a Task of another journal. "
                "Give every worker and client the same JINGWEI_STORE. "
                "If that journal is gone, `cancel` frees the Session.",
            )
        return

    def is_behind(log: SessionLog) -> bool:
        if log.has(keys.cancel(run.run_id)):  # The host has given up whatever that run did.
            return False
        if not log.exists and was_deleted(log):  # Temporal takes a while to forget it.
            return False
        return log.head.last < run.seen or (
            run.closed_turn is not None and not log.has(keys.closed(run.closed_turn))
        )

    if await journal.transact(session, is_behind, "read"):
        raise Refused("journal_behind", JOURNAL_BEHIND.message or "")
