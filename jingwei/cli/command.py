"""What every command shares: `--json`, an event loop, errors as sentences, and the exit status."""

import io
import sys
from collections.abc import Callable, Coroutine
from contextlib import redirect_stdout
from functools import wraps
from typing import Any

import click

from jingwei.cli import garbage
from jingwei.core.errors import ConfigError, JingweiError, Refused, SessionWaiting

Body = Callable[..., Coroutine[Any, Any, int | None]]


def command(name: str) -> Callable[[Body], click.Command]:
    """Make a command of a coroutine that takes a `Terminal` first and may return an exit status."""

    def declare(body: Body) -> click.Command:
        @wraps(body)
        def invoke(as_json: bool, **options: Any) -> None:
            sys.exit(_execute(body, as_json, options))

        made = click.command(name)(invoke)
        made.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print JSON."))
        return made

    return declare


def _execute(body: Body, as_json: bool, options: dict[str, Any]) -> int:
    garbage.postpone()

    import asyncio

    from jingwei.cli.advice import answers_to
    from jingwei.cli.terminal import Terminal

    if isinstance(sys.stdout, io.TextIOWrapper):
        # Like standard input, a pipe or a file is UTF-8 in any locale.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    terminal = Terminal(as_json=as_json, app=options.pop("app", None))
    try:
        # The terminal has taken stdout for results. Whatever an APP prints goes to stderr.
        with redirect_stdout(sys.stderr):
            return asyncio.run(body(terminal, **options)) or 0
    except JingweiError as error:
        if isinstance(error, Refused) and error.reason == "no_journal" and options.get("session"):
            error = Refused("unknown_session", f"There is no Session {options['session']!r}. {error}")
        terminal.error(error)
        if isinstance(error, SessionWaiting) and not as_json:
            terminal.suggest(answers_to(error.pending, terminal.app))
        return 2 if isinstance(error, ConfigError) else 1
