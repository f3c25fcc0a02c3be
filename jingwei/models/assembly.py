"""Chat Completions JSON, whole or in chunks, gathered into one response. Nothing is repaired."""

import itertools
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from jingwei.core.data import Json, JsonObject, dumps
from jingwei.core.generation import (
    IncompleteCall,
    ModelError,
    Response,
    TokenChoice,
    TokenUsage,
    ToolCall,
)
from jingwei.models.checks import CALL_LIMIT, malformed_call, too_many_calls
from jingwei.models.output import Deltas, read_call, read_text
from jingwei.models.provider import OnDelta

_Finish = Literal["stop", "tool_calls", "length", "filtered", "unknown"]
_FINISHES: dict[str, _Finish] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    "tool_calls": "tool_calls",
    "content_filter": "filtered",
}
_T = TypeVar("_T")


def _get(parent: Json, key: str, kind: type[_T]) -> _T:
    """A field of the expected type. Absent and null both read as empty."""
    if isinstance(parent, dict):
        value = parent.get(key)
        if value is None:
            return kind()
        if isinstance(value, kind):
            return value
    raise ModelError("protocol", f"The reply is not Chat Completions: `{key}` is misplaced or mistyped.")


def _count(usage: Json, key: str) -> int | None:
    value = usage.get(key) if isinstance(usage, dict) else None
    return value if type(value) is int and 0 <= value < 2**53 else None


def _usage(usage: JsonObject) -> TokenUsage:
    read, written = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    total = _count(usage, "total_tokens")
    reasoning = _count(usage.get("completion_tokens_details"), "reasoning_tokens")
    cached = _count(usage.get("prompt_tokens_details"), "cached_tokens")
    if read is not None and written is not None and total is not None and total > read + written:
        # Gemini and xAI bill for reasoning, but count it only in the total.
        reasoning, written = reasoning or total - read - written, total - read
    return TokenUsage(
        input_tokens=read,
        output_tokens=written,
        total_tokens=total,
        cached_tokens=_count(usage, "prompt_cache_hit_tokens") if cached is None else cached,
        reasoning_tokens=reasoning,
    )


def _token_choices(entries: Json) -> tuple[TokenChoice, ...]:
    """They are only advice, so one that makes no sense is left out and fails nothing."""
    return tuple(
        TokenChoice(
            token=entry["token"], logprob=entry["logprob"], top=_token_choices(entry.get("top_logprobs"))
        )
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict)
        and isinstance(entry.get("token"), str)
        and type(entry.get("logprob")) in (int, float)
    )


def _thought_in(part: Json) -> str:
    """Mistral gives reasoning as a part of the content, which has parts of its own."""
    if _get(part, "type", str) != "thinking":
        return ""
    if isinstance(pieces := part.get("thinking"), list):
        return "".join(_get(piece, "text", str) for piece in pieces)
    return _get(part, "thinking", str)


@dataclass
class _Draft:
    position: int
    id: str = ""
    name: str = ""
    parts: list[str] = field(default_factory=list)
    fields: JsonObject = field(default_factory=dict)

    def ends_before(self, call_id: str, name: str, arguments: str) -> bool:
        """Whether a fragment in this call's place starts another call."""
        if not (name and self.name):
            return False
        if call_id and self.id and call_id != self.id:
            return True
        if not self.parts or (self.parts == ["{}"] and name == self.name and call_id and call_id == self.id):
            return False
        return name != self.name or (self.parts[-1].endswith("}") and arguments.startswith("{"))

    def arguments(self) -> str:
        """Some servers send `{}` first, all that they have each time, or the whole again at the end."""
        growing = all(later.startswith(earlier) for earlier, later in itertools.pairwise(self.parts))
        # After a colon or a bracket, the next fragment could be a nested value that begins alike.
        if self.parts and growing and not all(part.rstrip().endswith((":", "[")) for part in self.parts[:-1]):
            return self.parts[-1]
        text = "".join(self.parts)
        if text.startswith("{}{") and self.parts[0] == "{}":
            text = text[2:]
        if len(self.parts) > 1 and text == 2 * self.parts[-1]:
            return self.parts[-1]
        return text


