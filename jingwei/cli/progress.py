"""Attending a Turn: its progress as it happens, Ctrl-C, and its report."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from rich.text import Text

from jingwei.cli.advice import next_commands, request, spell
from jingwei.cli.interrupts import caught
from jingwei.cli.options import login_name
from jingwei.cli.terminal import Terminal, brief, exact, inert
from jingwei.client.client import Client
from jingwei.client.events import Event
from jingwei.client.handle import TurnHandle
from jingwei.core.errors import JingweiError
from jingwei.core.report import TurnReport

Opener = Callable[[Client], Awaitable[TurnHandle[Any]]]

_MARGIN = "| "
"""Starts each line of a model's own words, so that none can pass for one of ours."""
_CATCH_UP_SECONDS = 3


def describe(event: Event) -> tuple[str, str] | None:
    """A line for this event, and its style."""
    match event.kind:
        case "step":
            again = f" (attempt {event.attempt})" if (event.attempt or 1) > 1 else ""
            what, style = f"{event.name} asks the model{again}", "dim"
        case "abandoned" if event.text:
            what, style = f"no usable response: {event.text}", "yellow"
        case "correction":
            what, style = (
                f"bad action, sent back for correction ({event.name}) {event.text}".strip(),
                "yellow",
            )
        case "tool_call":
            what, style = f"call {event.name} {brief(exact(event.data))}", "blue"
        case "tool_result":
            what, style = f"{event.name} returned {brief(event.text or '')}", "green"
        case "tool_failed":
            what, style = f"{event.name} failed: {brief(event.text or '', 500)}", "red"
        case "tool_denied" | "tool_skipped":
            what, style = f"{event.name} did not run: {brief(event.text or 'denied', 500)}", "yellow"
        case "event":
            what, style = f"{event.name} {brief(exact(event.data))}", "dim"
        case _:
            return None
    return f"  step {event.step}: {what}", style


class Progress:
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._pieces: list[str] = []
        self._line_open = False

    async def follow(self, handle: TurnHandle[Any]) -> None:
        with suppress(JingweiError):  # The wait for the report meets the same fault, and reports it.
            async for event in handle.watch():
                self._show(event)

    def note(self, text: str, style: str = "") -> None:
        self.end_line()
        self._terminal.note(text, style)

    def end_line(self) -> None:
        if self._line_open:
            self._terminal.err.print()
        self._line_open = False

    def conclude(self, report: TurnReport) -> None:
        """Print what the Turn came to."""
        terminal = self._terminal
        if terminal.as_json:
            return terminal.json(report.model_dump(mode="json"))
        if report.pending and report.pending.kind != "question":
            terminal.line(request(report.pending), "bold")
        elif report.pending or report.status == "completed":
            text = request(report.pending) if report.pending else report.text or ""
            if not terminal.one_screen:
                terminal.result(text)
            elif text.strip() != "".join(self._pieces).strip():
                self._quote(text)
                self.end_line()
        elif report.status == "stopped":
            terminal.note(f"Stopped ({report.stop_reason}): {report.message}", "red")
            if report.cut_text:
                terminal.note("This much of the answer had been written when it was cut off:", "yellow")
                self._quote(report.cut_text)
                self.end_line()
        else:
            terminal.note(report.message or f"The Turn is {report.status}.", "yellow")
        for notice in report.notices:
            terminal.note(f"Notice: {notice}", "yellow")

    def _show(self, event: Event) -> None:
        if event.kind == "delta":
            self._pieces.append(event.text or "")
            self._quote(event.text or "")
            return
        if event.kind == "abandoned" and self._pieces:
            self.note("  (that text was withdrawn)", "yellow")
        if event.kind in ("step", "abandoned"):
            self._pieces.clear()
        if line := describe(event):
            self.note(*line)

    def _quote(self, text: str) -> None:
        start = "" if self._line_open else _MARGIN
        self._terminal.err.print(Text(start + inert(text).replace("\n", f"\n{_MARGIN}")), end="")
        self._line_open = True


async def attend(terminal: Terminal, client: Client, opener: Opener, *, by: str | None = None) -> TurnReport:
    """Open a Turn, see it to its end, and print its report. Ctrl-C cancels it, in the name `by`."""
    progress = Progress(terminal)
    with caught(signal.SIGINT) as interrupted:
        handle = await opener(client)
        canceller = asyncio.create_task(
            _cancel_on(interrupted, client, handle.session_id, by or login_name(), progress)
        )
        watcher = asyncio.create_task(asyncio.sleep(0) if terminal.as_json else progress.follow(handle))
        try:
            # The journal has the ending a moment before the Session is free, so the watcher's will not do.
            report: TurnReport = await handle.result()
            await asyncio.wait([watcher], timeout=_CATCH_UP_SECONDS)
            if interrupted.is_set():  # The Turn may have parked just ahead of the cancel.
                report = await canceller or report
        finally:
            canceller.cancel()
            watcher.cancel()
            progress.end_line()
    progress.conclude(report)
    return report


def advise(terminal: Terminal, report: TurnReport) -> None:
    if terminal.as_json or report.status == "completed":
        return
    if report.pending or report.resumable:
        terminal.note("To go on:")
        terminal.suggest(next_commands(report, terminal.app))
    else:
        terminal.note("To see what happened:")
        terminal.suggest([spell("show", report.session_id)])


async def _cancel_on(
    interrupted: asyncio.Event, client: Client, session: str, by: str, progress: Progress
) -> TurnReport | None:
    await interrupted.wait()
    progress.note("Cancelling. A running tool finishes first; Ctrl-C again leaves without waiting.", "yellow")
    try:
        return await client.cancel(session, by=by)
    except JingweiError as error:
        progress.note(str(error), "yellow")
    return None
