"""Text in columns: any table, the Session list and the budget."""

import time
from collections.abc import Mapping, Sequence

from rich.cells import cell_len, set_cell_size

from jingwei.cli.terminal import Terminal, one_line
from jingwei.core.budget import RESOURCES, UNCAPPED_COST
from jingwei.core.report import TurnReport
from jingwei.journal.reading.sessions import SessionSummary


def clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def spell_labels(labels: Mapping[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in labels.items())


def print_sessions(terminal: Terminal, sessions: Sequence[SessionSummary]) -> None:
    rows = [
        (
            found.session_id,
            found.agent,
            _status(found),
            clock(found.updated),
            found.turn_id,
            spell_labels(found.labels),
        )
        for found in sessions
    ]
    print_table(terminal, ("SESSION", "AGENT", "STATUS", "UPDATED", "TURN", "LABELS"), rows)


def print_budget(terminal: Terminal, report: TurnReport) -> None:
    rows = [
        (f"  {name}", *(f"{round(getattr(amounts, name), 1):,}" for amounts in (report.usage, report.limits)))
        for name in RESOURCES
        if name != "cost"
    ]
    if report.usage.cost or report.limits.cost < UNCAPPED_COST:
        limit = f"{report.limits.cost:,.4f}" if report.limits.cost < UNCAPPED_COST else "none"
        rows.append(("  cost", f"{report.usage.cost:,.4f}", limit))
    print_table(terminal, ("Budget", "used", "limit"), rows, numbers_from=1)
    if unknown := report.usage.unknown_usage:
        terminal.line(f"  Requests that reported no usage, and were charged in full: {unknown}", "dim")


def _status(found: SessionSummary) -> str:
    details = filter(None, (found.detail, "unknown outcome" if found.unknown_outcome else ""))
    return ": ".join(filter(None, (found.status, ", ".join(details))))


def print_table(
    terminal: Terminal, head: Sequence[str], rows: Sequence[Sequence[str]], *, numbers_from: int | None = None
) -> None:
    """A rich Table would fold or cut a name to fit the screen, and a name must stay fit to copy."""
    cells = [[one_line(cell) for cell in row] for row in (head, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def pad(column: int, cell: str) -> str:
        if numbers_from is not None and column >= numbers_from:
            return cell.rjust(widths[column])
        return cell if column == len(head) - 1 else set_cell_size(cell, widths[column])

    for row in cells:
        line = "  ".join(pad(column, cell) for column, cell in enumerate(row))
        terminal.line(line.rstrip(), "bold" if row is cells[0] else "")
