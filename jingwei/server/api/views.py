"""What the JSON API gives: the client's own records, with what a page needs in order to show them."""

from contextlib import suppress
from html import escape
from typing import Self

from pydantic import computed_field
from pydantic_core import from_json

from jingwei.core.budget import Usage
from jingwei.core.data import Frozen, JsonObject, dumps
from jingwei.core.report import TurnReport
from jingwei.journal.reading.inbox import InboxItem
from jingwei.journal.reading.sessions import SessionSummary
from jingwei.journal.reading.transcript import CallView, Entry, StepView
from jingwei.server import markdown


class Field(Frozen):
    """One argument of a call, as text, so that no reader rounds a long number."""

    name: str
    value: str
    is_text: bool
    """If not, `value` is JSON."""


def fields_of(arguments: JsonObject | None) -> list[Field]:
    return [
        Field(
            name=name, value=value if isinstance(value, str) else dumps(value), is_text=isinstance(value, str)
        )
        for name, value in (arguments or {}).items()
    ]


class Call(CallView):
    fields: list[Field]

    @classmethod
    def of(cls, call: CallView) -> Self:
        return cls(**vars(call), fields=fields_of(call.arguments))


class RenderedEntry(Entry):
    calls: tuple[Call, ...] = ()
    html: str | None = None
    """The agent's text, from Markdown. It is safe to put in a page."""

    @classmethod
    def of(cls, entry: Entry) -> Self:
        html = _html_of(entry.text) if entry.text and entry.kind in ("answer", "question", "step") else None
        return cls.model_validate(vars(entry) | {"calls": tuple(map(Call.of, entry.calls)), "html": html})


def _html_of(text: str) -> str:
    """Typed output is JSON, which Markdown would garble."""
    if text.startswith(("{", "[")):
        with suppress(ValueError):
            from_json(text)
            return f"<pre>{escape(text)}</pre>"
    return markdown.render(text)


class Report(TurnReport):
    @computed_field  # type: ignore[prop-decorator]
    @property
    def resumable(self) -> bool:
        return super().resumable

    @classmethod
    def of(cls, report: TurnReport) -> Self:
        return cls(**vars(report))


class Wait(InboxItem):
    fields: list[Field]
    question_html: str | None
    report: Report | None
    """For a Task that is out of budget, what it has spent."""

    @classmethod
    def of(cls, item: InboxItem, report: TurnReport | None) -> Self:
        return cls(
            **vars(item),
            fields=fields_of(item.arguments),
            question_html=item.question and markdown.render(item.question),
            report=Report.of(report) if report else None,
        )


class TitledSession(SessionSummary):
    title: str
    """The start of its first message."""


class Step(Frozen):
    """One request to a model."""

    key: str
    turn_id: str
    agent: str
    model: str
    at: float
    seconds: float | None
    usage: Usage
    decision: str | None
    text: str | None
    reasoning: str | None
    error: str | None
    calls: list[Call]

    @classmethod
    def of(cls, step: StepView) -> Self:
        shared = {name: value for name, value in vars(step).items() if name in cls.model_fields}
        decision = step.decision.action if step.decision else None
        return cls.model_validate(shared | {"decision": decision, "calls": list(map(Call.of, step.calls))})


def title_of(message: str) -> str:
    words = " ".join(message.split())
    return words if len(words) <= 80 else f"{words[:79]}…"
