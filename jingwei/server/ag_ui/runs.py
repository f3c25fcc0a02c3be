"""The AG-UI endpoint. Of what a client sends, it takes only the new message or the answer in `resume`."""

from base64 import b64decode
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import partial
from urllib.parse import quote

from ag_ui import core as ag

from jingwei.client.events import Event
from jingwei.core.errors import JingweiError, Refused
from jingwei.core.images import Image
from jingwei.server.ag_ui.interrupts import answer_in
from jingwei.server.ag_ui.messages import is_from_journal
from jingwei.server.ag_ui.telling import Telling
from jingwei.server.caller import Caller
from jingwei.server.endpoints import endpoint
from jingwei.server.problems import Problem, describe
from jingwei.server.streams import Stream, message

_Turn = AsyncGenerator[Event, None]


@endpoint("POST", "/agents/{agent}/ag-ui", media_type="text/event-stream")
async def run_agent(caller: Caller, agent: str, body: ag.RunAgentInput) -> Stream:
    """Run an agent, and stream AG-UI 1.0 events.

    A run with neither a new message nor `resume` gives the conversation, and follows its latest Turn.
    """
    turn: _Turn | JingweiError
    try:
        turn = await _open_turn(caller, caller.agent(agent), body)
    except Problem:  # It is about access, which has an HTTP status. The protocol wants the rest as events.
        raise
    except JingweiError as error:
        turn = error
    return Stream(_run(caller, body, turn), resumable=False)


async def _open_turn(caller: Caller, agent: str, run: ag.RunAgentInput) -> _Turn:
    if run.resume:
        session = await caller.session(run.thread_id)
        if len(run.resume) > 1:
            raise Refused("invalid", "A thread has one interrupt at a time. Send one entry in `resume`.")
        (entry,) = run.resume
        if entry.status == "resolved":
            kind, fields = answer_in(entry.payload)
            turn = await caller.answer(session, kind, to=entry.interrupt_id, request_id=run.run_id, **fields)
            return turn.watch()
        if (session.status, session.turn_id) == ("waiting", entry.interrupt_id):
            await caller.cancel(session)

    new = _new_message(run)
    if new is not None:
        text, images = _content_of(new)
        return (await caller.start(agent, run.thread_id, text, images, run.run_id)).watch()
    if await caller.session_if_made(run.thread_id) is None:
        raise Refused("invalid", "The thread is new, so the run needs a message from the user.")
    return caller.client.watch(run.thread_id)


def _new_message(run: ag.RunAgentInput) -> ag.UserMessage | None:
    """The user's last message, unless it has been sent before. Sent again, it would be a second Task."""
    for sent in reversed(run.messages):
        if is_from_journal(sent):
            return None
        if isinstance(sent, ag.UserMessage):
            return sent
    return None


def _content_of(sent: ag.UserMessage) -> tuple[str, list[Image]]:
    if isinstance(sent.content, str):
        return sent.content, []
    texts, images = [], []
    for part in sent.content:
        match part:
            case ag.TextPart():
                texts.append(part.text)
            case ag.ImagePart(source=ag.DataSource(value=encoded)):
                try:
                    images.append(Image(b64decode(encoded)))
                except ValueError:
                    raise Refused("invalid", "An image's data is not Base64.") from None
            case _:
                raise Refused("invalid", "A message holds text, and images as data. No URL is fetched.")
    return "\n\n".join(texts), images


async def _run(caller: Caller, run: ag.RunAgentInput, turn: _Turn | JingweiError) -> AsyncIterator[bytes]:
    yield _encoded(
        ag.RunStartedEvent(thread_id=run.thread_id, run_id=run.run_id, protocol_version=ag.PROTOCOL_VERSION)
    )
    try:
        if isinstance(turn, JingweiError):
            raise turn
        conversation = partial(caller.client.conversation, run.thread_id)
        telling = Telling(run, conversation, partial(_image_url, caller, run.thread_id))
        async with aclosing(turn):
            async for event in turn:
                if told := await telling.tell(caller.show_event(event)):
                    yield _encoded(*told)
    except JingweiError as error:
        problem = describe(error)
        yield _encoded(ag.RunErrorEvent(message=problem.message, code=problem.reason))


def _encoded(*events: ag.BaseEvent) -> bytes:
    return b"".join(message(event.model_dump_json(by_alias=True)) for event in events)


def _image_url(caller: Caller, session: str, digest: str) -> str:
    path = (
        f"{caller.request.scope.get('root_path', '')}/api/sessions/{quote(session, safe='')}/images/{digest}"
    )
    return str(caller.request.url.replace(path=path, query=""))


ENDPOINTS = [run_agent]
