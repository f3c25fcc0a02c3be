"""A wait as an interrupt, and the payload that resumes it as an answer."""

from datetime import UTC, datetime
from typing import Any, Literal

from ag_ui import core as ag
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from jingwei.core.answers import AnswerKind
from jingwei.core.data import Json, JsonObject, explain
from jingwei.core.errors import Refused
from jingwei.core.report import Pending


class _Payload(BaseModel):
    # Strict, so that neither "false" nor a misspelt `editedArgs` approves the call as it was proposed.
    model_config = ConfigDict(strict=True, extra="forbid", hide_input_in_errors=True)


class Approval(_Payload):
    approved: bool
    reason: str | None = None
    edited_args: JsonObject | None = Field(default=None, alias="editedArgs")
    go_on: bool = Field(default=False, alias="goOn")


class Reply(_Payload):
    text: str


class Review(_Payload):
    executed: bool
    result: Json = None


class Continuation(_Payload):
    go_on: Literal[True] = Field(alias="continue")


_REASONS: dict[str, tuple[str, type[_Payload]]] = {
    "approval": ("tool_call", Approval),
    "question": ("input_required", Reply),
    "review": ("jingwei:review", Review),
    "checkpoint": ("jingwei:checkpoint", Continuation),
}


def interrupt_for(pending: Pending) -> ag.Interrupt:
    reason, payload = _REASONS[pending.kind]
    expiry = None if pending.expires_at is None else datetime.fromtimestamp(pending.expires_at, UTC)
    return ag.Interrupt(
        id=pending.turn_id,
        reason=reason,
        message=_prompt(pending),
        tool_call_id=pending.call_key if pending.tool else None,
        response_schema=payload.model_json_schema(),
        expires_at=expiry.isoformat() if expiry else None,
        metadata={"jingwei": pending.model_dump(mode="json")},
    )


def _prompt(pending: Pending) -> str:
    match pending.kind:
        case "question":
            return pending.question or ""
        case "approval" if pending.repeat:
            return f"The same call to {pending.tool} has run before. Run it again?"
        case "approval":
            return f"Approve this call to {pending.tool}?"
        case "review":
            return f"The call to {pending.tool} was cut off. Did it take effect?"
        case _:
            return "A step is done. Continue?"


def answer_in(payload: Json) -> tuple[AnswerKind, dict[str, Any]]:
    """The payload's shape says what it is, because by the time of a retry its wait is gone."""
    if isinstance(payload, str):
        return "reply", {"text": payload}
    # Who answers is for `authenticate` to say.
    given = {key: value for key, value in payload.items() if key != "by"} if isinstance(payload, dict) else {}
    try:
        if "approved" in given:
            approval = Approval.model_validate(given)
            if approval.approved:
                return "approve", {"arguments": approval.edited_args, "text": approval.reason}
            return "deny", {"text": approval.reason, "go_on": approval.go_on}
        if "executed" in given:
            review = Review.model_validate(given)
            return ("executed", {"result": review.result}) if review.executed else ("not_executed", {})
        if "continue" in given:
            Continuation.model_validate(given)
            return "continue", {}
        if "text" in given:
            return "reply", {"text": Reply.model_validate(given).text}
    except ValidationError as error:
        raise Refused("invalid", f"The resume payload is not valid: {explain(error)}.") from None
    raise Refused("invalid", "The resume payload does not fit the interrupt's `responseSchema`.")
