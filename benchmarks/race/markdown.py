"""Figures as a Markdown table."""

from collections.abc import Iterable, Sequence


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 1 else f"{value:.2f}"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, labels: int = 1) -> str:
    """The first `labels` columns are words. The rest are figures, and line up on the right."""
    rule = ["---"] * labels + ["---:"] * (len(headings) - labels)
    return "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in (headings, rule, *rows))


def _cell(value: object) -> str:
    return "" if value is None else number(value) if isinstance(value, float) else str(value)
