"""Endpoints that stream."""

import asyncio
import re
from collections.abc import AsyncIterator, Hashable
from contextlib import aclosing
from typing import Annotated

from pydantic import Field

from jingwei.client.events import Event
from jingwei.core.data import Frozen
from jingwei.journal.reading.sessions import SessionSummary
from jingwei.server.caller import Caller
from jingwei.server.endpoints import endpoint
from jingwei.server.markdown import Draft
from jingwei.server.problems import Problem
from jingwei.server.streams import Stream, message


class EventOptions(Frozen):
    after: Annotated[int, Field(ge=0, le=2**53)] | None = None
    """An event's cursor. The header `Last-Event-ID` does the same."""
    html: bool = False


class DraftHtml(Frozen):
    settled: str
    """To append to the draft."""
    tail: str
    """To show after that, in place of the last tail."""


class RenderedEvent(Event):
    html: DraftHtml | None = None
    """With `html=true`, on most deltas: the answer so far, from Markdown."""


@endpoint("GET", "/api/sessions/{session:path}/events", media_type="text/event-stream", event=RenderedEvent)
async def events(caller: Caller, session: SessionSummary, query: EventOptions) -> Stream:
    """Follow the latest Turn from its start, or pick up after a cursor.

    The Turn's last event is `ended`. If the stream closes before that, ask again with the last cursor.
    """
    if resumed := caller.request.headers.get("last-event-id"):
        if not re.fullmatch("[0-9]{1,15}", resumed):
            raise Problem("invalid", "Last-Event-ID must be an event's cursor.")
        query = EventOptions(after=int(resumed), html=query.html)
    return Stream(_events(caller, session.session_id, query))


async def _events(caller: Caller, session: str, options: EventOptions) -> AsyncIterator[bytes]:
    draft = Draft()
    async with aclosing(caller.client.watch(session, after=options.after)) as watched:
        async for event in watched:
            event = caller.show_event(event)
            if event.kind == "step":
                draft = Draft()
            elif options.html and event.kind == "delta" and (parts := draft.add(event.text or "")):
                event = RenderedEvent(**vars(event), html=DraftHtml(settled=parts[0], tail=parts[1]))
            yield message(event.model_dump_json(), cursor=event.cursor)


class Change(Frozen):
    sessions: list[str] | None
    """Those that have changed. Null means that any may have."""


@endpoint("GET", "/api/changes", media_type="text/event-stream", event=Change)
async def changes(caller: Caller) -> Stream:
    """Hear when one of your Sessions starts, waits or ends, so as to read the inbox again."""
    return Stream(_changes(caller))


_RECENT = 64
_GATHERING_SECONDS = 0.2
_shared_readings: dict[Hashable, asyncio.Future[list[SessionSummary]]] = {}


async def _changes(caller: Caller) -> AsyncIterator[bytes]:
    """The client tells of a change in any Session. Only those in the caller's own are passed on."""
    feed = caller.client.changes()
    changed = asyncio.ensure_future(anext(feed))
    try:
        await asyncio.sleep(0)  # It is listening before the first reading, so nothing falls between them.
        before = await caller.sessions(limit=_RECENT)
        yield message(Change(sessions=None).model_dump_json())
        while True:
            await changed
            changed = asyncio.ensure_future(anext(feed))
            now = await _recent_sessions(caller)
            known = {summary.session_id: summary for summary in before}
            names = [summary.session_id for summary in now if known.get(summary.session_id) != summary]
            if now != before:
                yield message(Change(sessions=names if 0 < len(names) < _RECENT else None).model_dump_json())
            before = now
    finally:
        changed.cancel()


async def _recent_sessions(caller: Caller) -> list[SessionSummary]:
    """One reading serves all the streams that see the same Sessions.

    It is shared for less time than each stream first waits, so none gets one from before its change.
    """
    await asyncio.sleep(_GATHERING_SECONDS)
    key = (caller.client, caller.agents, frozenset(caller.person.labels.items()))
    if key not in _shared_readings:
        _shared_readings[key] = asyncio.ensure_future(caller.sessions(limit=_RECENT))
        asyncio.get_running_loop().call_later(_GATHERING_SECONDS / 2, _shared_readings.pop, key)
    return await asyncio.shield(_shared_readings[key])


ENDPOINTS = [events, changes]
