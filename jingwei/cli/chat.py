"""A conversation in the terminal. Whatever the Task waits for is asked in place."""

from typing import Any

from jingwei.cli.advice import next_commands, spell
from jingwei.cli.keyboard import Keyboard, yes_or_no
from jingwei.cli.options import read_arguments, read_result
from jingwei.cli.progress import Opener, Progress, advise, attend
from jingwei.cli.terminal import Terminal, exact
from jingwei.cli.timeline import show_session
from jingwei.client.client import Client
from jingwei.core import names
from jingwei.core.answers import AnswerKind
from jingwei.core.errors import ConfigError, JingweiError
from jingwei.core.report import Pending, TurnReport
from jingwei.journal import standing

_HELP = "Ctrl-C cancels a running Turn, /cancel a waiting one. /show tells the story. Ctrl-D or /quit leaves."
_AT_AN_APPROVAL = "/edit changes the arguments. A message refuses the call, and tells the agent why."
_DECISIONS: dict[str, tuple[str, AnswerKind, AnswerKind | None]] = {
    "approval": ("Approve? [y/n] ", "approve", "deny"),
    "checkpoint": ("Continue? [y/n] ", "continue", None),
    "review": ("Did it take effect? [y/n] ", "executed", "not_executed"),
}


class Chat:
    def __init__(
        self,
        terminal: Terminal,
        client: Client,
        agent: str,
        session: str | None,
        start: dict[str, Any],
        by: str,
    ) -> None:
        """`start` holds further arguments for each new Task."""
        self._terminal, self._client, self._agent = terminal, client, agent
        self._start, self._by = start, by
        self._session = names.check_name("A Session's name", names.new_id() if session is None else session)
        self._keyboard = Keyboard()
        self._shown: Pending | None = None
        """An answer goes to the item that this person saw, never to one that has replaced it."""

    async def run(self) -> int:
        terminal, failed = self._terminal, False
        terminal.note(f"Session {self._session}, with {self._agent}.", "bold")
        if self._keyboard.interactive:
            terminal.note(_HELP, "dim")
        await self._catch_up()
        while True:
            try:
                opener = await self._next()
            except KeyboardInterrupt:
                terminal.note(_HELP, "dim")
                continue
            except EOFError:
                break
            if opener is not None:
                failed |= not await self._take(opener)
        if report := await self._latest():
            terminal.note("To go on:")
            terminal.suggest([spell("chat", self._agent, "--session", self._session, app=terminal.app)])
            terminal.suggest(next_commands(report, terminal.app) if report.pending else ())
        return int(failed and not self._keyboard.interactive)

    async def _take(self, opener: Opener) -> bool:
        try:
            report = await attend(self._terminal, self._client, opener, by=self._by)
        except JingweiError as error:
            self._terminal.error(error)
            await self._catch_up()
            return False
        self._shown = report.pending
        if report.stop_reason == "budget_exhausted":
            advise(self._terminal, report)
        return report.status in ("completed", "waiting")

    async def _next(self) -> Opener | None:
        """Ask the person what to do next. None means that it is to be asked again."""
        pending, session = self._shown, self._session
        decision = _DECISIONS.get(pending.kind) if pending else None
        approval = pending if pending and pending.kind == "approval" else None
        if approval and self._keyboard.interactive:
            self._terminal.note(_AT_AN_APPROVAL, "dim")
        line = await self._keyboard.read(decision[0] if decision else "reply> " if pending else "you> ")
        match line.lower():
            case "":
                return None
            case "/quit" | "/exit":
                raise EOFError
            case "/cancel":
                await self._cancel()
                return None
            case "/show":
                if await self._latest():
                    await show_session(self._terminal, self._client.journal, session, everything=False)
                return None
            case "/help":
                self._terminal.note(_HELP, "dim")
                return None
            case typed if typed.split()[0] == "/edit":
                return await self._edit(approval, line[len("/edit") :])
        if pending is None:
            return lambda client: client.start(self._agent, line, session=session, **self._start)
        if decision is None:
            return lambda client: client.answer(pending, "reply", text=line, by=self._by)
        agreed = yes_or_no(line)
        if approval and agreed is None:
            return lambda client: client.answer(pending, "deny", text=line, go_on=True, by=self._by)
        return await self._decide(pending, agreed, *decision[1:])

    async def _edit(self, approval: Pending | None, typed: str) -> Opener | None:
        if approval is None:
            self._terminal.note("No call waits for approval, so there is nothing to edit.", "yellow")
            return None
        if not typed:
            self._terminal.note("Enter approves the call with these arguments. Ctrl-C goes back.", "dim")
            typed = await self._keyboard.read("Arguments> ", default=exact(approval.arguments))
        try:
            arguments = read_arguments(typed)
        except ConfigError as error:
            self._terminal.error(error)
            return None
        return lambda client: client.answer(approval, "approve", arguments=arguments, by=self._by)

    async def _decide(
        self, pending: Pending, agreed: bool | None, yes: AnswerKind, no: AnswerKind | None
    ) -> Opener | None:
        if agreed is None:
            self._terminal.note("Type y or n. Ctrl-D leaves it waiting.", "yellow")
            return None
        kind = yes if agreed else no
        if kind is None:
            await self._cancel()
            return None
        result = read_result(await self._keyboard.read("Its result> ")) if kind == "executed" else None
        return lambda client: client.answer(pending, kind, result=result, by=self._by)

    async def _cancel(self) -> None:
        try:
            Progress(self._terminal).conclude(await self._client.cancel(self._session, by=self._by))
        except JingweiError as error:
            self._terminal.error(error)
        await self._catch_up()

    async def _catch_up(self) -> None:
        """Show what the Session waits for, if that is news."""
        report = await self._latest()
        pending = report.pending if report else None
        if report and pending and pending != self._shown:
            Progress(self._terminal).conclude(report)
        self._shown = pending

    async def _latest(self) -> TurnReport | None:
        return await self._client.journal.transact(self._session, standing.latest_if_any, "read")
