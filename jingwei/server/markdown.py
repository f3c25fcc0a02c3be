"""A model's Markdown as HTML that is safe to put in a page: no markup of its own, and no image."""

import re
from collections.abc import Sequence
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict

_LINK_SCHEMES = ("http://", "https://", "mailto:")
_AFTER_LINE_END = re.compile(r"(?<=\n)|(?<=\r)(?!\n)")


class _Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], at: int, options: OptionsDict, env: EnvType) -> str:
        return _link_to(str(tokens[at].attrs["href"]))

    def image(self, tokens: Sequence[Token], at: int, options: OptionsDict, env: EnvType) -> str:
        """Loading an image would send its address, and whatever the model wrote in it, with no click."""
        image = tokens[at]
        return f"{_link_to(str(image.attrs['src']))}Image: {escapeHtml(image.content)}</a>"

    def th_open(self, tokens: Sequence[Token], at: int, options: OptionsDict, env: EnvType) -> str:
        """A cell's alignment as a class, because the console's policy forbids inline styles."""
        cell = tokens[at]
        alignment = str(cell.attrs.get("style", "left")).removeprefix("text-align:")
        return f'<{cell.tag} class="{alignment}">'

    td_open = th_open


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(_LINK_SCHEMES)


_MARKDOWN = _Markdown("js-default", {"html": False, "breaks": True}, renderer_cls=_Renderer)


def _link_to(address: str) -> str:
    shown = escapeHtml(address)
    return f'<a href="{shown}" title="{shown}" target="_blank" rel="noopener noreferrer">'


@lru_cache(maxsize=512)
def render(text: str) -> str:
    return str(_MARKDOWN.render(text))


class Draft:
    """Renders text as it arrives. Blocks that can no longer change are rendered once, so a long answer
    costs time and bytes in proportion to its length."""

    def __init__(self) -> None:
        self._tail = ""
        self._rendered_length = 0

    def add(self, text: str) -> tuple[str, str] | None:
        """The HTML to append to what has settled, and the HTML of the rest. None if it is too soon."""
        self._tail += text
        if len(self._tail) < self._rendered_length * 1.01:  # One huge block is redrawn ever less often.
            return None
        tokens = _MARKDOWN.parse(self._tail)
        lines = _AFTER_LINE_END.split(self._tail)
        # The last line is unfinished, and may yet turn out to belong to the block before it.
        blocks = [
            (index, token.map[0])
            for index, token in enumerate(tokens)
            if token.level == 0 and token.map and token.map[0] < len(lines) - 1
        ]
        first_open_token, first_open_line = blocks[-1] if blocks else (0, 0)
        if first_open_line:
            self._tail = "".join(lines[first_open_line:])
        self._rendered_length = len(self._tail)
        return _html(tokens[:first_open_token]), _html(tokens[first_open_token:])


def _html(tokens: Sequence[Token]) -> str:
    return str(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))
