"""What opens a Turn: a new message, or an answer to a wait. One function admits every answer."""

from typing import Annotated, Literal

from pydantic import Field

from jingwei.core import names
from jingwei.core.actions import TEXT_LIMIT
from jingwei.core.budget import RESOURCES, Budget
from jingwei.core.data import KIB, Frozen, Json, JsonObject
from jingwei.core.errors import Refused
from jingwei.core.report import Pending, WaitKind

AnswerKind = Literal["reply", "continue", "approve", "deny", "executed", "not_executed", "cancel", "expire"]

ACCEPTS: dict[WaitKind, tuple[AnswerKind, ...]] = {
    "question": ("reply",),
    "checkpoint": ("continue",),
    "approval": ("approve", "deny"),
    # `continue` is for a call whose own result has arrived since. The journal checks that it has.
    "review": ("executed", "not_executed", "continue"),
}
ENDS_WAIT: tuple[AnswerKind, ...] = ("cancel", "expire")
"""The runtime's own answers. No sender may give them."""


class Start(Frozen):
    """The message that opens a Task."""

    message: str = Field(repr=False)
    request_id: str | None = None
    values: JsonObject = Field(default={}, repr=False)
    budget: dict[str, float | int] = {}
    hard: bool = False
    pin: bool = False

    def check(self) -> None:
        names.check_text("The message", self.message, TEXT_LIMIT)
        names.check_json("`values`", self.values, TEXT_LIMIT)
        if self.request_id is not None:
            names.check_name("A request ID", self.request_id)
        if not self.budget.keys() <= set(RESOURCES):
            raise Refused("invalid", f"A budget can limit only {', '.join(RESOURCES)}.")
        Budget(**self.budget)  # type: ignore[arg-type]


class Answer(Frozen):
    to: Annotated[str, Field(pattern=names.TURN_ID)]
    """The Turn that waits."""
    kind: AnswerKind = "reply"
    text: str | None = Field(default=None, repr=False)
    """The reply, or a remark to keep with any other answer."""
    result: Json = Field(default=None, repr=False)
    by: str | None = None
    request_id: str | None = None

    def check(self) -> None:
        if self.kind == "reply" or self.text:
            names.check_text("The reply", self.text or "", TEXT_LIMIT)
        names.check_json("The result", self.result, TEXT_LIMIT)
        if self.by is not None:
            names.check_text("`by`", self.by, KIB)
        if self.request_id is not None:
            names.check_name("A request ID", self.request_id)


def stale(answer: Answer) -> Refused:
    return Refused(
        "stale", f"Turn {answer.to} is not waiting for an answer. Use `show` to see where the Session stands."
    )


def admit(pending: Pending | None, answer: Answer) -> None:
    """Raise `Refused` unless this answers `pending`."""
    answer.check()
    if pending is None or answer.to != pending.turn_id:
        raise stale(answer)
    if answer.kind not in ACCEPTS[pending.kind]:
        raise Refused("wrong_kind", f"`{answer.kind}` does not answer this {pending.kind}. {pending.advice}")