class Assembly:
    """Give it a whole reply or each chunk of a stream, then ask for the response."""

    def __init__(self, on_delta: OnDelta | None, is_json: bool, logprobs: bool) -> None:
        self.finish: _Finish | None = None
        self.fingerprint: Json = None
        self._is_json = is_json
        self._deltas = Deltas(on_delta, is_json) if on_delta else None
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._wants_reasoning_back = False
        self._refused = False
        self._fields: JsonObject = {}
        self._usage: JsonObject = {}
        self._wants_logprobs = logprobs
        self._logprobs: list[TokenChoice] = []
        self._drafts: list[_Draft] = []
        self._by_index: dict[int, _Draft] = {}

    def add(self, reply: Json, part: Literal["message", "delta"]) -> None:
        choices: list[Any] = _get(reply, "choices", list)
        if len(choices) > 1 or (part == "message" and not choices):
            raise ModelError("protocol", "The reply does not hold exactly one choice. Check base_url.")
        if isinstance(usage := reply.get("usage"), dict) and usage:
            self._usage = usage
        self.fingerprint = reply.get("system_fingerprint") or self.fingerprint
        for choice in choices:
            self._add_message(_get(choice, part, dict), whole=part == "message")
            if self._wants_logprobs and isinstance(logprobs := choice.get("logprobs"), dict):
                self._logprobs += _token_choices(logprobs.get("content"))
            reason = _get(choice, "finish_reason", str).lower()
            if "malformed_function_call" in reason:
                raise malformed_call()
            if reason and self.finish in (None, "stop", "tool_calls"):  # a bad ending is never promoted
                self.finish = _FINISHES.get(reason, "unknown")

    def response(self) -> Response:
        if self._deltas:
            self._deltas.flush()
        text, reasoning = read_text("".join(self._text), "".join(self._reasoning), self._is_json)
        fields = self._fields
        if self._wants_reasoning_back and self._drafts:
            fields = {**fields, "reasoning_content": reasoning or ""}
        finish = "filtered" if self._refused else self.finish or "unknown"
        calls = self._calls(ended=finish in ("stop", "tool_calls"))
        return Response(
            text=text,
            reasoning=reasoning,
            tool_calls=tuple(call for call in calls if isinstance(call, ToolCall)),
            incomplete_calls=tuple(call for call in calls if isinstance(call, IncompleteCall)),
            finish_reason="tool_calls" if calls and finish == "stop" else finish,
            usage=_usage(self._usage),
            logprobs=tuple(self._logprobs),
            provider_fields=fields,
        )

    def _calls(self, ended: bool) -> list[ToolCall | IncompleteCall]:
        if ended and not all(draft.name for draft in self._drafts):
            raise ModelError("protocol", "The server sent a tool call with no name. Check its tool parser.")
        ids = [draft.id for draft in self._drafts]
        if "" in ids or len(set(ids)) < len(ids):
            ids = [f"call{draft.position:05}" for draft in self._drafts]
        return [
            read_call(call_id, draft.name, draft.arguments(), draft.fields, ended)
            for draft, call_id in zip(self._drafts, ids, strict=True)
        ]

    def _add_message(self, message: JsonObject, whole: bool) -> None:
        self._wants_reasoning_back |= message.get("reasoning_content") is not None
        self._refused |= bool(message.get("refusal"))
        self._add_reasoning(_get(message, "reasoning_content", str) or _get(message, "reasoning", str))
        if isinstance(parts := message.get("content"), list):
            for part in parts:
                self._add_reasoning(_thought_in(part))
                self._add_text(_get(part, "text", str))
        else:
            self._add_text(_get(message, "content", str))
        for detail in _get(message, "reasoning_details", list):
            self._add_detail(detail, whole)
        if extra := message.get("extra_content"):
            self._fields["extra_content"] = extra
        for fragment in _get(message, "tool_calls", list):
            self._add_call(fragment, whole)

    def _add_text(self, text: str) -> None:
        if text:
            self._text.append(text)
            if self._deltas:
                self._deltas.text(text)

    def _add_reasoning(self, reasoning: str) -> None:
        if reasoning:
            self._reasoning.append(reasoning)
            if self._deltas:
                self._deltas.reasoning(reasoning)

    def _add_detail(self, detail: Json, whole: bool) -> None:
        """OpenRouter streams a block of reasoning in pieces, and its signature holds only for the whole."""
        details: list[JsonObject] = self._fields.setdefault("reasoning_details", [])
        kind = _get(detail, "type", str)
        same = (
            old
            for old in reversed(details)
            if (old.get("type"), old.get("index")) == (kind, detail.get("index"))
        )
        block = None if whole or kind == "reasoning.encrypted" else next(same, None)
        if block is None or (block.get("signature") and detail.get("text")):
            details.append(dict(detail))
            return
        for key, value in detail.items():
            if key in ("text", "summary"):
                block[key] = _get(block, key, str) + _get(detail, key, str)
            elif value:
                block[key] = value

    def _add_call(self, fragment: Json, whole: bool) -> None:
        function: JsonObject = _get(fragment, "function", dict)
        call_id, name = _get(fragment, "id", str), _get(function, "name", str)
        given = function.get("arguments")
        arguments = given if isinstance(given, str) else "" if given is None else dumps(given)
        index = None if fragment.get("index") is None else _get(fragment, "index", int)
        draft = None if whole else self._continued(index, call_id, name)
        if draft is None or draft.ends_before(call_id, name, arguments):
            if len(self._drafts) == CALL_LIMIT:
                raise too_many_calls()
            self._drafts.append(draft := _Draft(len(self._drafts)))
        if index is not None:
            self._by_index[index] = draft
        draft.id = draft.id or call_id
        if name != draft.name:
            draft.name += name
        if len(draft.name) > 1024:
            raise ModelError("protocol", "The server sent a tool name of over 1024 characters.")
        if arguments:
            draft.parts.append(arguments)
        if extra := fragment.get("extra_content"):
            draft.fields["extra_content"] = extra
        if self._deltas and (name or arguments):
            self._deltas.call(draft.position, draft.name, arguments)

    def _continued(self, index: int | None, call_id: str, name: str) -> _Draft | None:
        """The call that a fragment belongs to. Servers get the index, the ID or both wrong."""
        placed = None if index is None else self._by_index.get(index)
        if index is not None and placed is None and (name or call_id):
            return None
        if call_id and not (placed and placed.id == call_id):
            placed = next((draft for draft in reversed(self._drafts) if draft.id == call_id), placed)
        return placed or (self._drafts[-1] if self._drafts else None)
