"""Writing the reports that ride in a piece of work."""

from typing import Any

from jingwei.core import keys
from jingwei.core import records as kinds
from jingwei.core.budget import CORRECTION, NOTHING
from jingwei.core.work import Work
from jingwei.journal.log import SessionLog
from jingwei.journal.results import note_if_cut


def write_notes(log: SessionLog, work: Work[Any]) -> None:
    turn = work.at.turn
    for note in work.notes:
        body = note.body
        if not (log.holds(turn) or isinstance(body, kinds.AnswerRefused)) or log.has(note.key):
            continue
        if isinstance(body, kinds.StepReport):
            body = _filled_in(log, turn, body)
        charge = CORRECTION if isinstance(body, kinds.CorrectionReport) else NOTHING
        log.put(note.key, turn, body, scope=work.at.scope, charge=charge)


def _filled_in(log: SessionLog, turn: str, step: kinds.StepReport) -> kinds.StepReport:
    """The workflow knows only the keys. What they point to is added here."""
    request = log.read(step.request_key, kinds.ModelRequest).data
    details: dict[str, object] = {"context": request.context, "visible_tools": request.tools}
    for call in (step.call_key, *step.more_call_keys) if step.call_key else ():
        if result := log.find(keys.outcome(call), kinds.ToolResult):
            exchange = result.data.exchange
            note_if_cut(log, turn, exchange)
            if call == step.call_key:
                view = kinds.ResultView(
                    size=exchange.size, whole=exchange.whole, reference=exchange.reference
                )
                details |= {"result_key": result.key, "view": view}
    return step.model_copy(update=details)
