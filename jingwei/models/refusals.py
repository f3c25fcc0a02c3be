"""A server's complaint as a typed error. The status alone misleads, so the body is read as well."""

import email.utils
import math
import re
import time
from collections.abc import Iterable

from jingwei.core.data import Json, clip, dumps
from jingwei.core.generation import ModelError

_OVERFLOW = re.compile(
    r"exceed_context_size|context_length_exceeded|maximum (context|model) length|prompt is too long"
    r"|(exceed|overflow|greater than|longer than).{0,40}context (size|length|window)"
    r"|context (size|length|window).{0,40}exceeded"
)
_QUOTA = re.compile(r"insufficient_quota|insufficient (balance|credit)|exceeded your current quota")
_OUR_FAULT = re.compile(
    r"json\.exception|pars(e|ing)|invalid|schema|grammar|template|jinja|not support|unsupported"
    r"|unexpected endpoint|not found|requires more system memory"
)
_UNPARSED_CALL = re.compile(r"tool_use_failed|(error parsing|failed to parse) tool call")
# Where servers go on to quote the prompt or the output.
_QUOTATION = re.compile(r"""; last read|['"]input['"]:|input_value=|raw=""")
_PARSE_QUOTATION = re.compile(r"(at pos \d+):.*", re.DOTALL)


def is_complaint(reply: Json) -> bool:
    return isinstance(reply, dict) and bool(reply.get("error") or reply.get("object") == "error")


def scrub(text: str, secrets: Iterable[str]) -> str:
    """Someone else's words, made short, printable, and free of keys and quoted messages."""
    for secret in secrets:
        text = text.replace(secret, "[hidden]")
    text = re.sub(r"\bsk-\S+", "[hidden]", text[:2000])
    text = _QUOTATION.split(_PARSE_QUOTATION.sub(r"\1", text))[0]
    return clip(" ".join("".join(c if c.isprintable() else " " for c in text).split()), 300).rstrip(".")


def refusal(status: int, reply: Json, url: str, secrets: Iterable[str], retry_after: str = "") -> ModelError:
    """The error for a reply, which is parsed JSON or else plain text."""
    error = (reply.get("error") or reply) if isinstance(reply, dict) else reply
    details = error if isinstance(error, dict) else {"message": error}
    words = details.get("message") or details.get("detail") or ""
    said = scrub(words if isinstance(words, str) else dumps(words), secrets)
    clues = f"{said} {details.get('type')} {details.get('code')}"[:1000].lower()
    happened = f"The model server at {url} answered {status}" + (f": {said}." if said else ".")
    if status == 200:  # the status went out before the failure, or the server does not use statuses
        code = details.get("code")
        status = code if type(code) is int and 400 <= code < 600 else 500
    if status != 429 and _OVERFLOW.search(clues):
        advice = "Set context_window to what the server serves, or raise the server's context size."
        return ModelError("context_overflow", f"{happened} {advice}")
    if _UNPARSED_CALL.search(clues):
        return ModelError("unparsed_call", f"{happened} The model wrote a tool call that is not well formed.")
    if status == 402 or _QUOTA.search(clues):
        return ModelError("server", f"{happened} The account's quota is used up.")
    if status in (408, 425, 429) or (status > 501 and status != 505) or _is_accident(status, clues):
        message = f"{happened} Try again later."
        return ModelError("transport", message, transient=True, retry_after=_seconds(retry_after))
    return ModelError("server", f"{happened} {_advice(status, clues, url)}")


def _is_accident(status: int, clues: str) -> bool:
    return status == 500 and not _OUR_FAULT.search(clues)


def _advice(status: int, clues: str, url: str) -> str:
    if status in (401, 403):
        return "Check api_key."
    if 300 <= status < 400:
        return "Redirects are not followed. Set base_url to the final address."
    if status in (404, 405) or "unexpected endpoint" in clues:
        if url.endswith("/v1") or "model" in clues:
            return "Check the model's name and base_url, and that the server has the model."
        return "base_url probably needs /v1 at its end."
    if "support tools" in clues or "tool choice" in clues:
        return "Use json_schema=True in place of native_tools=True."
    return "The same request would fail again. `jingwei doctor` checks what the server can do."


def _seconds(retry_after: str) -> float | None:
    try:
        seconds = float(retry_after)
    except ValueError:
        try:
            seconds = email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
