"""All output. Text from a model, a tool or a user is shown here, and never obeyed."""

import json
import re
import sys
from collections.abc import Iterable

import click
from rich.console import Console
from rich.text import Text

from jingwei.core.errors import JingweiError, Refused, SessionWaiting

# Controls (but for tab and line feed), direction marks, Unicode's line breaks, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Prose, with whatever a terminal would act on spelled out."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return inert(text).replace("\n", "\\n")


def brief(text: str, width: int = 160) -> str:
    return one_line(text[:width]) + ("..." if len(text) > width else "")


def exact(value: object) -> str:
    """JSON on one line, in which no character is invisible. It parses back to `value`."""
    text = json.dumps(value, ensure_ascii=False)
    return (
        text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
    )


class Terminal:
    """Results go to stdout. Progress, advice and errors go to stderr."""

    def __init__(self, *, as_json: bool = False, app: str | None = None, merged: bool = False) -> None:
        """With `merged`, everything goes to stdout."""
        self.as_json = as_json
        self.app = app
        """The APP that this command embeds. Commands that it suggests need it too."""
        self.out, self.err = (
            Console(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True)
            for file in (sys.stdout, sys.stdout if merged else sys.stderr)
        )
        self.one_screen = merged or (sys.stdout.isatty() and sys.stderr.isatty())

    def result(self, text: str) -> None:
        click.echo(inert(text), self.out.file)

    def json(self, value: object) -> None:
        click.echo(exact(value), self.out.file)

    def either(self, text: str, value: object) -> None:
        if self.as_json:
            self.json(value)
        else:
            self.result(text)

    def line(self, text: str = "", style: str = "") -> None:
        self.out.print(Text(one_line(text), style))

    def note(self, text: str, style: str = "") -> None:
        self.err.print(Text(one_line(text), style))

    def error(self, error: JingweiError) -> None:
        self.note(f"Error: {error}", "red")
        if self.as_json:
            reason = error.reason if isinstance(error, Refused) else None
            pending = error.pending.model_dump(mode="json") if isinstance(error, SessionWaiting) else None
            self.json(
                {"error": type(error).__name__, "reason": reason, "message": str(error), "pending": pending}
            )

    def suggest(self, commands: Iterable[str]) -> None:
        for command in commands:
            self.note(f"  {command}", "cyan")
