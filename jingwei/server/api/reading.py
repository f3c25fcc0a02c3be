"""Endpoints that look at Sessions."""

import asyncio
import json
from typing import Annotated, Any, get_args
from urllib.parse import quote

from pydantic import Field
from starlette.responses import Response

from jingwei.core import records
from jingwei.core.data import Frozen, dumps
from jingwei.core.generation import Message
from jingwei.core.records import is_a
from jingwei.core.report import TurnReport, WaitKind
from jingwei.journal.reading.inbox import InboxItem, InboxKind
from jingwei.journal.reading.sessions import SessionSummary
from jingwei.journal.reading.transcript import Entry
from jingwei.server.api.views import RenderedEntry, Report, Step, TitledSession, Wait, title_of
from jingwei.server.caller import Caller
from jingwei.server.endpoints import endpoint
from jingwei.server.problems import Problem

_Limit = Annotated[int, Field(ge=1, le=1000)]


class Me(Frozen):
    name: str
    labels: dict[str, str]
    may_approve: bool
    agents: list[str]


@endpoint("GET", "/api/me")
async def me(caller: Caller) -> Me:
    """Who is asking, and which agents there are."""
    person = caller.person
    return Me(
        name=person.name,
        labels=dict(person.labels),
        may_approve=person.may_approve,
        agents=list(caller.agents),
    )


class SessionFilter(Frozen):
    agent: str | None = None
    limit: _Limit = 100


class SessionList(Frozen):
    sessions: list[TitledSession]
    more: bool


@endpoint("GET", "/api/sessions")
async def list_sessions(caller: Caller, query: SessionFilter) -> SessionList:
    """Your Sessions, the latest first."""
    found = await caller.sessions(agent=query.agent, limit=query.limit + 1)
    return SessionList(
        sessions=[await _titled(caller, summary) for summary in found[: query.limit]],
        more=len(found) > query.limit,
    )


async def _titled(caller: Caller, summary: SessionSummary) -> TitledSession:
    first = await anext(caller.client.records(summary.session_id, kinds=[records.Spoke.kind]), None)
    text = first.data.said.text if is_a(first, records.Spoke) else summary.session_id
    return TitledSession(**vars(summary), title=title_of(text))


class InboxFilter(Frozen):
    agent: str | None = None
    kind: InboxKind | None = None
    tool: str | None = None
    limit: _Limit = 100


class Inbox(Frozen):
    waits: list[Wait]
    more: bool


@endpoint("GET", "/api/inbox")
async def inbox(caller: Caller, query: InboxFilter) -> Inbox:
    """Everything in your Sessions that waits for a person, the oldest first."""
    # Nobody has to answer a Task that ran out. Those are counted apart, or they would crowd out the rest.
    groups = [query.kind] if query.kind else [get_args(WaitKind), "budget"]
    waits: list[Wait] = []
    more = False
    for kinds in groups:
        taken = 0
        async for item in caller.inbox(agent=query.agent, kind=kinds, tool=query.tool):
            if taken == query.limit:
                more = True
                break
            report = await caller.client.report(item.session_id) if item.kind == "budget" else None
            waits.append(Wait.of(item, report and caller.show_report(report)))
            taken += 1
    return Inbox(waits=sorted(waits, key=lambda wait: wait.since), more=more)


class Conversation(Frozen):
    session: TitledSession
    report: Report
    """Of the latest Turn."""
    entries: list[RenderedEntry]
    waits: list[Wait]


@endpoint("GET", "/api/sessions/{session:path}/conversation")
async def conversation(caller: Caller, session: SessionSummary) -> Conversation:
    """All that was said and done in a Session, and what it waits for."""
    # The report comes first, so that a Turn which it calls ended has all of its entries.
    report = caller.show_report(await caller.client.report(session.session_id))
    entries = [caller.show_entry(entry) for entry in await caller.client.conversation(session.session_id)]
    return Conversation(
        session=await _titled(caller, session),
        report=Report.of(report),
        # Rendering a long conversation takes a while, and streams share this event loop.
        entries=await asyncio.to_thread(list, map(RenderedEntry.of, entries)),
        waits=await _waits_of(caller, session, report, entries),
    )


