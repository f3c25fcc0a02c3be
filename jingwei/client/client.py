"""The client: start Turns, and everything that follows from them."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from jingwei.client import sessions
from jingwei.client.answering import RACE_SECONDS, Answerer, IfWaiting, valid
from jingwei.client.handle import TurnHandle
from jingwei.client.transport import AlreadyOpen
from jingwei.core import names
from jingwei.core.actions import TEXT_LIMIT
from jingwei.core.answers import Start
from jingwei.core.budget import Budget
from jingwei.core.data import Json
from jingwei.core.errors import Refused, SessionBusy, SessionWaiting
from jingwei.core.report import OutputT, TurnReport

if TYPE_CHECKING:
    from jingwei.host.agent import Agent

__all__ = ["Client", "IfWaiting"]


class Client(Answerer):
    """Get one from `jingwei.connect` or `jingwei.embedded`."""

    async def run(
        self,
        agent: "str | Agent[OutputT]",
        message: str,
        *,
        session: str | None = None,
        request_id: str | None = None,
        values: Mapping[str, Json] | None = None,
        budget: Budget | None = None,
        pin: bool = False,
        if_waiting: IfWaiting = "raise",
    ) -> TurnReport[OutputT]:
        """Open a Task, and wait for its first Turn to end."""
        options: dict[str, Any] = {"request_id": request_id, "values": values, "budget": budget, "pin": pin}
        return await (
            await self.start(agent, message, session=session, if_waiting=if_waiting, **options)
        ).result()

    async def start(
        self,
        agent: "str | Agent[OutputT]",
        message: str,
        *,
        session: str | None = None,
        request_id: str | None = None,
        values: Mapping[str, Json] | None = None,
        budget: Budget | None = None,
        pin: bool = False,
        if_waiting: IfWaiting = "raise",
    ) -> TurnHandle[OutputT]:
        """Open a Task, and return at once."""
        if not isinstance(agent, str):
            self.output_types[agent.name] = agent.output_type
            agent = agent.name
        if not names.AGENT_NAME.fullmatch(agent):
            raise Refused("invalid", f"{agent[:64]!r} is not an agent's name.")
        if if_waiting not in ("raise", "reply", "abandon"):
            raise Refused("invalid", 'if_waiting must be "raise", "reply" or "abandon".')
        if not isinstance(values, Mapping | None) or not isinstance(budget, Budget | None):
            raise Refused("invalid", "`values` must be a dict, and `budget` a Budget.")
        start = valid(
            Start,
            message=names.check_text("The message", message, TEXT_LIMIT),
            request_id=request_id,
            values=dict(values or {}),
            budget=budget.stated() if budget else {},
            hard=budget is not None and budget.mode == "hard",
            pin=pin,
        )
        if session is None:  # A retried request must find its first try.
            session = names.task_id(request_id) if request_id else sessions.new_id()
        names.check_name("A Session's name", session)

        deadline, freed = time.monotonic() + RACE_SECONDS, time.monotonic() + 2
        while True:
            if request_id and (earlier := await self._earlier(agent, session, start, if_waiting)):
                return earlier
            with suppress(AlreadyOpen):
                return self._handle(agent, session, await self.transport.start(agent, session, start))
            report = await self.journal.transact(session, sessions.latest_if_any, "read")
            if request_id and (earlier := await self._earlier(agent, session, start, if_waiting)):
                return earlier
            if report and report.pending:
                if if_waiting == "reply" and report.pending.kind == "question":
                    return await self.answer(report, "reply", text=message, request_id=request_id)
                if if_waiting != "abandon":
                    raise SessionWaiting(report.pending)
                await self.cancel(session)
            elif report and report.status != "running" and time.monotonic() < freed:
                await asyncio.sleep(0.05)  # The journal has the ending a moment before the run closes.
            elif not request_id or (report and report.status == "running") or time.monotonic() > deadline:
                raise SessionBusy(session)
            else:  # The open run may be this same request, not yet in the journal.
                await asyncio.sleep(0.05)
