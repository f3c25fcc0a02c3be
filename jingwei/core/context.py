"""Fitting a conversation into a model's window.

Past Tasks are dropped whole, oldest first. Only when none is left are the current Task's older results
shrunk to references, then its latest results cut to previews, and last of all any summary left out. Its
request, its replies and the fact of each call always stay.

Every request keeps to an order that strict chat templates accept: user and assistant in turn, and never a
user's message straight after a tool's.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from jingwei.core.conversation import Conversation, TaskPart
from jingwei.core.generation import Message, Request, TokenCount
from jingwei.core.messages import Entry, Speech, Step
from jingwei.core.protocol import accounts
from jingwei.core.protocol.messages import Detail, Renderer
from jingwei.core.records import BuildReport, Record, Trim
from jingwei.core.report import Halt, stopped

LAYOUT = 2

_FULL_ENOUGH = 2 / 3
"""Dropping changes the start of the prompt, so that a server must read all of it again. To make that rare,
more is dropped than has to be, for as long as this share of the room stays in use."""


@dataclass(frozen=True)
class Cuts:
    dropped: int = 0
    """Past Tasks left out."""
    shrunk: int = 0
    """Steps of the current Task whose results are references."""
    previewed: bool = False
    without_summary: bool = False


@dataclass
class Context:
    """What one agent can be shown. Each entry's messages are made once, so their cost is paid once."""

    renderer: Renderer
    scope: str = ""
    pins: Sequence[int] = ()
    """The records of pinned messages."""
    older_pins: list[Speech] = field(default_factory=list)
    """Pinned messages whose Tasks have been dropped."""
    summary: Record[Trim] | None = None
    last_seq: int = 0

    def __post_init__(self) -> None:
        self.conversation = Conversation(self.scope, self._forget)
        self._rendered: dict[tuple[int, Detail], tuple[Message, ...]] = {}

    @property
    def tasks(self) -> list[TaskPart]:
        return self.conversation.tasks

    def trim(self, record: Record[Trim]) -> None:
        dropped = self.conversation.drop_before(record.data.start)
        self.older_pins += self._pins_of(dropped)
        self.summary = record if record.data.summary else self.summary
        self._rendered = {key: made for key, made in self._rendered.items() if key[0] >= record.data.start}

    def latest_speech(self, *roles: str) -> Speech | None:
        entries = reversed(self.tasks[-1].entries) if self.tasks else ()
        return next((e for e in entries if isinstance(e, Speech) and e.said.role in roles), None)

    @property
    def ends_with_request(self) -> bool:
        return bool(self.tasks) and len(self.tasks[-1].entries) == 1

    @property
    def just_returned(self) -> list[str]:
        """The tools whose results the conversation ends with."""
        last = self.tasks[-1].entries[-1] if self.tasks else None
        return [call.name for call in last.calls if call.end == "returned"] if isinstance(last, Step) else []

    def current_steps(self) -> list[Step]:
        return [entry for entry in self.tasks[-1].entries if isinstance(entry, Step)] if self.tasks else []

    def pinned(self, cuts: Cuts) -> list[Speech]:
        older = [speech for speech in self.older_pins if speech.seq in self.pins]
        return older + self._pins_of(self.tasks[: cuts.dropped])

    def messages(self, cuts: Cuts) -> tuple[Message, ...]:
        return tuple(chain.from_iterable(self._parts(cuts)))

    def _parts(self, cuts: Cuts) -> Iterator[Sequence[Message]]:
        if not self.tasks:
            return
        for speech in self.pinned(cuts):
            yield *self._render(speech), self.renderer.statement(accounts.LEFT_OUT)
        if self.summary and self.summary.data.summary and not cuts.without_summary:
            told = Message(role="user", content=accounts.summary(self.summary.data.summary))
            yield told, self.renderer.statement(accounts.NOTED)
        for task in self.tasks[cuts.dropped : -1]:
            yield from map(self._render, task.entries)
            yield self._closing(task)

        details: dict[int, Detail] = {}
        if cuts.shrunk or cuts.previewed:
            steps = self.current_steps()
            details = {step.seq: "reference" for step in steps[: cuts.shrunk]}
            if cuts.previewed:
                details[steps[-1].seq] = "preview"
        for entry in self.tasks[-1].entries:
            yield self._render(entry, details.get(entry.seq, "whole"))

    def _closing(self, task: TaskPart) -> Sequence[Message]:
        """Without this, a request that was never answered would look as fresh as the next one."""
        last = task.entries[-1]
        role = last.said.role if isinstance(last, Speech) else None
        if role == "answer":
            return ()
        report = task.report
        cancelled = report is not None and report.status == "cancelled"
        account = accounts.unfinished(cancelled=cancelled, stop_reason=report.stop_reason if report else None)
        statement = self.renderer.statement(account)
        if role == "question":
            return Message(role="user", content=accounts.NO_REPLY), statement
        return (statement,)

    def _pins_of(self, tasks: Sequence[TaskPart]) -> list[Speech]:
        requests = (task.entries[0] for task in tasks if task.start in self.pins)
        return [request for request in requests if isinstance(request, Speech)]

    def _render(self, entry: Entry, detail: Detail = "whole") -> tuple[Message, ...]:
        key = entry.seq, detail
        if key not in self._rendered:
            self._rendered[key] = self.renderer.entry(entry, detail)
        return self._rendered[key]

    def _forget(self, step: Step) -> None:
        for detail in ("whole", "preview", "reference"):
            self._rendered.pop((step.seq, detail), None)