async def _waits_of(
    caller: Caller, session: SessionSummary, report: TurnReport, entries: list[Entry]
) -> list[Wait]:
    request = next((entry.text for entry in entries if entry.task_id == report.task_id), None)
    context: dict[str, Any] = {"since": session.updated, "labels": session.labels, "request": request or ""}
    waits = []
    if report.pending:
        waits.append(Wait.of(InboxItem(**vars(report.pending) | context), None))
    elif report.stop_reason == "budget_exhausted":
        place = {name: getattr(report, name) for name in ("session_id", "task_id", "turn_id", "agent")}
        waits.append(Wait.of(InboxItem(**place | context, kind="budget", message=report.message), report))
    if session.unknown_outcome and not (report.pending and report.pending.kind == "review"):
        async for item in caller.inbox(kind="review"):  # It has outlasted its Task.
            if item.session_id == session.session_id:
                waits.append(Wait.of(item, None))
    return waits


class TaskChoice(Frozen):
    task: str | None = None
    """The default is the latest Task."""


class TaskTitle(Frozen):
    task_id: str
    title: str


class Run(Frozen):
    session: TitledSession
    tasks: list[TaskTitle]
    report: Report
    """Of the Task's latest Turn, with its spending and why it stopped."""
    steps: list[Step]
    temporal_url: str | None


@endpoint("GET", "/api/sessions/{session:path}/run", access="approver")
async def run(caller: Caller, session: SessionSummary, query: TaskChoice) -> Run:
    """One Task, step by step."""
    client, name = caller.client, session.session_id
    report = await client.report(name)
    if query.task not in (None, report.task_id):
        reports = [
            record.data.report
            async for record in client.records(name, kinds=[records.TurnClosed.kind])
            if is_a(record, records.TurnClosed) and record.data.report.task_id == query.task
        ]
        if not reports:
            raise Problem("not_found", "The Session has no such Task.")
        report = reports[-1]
    requests = [entry for entry in await client.conversation(name) if entry.kind == "request"]
    return Run(
        session=await _titled(caller, session),
        tasks=[TaskTitle(task_id=entry.task_id, title=title_of(entry.text or "")) for entry in requests],
        report=Report.of(report),
        steps=[Step.of(step) for step in await client.steps(name, report.task_id)],
        temporal_url=await _temporal_url(caller, report),
    )


async def _temporal_url(caller: Caller, report: TurnReport) -> str | None:
    run_id = await caller.client.run_id(report.session_id, report.turn_id)
    if not (caller.temporal_ui and caller.temporal and run_id):
        return None
    parts = ("namespaces", caller.temporal.namespace, "workflows", report.session_id, run_id, "history")
    return "/".join([caller.temporal_ui, *(quote(part, safe="") for part in parts)])


class StepChoice(Frozen):
    step: str
    """A step's `key`."""


class PromptMessage(Frozen):
    role: str
    text: str


class Prompt(Frozen):
    messages: list[PromptMessage]
    constraint: str
    """The tools or the schema that the reply had to fit, as JSON."""


@endpoint("GET", "/api/sessions/{session:path}/prompt", access="approver")
async def prompt(caller: Caller, session: SessionSummary, query: StepChoice) -> Prompt:
    """What the model was sent at one step."""
    async for record in caller.client.records(session.session_id, kinds=[records.ModelRequest.kind]):
        if record.key == query.step:
            sent = await caller.client.model_input(session.session_id, record)
            return Prompt(
                messages=[PromptMessage(role=each.role, text=_as_text(each)) for each in sent.messages],
                constraint=json.dumps(sent.constraint.model_dump(mode="json"), ensure_ascii=False, indent=2),
            )
    raise Problem("not_found", "The Session has no such step.")


def _as_text(message: Message) -> str:
    lines = [message.content] if message.content else []
    lines += [f"[image, {image.width} by {image.height}]" for image in message.images]
    lines += [f"{call.name}({dumps(call.arguments)})" for call in message.tool_calls]
    return "\n".join(lines)


@endpoint("GET", "/api/sessions/{session:path}/images/{digest}", media_type="image/*")
async def image(caller: Caller, session: SessionSummary, digest: str) -> Response:
    """An image that was attached to a message, or that a tool returned."""
    found = await caller.client.image(session.session_id, digest)
    return Response(found.data, media_type=found.media_type)


ENDPOINTS = [me, list_sessions, inbox, conversation, run, prompt, image]
