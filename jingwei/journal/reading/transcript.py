"""A Session's conversation, and the steps of one of its Tasks."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from jingwei.core import keys, names
from jingwei.core import records as kinds
from jingwei.core.actions import Decision
from jingwei.core.budget import Usage
from jingwei.core.conversation import SHOWN_KINDS, Conversation, TaskPart
from jingwei.core.data import Frozen, JsonObject
from jingwei.core.messages import Call, CallEnd, ImageReference, Speech, Step
from jingwei.core.records import Record, is_a
from jingwei.core.report import StopReason
from jingwei.journal import upkeep
from jingwei.journal.journal import Journal
from jingwei.journal.log import SessionLog
from jingwei.journal.standing import unknown_session

_KINDS = tuple(body.kind for body in SHOWN_KINDS)


class CallView(Frozen):
    key: str
    name: str
    arguments: JsonObject = Field(repr=False)
    """As it ran, so after any edit."""
    edited: bool
    state: Literal[CallEnd, "proposed", "running"]
    """The last two only while its Task is open."""
    result: str | None = Field(repr=False)
    """What the model is shown: the result or its start, or else what became of the call."""
    images: tuple[ImageReference, ...] = ()


class Entry(Frozen):
    """One message, one step with its calls, or the end of a Task that gave no answer."""

    kind: Literal["request", "reply", "answer", "question", "step", "ending"]
    cursor: int
    at: float
    task_id: str
    turn_id: str
    text: str | None = Field(default=None, repr=False)
    reasoning: str | None = Field(default=None, repr=False)
    images: tuple[ImageReference, ...] = ()
    calls: tuple[CallView, ...] = ()
    status: str | None = None
    stop_reason: StopReason | None = None


class StepView(Frozen):
    """One request to a model, and what came of it."""

    model_config = Frozen.model_config | {"arbitrary_types_allowed": True}

    key: str
    turn_id: str
    agent: str
    model: str
    at: float
    seconds: float | None
    """None until it has a response."""
    usage: Usage
    decision: Decision | None = None
    text: str | None = Field(default=None, repr=False)
    reasoning: str | None = Field(default=None, repr=False)
    error: str | None = None
    calls: tuple[CallView, ...] = ()
    request: Record = Field(exclude=True)
    """For `model_input`."""


async def conversation(journal: Journal, session: str) -> list[Entry]:
    folded, asides = Conversation(), []
    async for record in upkeep.records(journal, session, 0, _KINDS):
        folded.add(record)
        # A sub-agent's conversation is its own, except where it speaks with the person.
        if record.scope and is_a(record, kinds.Spoke) and record.data.said.role in ("question", "reply"):
            asides.append(
                _speech(Speech(seq=record.seq, at=record.at, turn=record.turn, said=record.data.said))
            )
    head = await journal.transact(session, lambda log: log.head, "read")
    entries = [
        entry
        for task in folded.tasks
        for entry in _entries(task, _state_of(task.task_id, head.turn, head.state))
    ]
    return sorted(entries + asides, key=lambda entry: entry.cursor)


async def steps(journal: Journal, session: str, task_id: str | None = None) -> list[StepView]:
    """Those of the latest Task, unless another is named."""

    def locate(log: SessionLog) -> tuple[str, int, str]:
        if not log.head.turn:
            raise unknown_session(session)
        task = names.check_name("A Task's ID", task_id or names.task_of(log.head.turn))
        first = log.get(keys.opened(names.first_turn(task)))
        return task, first.seq if first else log.head.last, _state_of(task, log.head.turn, log.head.state)

    task, start, state = await journal.transact(session, locate, "read")
    scopes: dict[str, Conversation] = {}
    requests: list[Record[kinds.ModelRequest]] = []
    responses: dict[str, Record[kinds.ModelResponse]] = {}
    async for record in upkeep.records(journal, session, start, (*_KINDS, kinds.ModelRequest.kind)):
        if is_a(record, kinds.ModelRequest):
            if names.task_of(record.turn) != task:
                break
            requests.append(record)
            continue
        if is_a(record, kinds.ModelResponse):
            responses[record.key] = record
        scopes.setdefault(record.scope, Conversation(record.scope))
        for folded in scopes.values():
            folded.add(record)
    made = {
        entry.seq: entry
        for folded in scopes.values()
        for part in folded.tasks
        for entry in part.entries
        if isinstance(entry, Step)
    }
    return [_step(request, responses.get(keys.response_to(request.key)), made, state) for request in requests]


def _state_of(task: str, latest_turn: str, latest_state: str) -> str:
    return latest_state if task == names.task_of(latest_turn) else "ended"


def _entries(task: TaskPart, state: str) -> Iterator[Entry]:
    for entry in task.entries:
        if isinstance(entry, Speech):
            yield _speech(entry)
            continue
        response = entry.response
        yield Entry(
            kind="step",
            cursor=entry.seq,
            at=entry.at,
            task_id=task.task_id,
            turn_id=entry.turn,
            text=response.text if response and response.tool_calls else None,
            reasoning=response.reasoning if response else None,
            calls=tuple(_call(call, state if entry is task.entries[-1] else "ended") for call in entry.calls),
        )
    closed, report = task.last_closed, task.report
    if closed and report and report.status in ("stopped", "cancelled") and state != "running":
        yield Entry(
            kind="ending",
            cursor=closed.seq,
            at=closed.at,
            task_id=task.task_id,
            turn_id=closed.turn,
            text=report.message,
            status=report.status,
            stop_reason=report.stop_reason,
        )


def _speech(speech: Speech) -> Entry:
    return Entry(
        kind=speech.said.role,
        cursor=speech.seq,
        at=speech.at,
        task_id=names.task_of(speech.turn),
        turn_id=speech.turn,
        text=speech.said.text,
        reasoning=speech.response.reasoning if speech.response else None,
        images=speech.images,
    )


def _call(call: Call, task_state: str) -> CallView:
    view = CallView(
        key=call.key,
        name=call.name,
        arguments=call.arguments,
        edited=call.edited,
        state=call.end,
        result=call.exchange.view if call.exchange else call.account,
        images=call.exchange.images if call.exchange else (),
    )
    if task_state in ("running", "waiting") and call.is_untouched:
        return view.model_copy(update={"state": "proposed", "result": None})
    if task_state == "running" and call.end == "unknown":
        return view.model_copy(update={"state": "running", "result": None})
    return view


def _step(
    request: Record[kinds.ModelRequest],
    response: Record[kinds.ModelResponse] | None,
    made: dict[int, Step],
    task_state: str,
) -> StepView:
    view = StepView(
        key=request.key,
        turn_id=request.turn,
        agent=request.data.agent,
        model=request.model or str(request.data.options.get("model", "")),
        at=request.at,
        seconds=round(response.at - request.at, 3) if response else None,
        usage=request.charge + response.charge if response else request.charge,
        request=request,
    )
    if response is None:
        return view
    outcome, sent, step = response.data.outcome, response.data.response, made.get(response.seq)
    details = {
        "decision": outcome.decision,
        "text": sent.text if sent else None,
        "reasoning": sent.reasoning if sent else None,
        "error": outcome.halt.message if outcome.halt else None,
        "calls": tuple(_call(call, task_state) for call in step.calls) if step else (),
    }
    return view.model_copy(update=details)
