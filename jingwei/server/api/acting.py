"""Endpoints that change a Session. None of them depends on its caller staying connected."""

from typing import Literal

from jingwei.core.budget import RESOURCES, Budget
from jingwei.core.data import Frozen, Json, JsonObject
from jingwei.core.errors import ConfigError, Refused
from jingwei.core.images import Image
from jingwei.journal.reading.sessions import SessionSummary
from jingwei.server.api.views import Report
from jingwei.server.caller import Caller
from jingwei.server.endpoints import endpoint
from jingwei.server.problems import Problem


class Accepted(Frozen):
    session_id: str
    turn_id: str


class NewMessage(Frozen):
    text: str
    images: list[Image] = []
    """Each in Base64."""
    agent: str | None = None
    """It may be left out if the server has only one."""
    request_id: str | None = None
    """A retry with the same ID starts nothing new."""


@endpoint("POST", "/api/sessions/{session:path}/messages")
async def send_message(caller: Caller, name: str, body: NewMessage) -> Accepted:
    """Start a Task. A Session is made by its first message.

    It returns once the message is recorded. Follow the Turn at `events`.
    """
    if body.agent is None and len(caller.agents) > 1:
        raise Problem("invalid", f"Give `agent`, which is one of: {', '.join(caller.agents)}.")
    turn = await caller.start(body.agent or caller.agents[0], name, body.text, body.images, body.request_id)
    return Accepted(session_id=name, turn_id=turn.turn_id)


class NewAnswer(Frozen):
    to: str
    """The `turn_id` of the wait that was shown, so that an old page cannot approve a newer call."""
    kind: Literal["reply", "approve", "deny", "continue", "executed", "not_executed"]
    text: str | None = None
    """The reply, or the reason for a denial."""
    arguments: JsonObject | None = None
    """With `approve`, the whole arguments to run in place of the model's."""
    go_on: bool = False
    """With `deny`, the model hears the reason and the Task goes on."""
    result: Json = None
    """With `executed`, what the call returned."""
    request_id: str | None = None


@endpoint("POST", "/api/sessions/{session:path}/answers")
async def answer(caller: Caller, session: SessionSummary, body: NewAnswer) -> Accepted:
    """Answer what a Session waits for. Only a reply can come from someone who may not approve.

    It returns once the answer is accepted. Of two answers to one wait, the second is refused as `stale`.
    """
    is_review = body.kind in ("executed", "not_executed")
    if is_review and session.unknown_outcome and (session.status, session.detail) != ("waiting", "review"):
        await _resolve_leftover(caller, session, body)
        return Accepted(session_id=session.session_id, turn_id=session.turn_id)
    turn = await caller.answer(session, **vars(body))
    return Accepted(session_id=session.session_id, turn_id=turn.turn_id)


async def _resolve_leftover(caller: Caller, session: SessionSummary, body: NewAnswer) -> None:
    """An unknown outcome that has outlasted its Task has no Turn to take the answer."""
    caller.require_approver()
    if body.to != session.turn_id:
        raise Refused("stale", "The Session has moved on since. Read it again.")
    outcome = {"executed": body.result} if body.kind == "executed" else {"not_executed": True}
    await caller.client.resolve(
        session.session_id, **outcome, to=body.to, by=caller.person.name, request_id=body.request_id
    )


@endpoint("POST", "/api/sessions/{session:path}/cancel")
async def cancel(caller: Caller, session: SessionSummary) -> Report:
    """End the Session's Task. It returns once a running tool has finished."""
    return Report.of(await caller.cancel(session))


class NewGrant(Frozen):
    more: dict[str, int | float]
    """The amounts to add, by the names of the budget's fields."""
    why: str
    request_id: str | None = None


@endpoint("POST", "/api/sessions/{session:path}/grants", access="approver")
async def grant(caller: Caller, session: SessionSummary, body: NewGrant) -> Report:
    """Raise the Task's budget.

    A Task that had run out goes on, and this returns when that Turn ends.
    """
    if not body.more.keys() <= set(RESOURCES):
        raise Problem("invalid", f"`more` can add only to {', '.join(RESOURCES)}.")
    try:
        more = Budget(**body.more)  # type: ignore[arg-type]
    except ConfigError as error:
        raise Problem("invalid", str(error)) from None
    return Report.of(
        await caller.client.grant(
            session.session_id, more, by=caller.person.name, why=body.why, request_id=body.request_id
        )
    )


ENDPOINTS = [send_message, answer, cancel, grant]
