"""The states of a Session's latest Turn, and what may open the next one.

A Turn runs once and ends once. It is never reopened: whatever takes a Task further opens a new Turn,
which starts from what the last one recorded as it closed.

    The latest Turn         A new message       An answer
    ----------------------  ------------------  ------------------------------------------------
    none                    opens a Task        refused
    running                 refused             refused
    waiting: question       refused             reply
    waiting: checkpoint     refused             continue
    waiting: approval       refused             approve, deny
    waiting: review         refused             executed, not_executed; continue, once the call's
                                                own outcome has arrived
    stopped, resumable      opens a new Task    continue
    stopped otherwise       opens a new Task    refused
    completed, cancelled    opens a new Task    refused

Any wait also ends by `cancel` or `expire`. Only the runtime gives those two. They open a Turn that
does nothing but close, so that the Task's end is recorded like any other.

The client, the workflow and the journal all ask this table, in that order, so that a sender hears of a
refusal as early as possible. Only the journal's word is final: it opens the Turn in the same transaction.
"""

from jingwei.core.answers import Answer, AnswerKind
from jingwei.core.errors import Refused
from jingwei.core.report import TurnReport, WaitKind

ANSWERS_TO: dict[WaitKind, tuple[AnswerKind, ...]] = {
    "question": ("reply",),
    "checkpoint": ("continue",),
    "approval": ("approve", "deny"),
    "review": ("executed", "not_executed", "continue"),
}

ENDS_ANY_WAIT: tuple[AnswerKind, ...] = ("cancel", "expire")

NEEDS_SIGHT_OF_THE_CALL: tuple[AnswerKind, ...] = ("approve", "executed", "not_executed")
"""Sent before the Turn has ended, these speak of a call that their sender cannot have seen."""


def stale(answer: Answer) -> Refused:
    return Refused(
        "stale", f"Turn {answer.to} is not waiting for an answer. Use `show` to see where the Session stands."
    )


def admit(latest: TurnReport | None, answer: Answer) -> None:
    """Raise `Refused` unless a sender may give this answer to the latest Turn."""
    answer.check()
    if latest is None or answer.to != latest.turn_id:
        raise stale(answer)
    pending = latest.pending
    if pending is None:
        if not (latest.resumable and answer.kind == "continue"):
            raise stale(answer)
    elif answer.kind not in ANSWERS_TO[pending.kind]:
        raise Refused("wrong_kind", f"`{answer.kind}` does not answer this {pending.kind}. {pending.advice}")
