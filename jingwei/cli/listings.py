"""The columns of the inbox, a conversation, the audit trail and usage. No cell is ever shortened."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from jingwei.cli.spreadsheet import Cell, write_csv
from jingwei.cli.tables import clock, print_table, spell_labels
from jingwei.cli.terminal import Terminal, exact
from jingwei.core.budget import Usage
from jingwei.journal.reading.audit import AuditEntry
from jingwei.journal.reading.inbox import InboxItem
from jingwei.journal.reading.spending import UsageRow
from jingwei.journal.reading.transcript import Entry

_USAGE_COLUMNS = {
    "REQUESTS": "model_requests",
    "TOOL CALLS": "tool_calls",
    "INPUT TOKENS": "input_tokens",
    "CACHED": "cached_tokens",
    "OUTPUT TOKENS": "output_tokens",
}


def print_inbox(terminal: Terminal, items: Sequence[InboxItem]) -> None:
    rows = [
        (
            clock(item.since),
            item.session_id,
            item.agent,
            f"{item.kind} (repeat)" if item.repeat else item.kind,
            item.turn_id,
            spell_labels(item.labels),
            f"{item.tool} {exact(item.arguments)}" if item.tool else item.question or item.message or "",
        )
        for item in items
    ]
    print_table(terminal, ("SINCE", "SESSION", "AGENT", "KIND", "TURN", "LABELS", "WHAT"), rows)


def print_conversation(terminal: Terminal, entries: Sequence[Entry]) -> None:
    """Only an item's first line has a time, so that no text can pass for another item."""
    rows = []
    for entry in entries:
        for kind, text in _parts(entry):
            first, *more = text.replace("\r\n", "\n").split("\n")
            rows += [(clock(entry.at), kind, first), *(("", "", line) for line in more)]
    print_table(terminal, ("TIME", "KIND", "TEXT"), rows)


def _parts(entry: Entry) -> Iterator[tuple[str, str]]:
    if entry.text or entry.kind != "step":
        yield entry.status or entry.kind, entry.text or ""
    for image in entry.images:
        yield "image", image.media_type
    for call in entry.calls:
        yield "call (edited)" if call.edited else "call", f"{call.name} {exact(call.arguments)}"
        yield call.state, call.result or ""


def print_audit(terminal: Terminal, entries: Sequence[AuditEntry]) -> None:
    rows = [
        (
            _in_utc(entry.at),
            entry.action,
            entry.by or "",
            entry.session_id,
            entry.agent,
            spell_labels(entry.labels),
            _decided(entry),
        )
        for entry in entries
    ]
    print_table(terminal, ("TIME", "ACTION", "BY", "SESSION", "AGENT", "LABELS", "WHAT"), rows)


def _decided(entry: AuditEntry) -> str:
    parts = []
    if entry.tool:
        parts.append(f"{entry.tool} {exact(entry.arguments)}")
    if entry.proposed is not None:
        parts.append(f"in place of {exact(entry.proposed)}")
    parts += [f"{name} +{amount:,.15g}" for name, amount in (entry.amounts or {}).items()]
    if entry.text:
        parts.append(exact(entry.text))
    return ", ".join(parts)


def write_audit(terminal: Terminal, entries: Sequence[AuditEntry]) -> None:
    def cells(entry: AuditEntry) -> list[Cell]:
        fields = entry.model_dump(mode="json") | {"at": _in_utc(entry.at)}
        return [exact(value) if isinstance(value, dict) else value for value in fields.values()]

    write_csv(terminal, list(AuditEntry.model_fields), map(cells, entries))


def print_usage(terminal: Terminal, by: Sequence[str], rows: Sequence[UsageRow]) -> None:
    cells = [
        (
            *(value or "(none)" for value in row.group.values()),
            *(f"{getattr(row.usage, name):,}" for name in _USAGE_COLUMNS.values()),
            f"{row.usage.cost:,.6f}",
        )
        for row in rows
    ]
    head = (*(name if ":" in name else name.upper() for name in by), *_USAGE_COLUMNS, "COST")
    print_table(terminal, head, cells, numbers_from=len(by))
    if unknown := sum(row.usage.unknown_usage for row in rows):
        terminal.note(f"Requests that reported no usage, and were charged in full: {unknown}")


def write_usage(terminal: Terminal, by: Sequence[str], rows: Sequence[UsageRow]) -> None:
    cells = ([*row.group.values(), *row.usage.model_dump().values()] for row in rows)
    write_csv(terminal, [*by, *Usage.model_fields], cells)


def _in_utc(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
