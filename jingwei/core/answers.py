"""What opens a Turn: a new message, or an answer to the Turn before it."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from jingwei.core import names
from jingwei.core.actions import TEXT_LIMIT
from jingwei.core.budget import RESOURCES, Budget
from jingwei.core.data import KIB, Frozen, Json, JsonObject
from jingwei.core.errors import Refused
from jingwei.core.messages import MOST_ATTACHMENTS, ImageReference

AnswerKind = Literal["reply", "continue", "approve", "deny", "executed", "not_executed", "cancel", "expire"]

MOST_LABELS = 16


def check_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    if labels is None:
        return {}
    if not isinstance(labels, Mapping) or len(labels) > MOST_LABELS:
        raise Refused("invalid", f"`labels` must be a dict of at most {MOST_LABELS} names and values.")
    for name, value in labels.items():
        names.check_name("A label's name", name)
        names.check_name(f"The value of label {name!r}", value)
    return dict(labels)


class Start(Frozen):
    """The message that opens a Task."""

    message: str = Field(repr=False)
    images: tuple[ImageReference, ...] = ()
    request_id: str | None = None
    values: JsonObject = Field(default={}, repr=False)
    labels: dict[str, str] = {}
    budget: dict[str, float | int] = {}
    hard: bool = False
    pin: bool = False

    def check(self) -> None:
        names.check_text("The message", self.message, TEXT_LIMIT)
        if len(self.images) > MOST_ATTACHMENTS:
            raise Refused("invalid", f"A message takes at most {MOST_ATTACHMENTS} attachments. Send fewer.")
        if self.values:
            names.check_json("`values`", self.values, TEXT_LIMIT)
        check_labels(self.labels)
        if self.request_id is not None:
            names.check_name("A request ID", self.request_id)
        if not self.budget.keys() <= set(RESOURCES):
            raise Refused("invalid", f"A budget can limit only {', '.join(RESOURCES)}.")
        if self.budget:
            Budget(**self.budget)  # type: ignore[arg-type]


class Answer(Frozen):
    to: Annotated[str, Field(pattern=names.TURN_ID)]
    """The Turn that waits."""
    kind: AnswerKind = "reply"
    text: str | None = Field(default=None, repr=False)
    """The reply, the reason for a denial, or a remark to keep with any other answer."""
    result: Json = Field(default=None, repr=False)
    arguments: JsonObject | None = Field(default=None, repr=False)
    """With an approval, the whole arguments to run in place of the model's."""
    go_on: bool = False
    """With a denial: the model hears the reason, and the Task goes on."""
    by: str | None = None
    request_id: str | None = None

    def check(self) -> None:
        if self.kind == "reply" or self.text:
            names.check_text("The reply", self.text or "", TEXT_LIMIT)
        names.check_json("The result", self.result, TEXT_LIMIT)
        names.check_json("The arguments", self.arguments, TEXT_LIMIT)
        if self.arguments is not None and self.kind != "approve":
            raise Refused("invalid", "Only an approval takes `arguments`.")
        if self.go_on and self.kind != "deny":
            raise Refused("invalid", "Only a denial takes `go_on`.")
        if self.by is not None:
            names.check_text("`by`", self.by, KIB)
        if self.request_id is not None:
            names.check_name("A request ID", self.request_id)
