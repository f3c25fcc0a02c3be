"""A server's complaint as a typed error. The status alone misleads, so the body is read as well."""

import email.utils
import math
import re
import time
from collections.abc import Iterable
from contextlib import suppress

from jingwei.core import strict_json
from jingwei.core.data import Json, JsonObject, clip, dumps
from jingwei.core.generation import ModelError
from jingwei.models.credentials import secrets as secrets_of
from jingwei.models.model import Model

_OVERFLOW = re.compile(
    r"exceed_context_size|context_length_exceeded|maximum (context|model) length|prompt is too long"
    r"|(exceed|overflow|greater than|longer than).{0,40}context (size|length|window|limit)"
    r"|input token count.{0,30}(exceeds|only supports)|maximum input length|range of input length"
    r"|context (size|length|window).{0,40}exceeded"
)
_QUOTA = re.compile(
    r"insufficient_quota|insufficient (balance|credit)|exceeded your current quota|credit balance is too low"
)
# Gemini and DashScope use OpenAI's words for a spent quota when they mean a limit for each minute.
_PASSING_QUOTA = re.compile(r"retrydelay|retry in \d|perminute|#token-limit|allocationquota")
_RETRY_DELAY = re.compile(r'(?:"retrydelay":"|retry in )(\d+(?:\.\d+)?)s')
_OUR_FAULT = re.compile(
    r"json\.exception|pars(e|ing)|invalid|schema|grammar|template|jinja|not support|unsupported"
    r"|unexpected endpoint|not found|requires more system memory"
)
_UNPARSED_CALL = re.compile(r"tool_use_failed|json_validate_failed|(error parsing|failed to parse) tool call")
# Where servers go on to quote the prompt or the output.
_QUOTATION = re.compile(r"""; last read|['"]input['"]:|input_value=|raw=""")
_PARSE_QUOTATION = re.compile(r"(at pos \d+):.*", re.DOTALL)
_START = {
    "ollama": "Start it with `ollama serve`",
    "llamacpp": "Start it with `llama-server -m MODEL.gguf`",
    "vllm": "Start it with `vllm serve MODEL`",
}


class ServerRefusal(ModelError):
    """The server found fault with the request before it generated anything."""

    def __init__(self, message: str, complaint: str) -> None:
        super().__init__("server", message)
        self.complaint = complaint
        """The server's own words, without ours."""


def is_complaint(reply: Json) -> bool:
    reply = _first(reply)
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
    details = _details(reply)
    said = scrub(_words(details), secrets)
    clues = f"{said} {details.get('type')} {details.get('code')} {details.get('param')}"[:1000].lower()
    before_generating = status in (400, 422)
    happened = f"The model server at {url} answered {status}" + (f": {said}." if said else ".")
    if status == 200:  # the status went out before the failure, or the server does not use statuses
        code = details.get("code")
        status = code if type(code) is int and 400 <= code < 600 else 500
    if status != 429 and _OVERFLOW.search(clues):
        advice = "Set context_window to what the server serves, or raise the server's context size."
        return ModelError("context_overflow", f"{happened} {advice}")
    if _UNPARSED_CALL.search(clues):
        return ModelError("unparsed_call", f"{happened} The model wrote a tool call that is not well formed.")
    # The limit's name and the delay lie deep in the details, or past the end of what is shown.
    everything = dumps(details)[:8000].lower() if status == 429 else ""
    passing = (retry_after or _PASSING_QUOTA.search(everything)) and "perday" not in everything
    if status == 402 or (_QUOTA.search(clues) and not passing):
        return ModelError("server", f"{happened} The account's quota is used up.")
    if status in (408, 425, 429) or (status > 501 and status != 505) or _is_accident(status, clues):
        delay = _RETRY_DELAY.search(everything)
        seconds = _seconds(retry_after or (delay[1] if delay else ""))
        return ModelError("transport", f"{happened} Try again later.", transient=True, retry_after=seconds)
    message = f"{happened} {_advice(status, clues, url)}"
    return ServerRefusal(message, clues) if before_generating else ModelError("server", message)


def unreachable(model: Model, url: str, error: BaseException, unsent: bool) -> ModelError:
    """The error for a connection that could not be made (`unsent`), or that broke."""
    cause = scrub(str(error), secrets_of(model)) or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        advice = "Name its authority's certificate in SSL_CERT_FILE."
        return ModelError(
            "server", f"The model server at {url} is not trusted ({cause}). {advice}", unsent=True
        )
    if unsent:
        start = _START.get(model.server or "", "Check that it is running")
        message = f"Cannot reach the model server at {url} ({cause}). {start}, or correct base_url."
    else:
        # The cause is left out, because it can quote what the server sent.
        message = f"The connection to the model server at {url} broke. Check that it is still running."
    return ModelError("transport", message, transient=True, unsent=unsent)


def _first(reply: Json) -> Json:
    """Gemini wraps its error in a list."""
    return reply[0] if isinstance(reply, list) and reply else reply


def _details(reply: Json) -> JsonObject:
    reply = _first(reply)
    error = (reply.get("error") or reply) if isinstance(reply, dict) else reply
    details = error if isinstance(error, dict) else {"message": error}
    # OpenRouter says only "Provider returned error", and gives that provider's reply beside it.
    metadata = details.get("metadata")
    if isinstance(metadata, dict) and (raw := metadata.get("raw")):
        with suppress(ValueError):
            raw = strict_json.loads(raw) if isinstance(raw, str) else raw
        inner = _details(raw)
        return details | {"message": f"{_words(details)}: {_words(inner)}", "type": inner.get("code")}
    return details


def _words(details: JsonObject) -> str:
    words = details.get("message") or details.get("detail") or ""
    return words if isinstance(words, str) else dumps(words)


def _is_accident(status: int, clues: str) -> bool:
    return status == 500 and not _OUR_FAULT.search(clues)


def _advice(status: int, clues: str, url: str) -> str:
    if status in (401, 403):
        return "Check api_key."
    if 300 <= status < 400:
        return "Redirects are not followed. Set base_url to the final address."
    if (status in (404, 405) and "v1/responses" not in clues) or "unexpected endpoint" in clues:
        if url.endswith("/v1") or "model" in clues:
            return "Check the model's name and base_url, and that the server has the model."
        return "base_url probably needs /v1 at its end."
    if "v1/responses" in clues or ("reasoning_effort" in clues and "'none'" in clues):
        return 'It needs the Responses API. Install Jingwei with its `openai` extra, and set api="responses".'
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
