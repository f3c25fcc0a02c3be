"""The tables that answer questions across Sessions: labels, the inbox and spending.

Each is derived from a Session's records, and written in the same transaction as they are.
"""

from collections.abc import Mapping

from jingwei.core import records as kinds
from jingwei.core.budget import NOTHING, Usage
from jingwei.core.data import dumps
from jingwei.core.records import is_a
from jingwei.core.report import TurnReport
from jingwei.journal.log import SessionLog
from jingwei.journal.tables import NOT_INDEXED

ALL_LABELS = ""
SPENDING_COLUMNS = tuple(Usage.model_fields)

_INSERT_SPENDING = (
    f"INSERT INTO jingwei_spending (session, turn, model, agent, at, {', '.join(SPENDING_COLUMNS)}) "
    f"VALUES (?, ?, ?, ?, ?{', ?' * len(SPENDING_COLUMNS)})"
)


def label_keys(labels: Mapping[str, str]) -> list[str]:
    return [dumps([name, value]) for name, value in labels.items()]


def start_of_label_keys(name: str) -> str:
    """How the key of every label with this name begins."""
    return dumps([name, ""]).removesuffix('"]')


def add_labels(log: SessionLog, labels: dict[str, str]) -> None:
    log.head.labels = labels
    for label in label_keys(labels):
        log.execute("INSERT INTO jingwei_labels VALUES (?, ?)", label, log.session)


def leave_inbox(log: SessionLog) -> None:
    log.execute("DELETE FROM jingwei_inbox WHERE session = ?", log.session)


def enter_inbox(log: SessionLog, closed: TurnReport, since: float) -> None:
    """List whatever a Session at rest needs of a person."""

    def add(kind: str, tool: str | None, at: float) -> None:
        for label in (ALL_LABELS, *label_keys(log.head.labels)):
            row = (label, at, log.session, log.head.agent, kind, tool or "")
            log.execute("INSERT INTO jingwei_inbox VALUES (?, ?, ?, ?, ?, ?)", *row)

    if closed.pending:
        add(closed.pending.kind, closed.pending.tool, since)
    elif closed.stop_reason == "budget_exhausted":
        add("budget", None, since)
    if log.head.open_claim and not (closed.pending and closed.pending.kind == "review"):
        claim = log.read(log.head.open_claim, kinds.ToolCall)
        add("review", claim.data.tool, claim.at)


def refresh_inbox(log: SessionLog) -> None:
    """After an unknown outcome was settled between Turns."""
    if log.head.detail != "review":  # A Task that waits for this review is listed until it goes on.
        log.execute("DELETE FROM jingwei_inbox WHERE session = ? AND kind = 'review'", log.session)
    log.touch()


def add_spending(
    log: SessionLog, closed: TurnReport, by_model: Mapping[str, Usage], seconds: float, at: float
) -> None:
    """What no model caused, such as tool calls and time, is listed with the Turn's first model."""
    rows = dict(by_model)
    besides = rows.pop("", NOTHING).at_time(round(seconds, 3))
    first = next(iter(rows), "")
    rows[first] = rows.get(first, NOTHING) + besides
    for model, usage in rows.items():
        log.execute(
            _INSERT_SPENDING, log.session, closed.turn_id, model, closed.agent, at, *vars(usage).values()
        )


def index_older_session(log: SessionLog) -> None:
    """Work out, from its records, what version 1 of the tables did not keep of a Session."""
    head = log.head
    if head.settled != NOT_INDEXED:
        return
    head.settled, head.created = 0, head.updated
    by_model: dict[str, Usage] = {}
    model, earlier_seconds = "", 0.0
    for record in log.scan():
        head.last = record.seq
        if is_a(record, kinds.TurnOpened):
            earlier_seconds = record.data.spent.active_seconds
        elif is_a(record, kinds.ModelRequest):
            model = str(record.data.options.get("model", ""))
        elif is_a(record, kinds.TurnClosed):
            report = record.data.report
            add_spending(log, report, by_model, report.usage.active_seconds - earlier_seconds, record.at)
            by_model = {}  # That version wrote a review's result before it opened the next Turn.
            if report.status == "completed" and not head.open_claim:
                head.settled = record.seq
            if report.turn_id == head.turn:
                enter_inbox(log, report, record.at)
        if record.charge is not NOTHING:
            source = model if record.kind in (kinds.ModelRequest.kind, kinds.ModelResponse.kind) else ""
            by_model[source] = by_model.get(source, NOTHING) + record.charge
    head.updated += 1e-6  # Its place in the list of Sessions stays as it was.
