"""CSV in which text stays text, both in a spreadsheet and on a terminal."""

import csv
import unicodedata
from collections.abc import Iterable, Sequence

from jingwei.cli.terminal import Terminal, inert

Cell = str | float | None


def write_csv(terminal: Terminal, head: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    writer = csv.writer(terminal.out.file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for row in (head, *rows):
        writer.writerow(_as_text(cell) if isinstance(cell, str) else cell for cell in row)
    terminal.out.file.flush()


def _as_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a formula. Some also run one in full-width signs."""
    text = inert(text)
    is_formula = unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text