@dataclass(frozen=True)
class Fitted:
    """The request that was counted is the request that is sent."""

    request: Request
    count: TokenCount
    cuts: Cuts


@dataclass(frozen=True)
class Window:
    size: int
    reserve: int
    margin: int

    @property
    def room(self) -> int:
        return self.size - self.reserve - self.margin


async def fit(
    context: Context,
    assemble: Callable[[tuple[Message, ...]], Request],
    count: Callable[[Request], Awaitable[TokenCount]],
    window: Window,
) -> Fitted:
    async def build(cuts: Cuts) -> Fitted:
        request = assemble(context.messages(cuts))
        return Fitted(request, await count(request), cuts)

    whole = await build(Cuts())
    if whole.count.tokens <= window.room:
        return whole

    past, steps = max(len(context.tasks) - 1, 0), len(context.current_steps())
    ladder = [Cuts(dropped) for dropped in range(past + 1)]
    ladder += [Cuts(past, shrunk) for shrunk in range(1, steps)]
    if steps:
        ladder.append(Cuts(past, steps - 1, previewed=True))
    if context.summary:
        ladder.append(replace(ladder[-1], without_summary=True))

    async def first_within(tokens: float, low: int, high: int) -> int:
        """The first rung from `low` on whose prompt is no longer than `tokens`, or else `high`."""
        while low < high:
            middle = (low + high) // 2
            if (await build(ladder[middle])).count.tokens <= tokens:
                high = middle
            else:
                low = middle + 1
        return low

    rung = await first_within(window.room, 0, len(ladder) - 1)
    if rung < past:
        rung = max(rung, await first_within(window.room * _FULL_ENOUGH, rung, past + 1) - 1)
    fitted = await build(ladder[rung])
    if (over := fitted.count.tokens - window.room) > 0:
        message = (
            f"The prompt is {over} tokens over the window of {window.size} (with {window.reserve} kept for "
            "output), and nothing more can be dropped. Raise context_window, or send less."
        )
        raise Halt(stopped("context_overflow", message))
    return fitted


def build_report(context: Context, fitted: Fitted, window: Window) -> BuildReport:
    cuts, kept = fitted.cuts, context.tasks[fitted.cuts.dropped :]
    shrunk = context.current_steps()[: cuts.shrunk] if cuts.shrunk else []
    return BuildReport(
        layout=LAYOUT,
        window=window.size,
        reserve=window.reserve,
        margin=window.margin,
        count=fitted.count,
        kept=len(kept),
        dropped=cuts.dropped,
        pinned=tuple(speech.seq for speech in context.pinned(cuts)),
        summary=context.summary.key if context.summary and not cuts.without_summary else None,
        first_seq=kept[0].start if kept else 0,
        last_seq=context.last_seq if kept else 0,
        shrunk=(shrunk[0].seq, shrunk[-1].seq) if shrunk else None,
        previewed=cuts.previewed,
        images=context.renderer.images is not None,
    )


def transcript(context: Context, before: int) -> str:
    """What is about to be dropped, as text for a model to summarise. It begins with the last summary."""
    lines = [f"summary so far: {context.summary.data.summary}"] if context.summary else []
    for entry in (entry for task in context.tasks if task.start < before for entry in task.entries):
        if isinstance(entry, Step):
            calls, results = Renderer("json").entry(entry, "preview")
            lines += (f"assistant: {calls.content}", f"tools: {results.content}")
        else:
            speaker = "user" if entry.said.role in ("request", "reply") else "assistant"
            lines.append(f"{speaker}: {entry.said.text}")
    return "\n".join(lines)
