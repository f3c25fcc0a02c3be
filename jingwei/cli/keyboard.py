"""Lines from a person at a terminal, or from a pipe."""

import asyncio
import os
import sys
import unicodedata

import click

from jingwei.cli.options import NOT_UTF8
from jingwei.core.errors import ConfigError

_MEANINGS = {"y": True, "yes": True, "是": True, "n": False, "no": False, "否": False}


def yes_or_no(line: str) -> bool | None:
    """None if it is neither. A Chinese keyboard may give full-width letters."""
    return _MEANINGS.get(unicodedata.normalize("NFKC", line).lower().rstrip(".!。"))


class Keyboard:
    def __init__(self) -> None:
        self.interactive = sys.stdin.isatty()
        if not self.interactive:
            self._pipe = click.open_file("-", encoding="utf-8-sig")
            return
        from prompt_toolkit import PromptSession
        from prompt_toolkit.output import create_output

        # A one-line prompt need not know where the cursor is, and not every terminal will say.
        os.environ.setdefault("PROMPT_TOOLKIT_NO_CPR", "1")
        self._session: PromptSession[str] = PromptSession(output=create_output(sys.stderr))

    async def read(self, prompt: str, *, default: str = "") -> str:
        """Raises EOFError at the end of input. Ctrl-C at a prompt raises KeyboardInterrupt."""
        if self.interactive:
            return (await self._session.prompt_async(prompt, default=default, handle_sigint=False)).strip()
        try:
            line: str = await asyncio.to_thread(self._pipe.readline)
        except UnicodeError:
            raise ConfigError(NOT_UTF8) from None
        if not line:
            raise EOFError
        return line.strip()
