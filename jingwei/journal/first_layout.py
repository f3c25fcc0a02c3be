"""Rebuilding the model requests that release 0.1.0 recorded, exactly as they were sent.

That release showed only what was said and the calls that returned, kept a pinned message's whole exchange,
and made a user's message of every remark that did not follow one.
"""

from collections.abc import Iterator
from itertools import chain, takewhile

from jingwei.core import records as kinds
from jingwei.core.generation import Message, Request, Response, ToolCall
from jingwei.core.messages import Call, Entry, Speech, Step
from jingwei.core.prompting import Prefix, own_prompt
from jingwei.core.protocol import wording
from jingwei.core.protocol.messages import Renderer, with_remark
from jingwei.core.records import Record, is_a
from jingwei.journal.log import SessionLog


def rebuild_first_layout(log: SessionLog, record: Record[kinds.ModelRequest], prefix: Prefix) -> Request:
    request, built, renderer = record.data, record.data.context, Renderer(prefix.protocol)

    def exchange_at(seq: int) -> Iterator[Entry]:
        following = _entries(log, seq, record.scope)
        return takewhile(
            lambda entry: entry.seq == seq or _role(entry) not in ("request", "reply"), following
        )

    entries = [
        *chain.from_iterable(exchange_at(seq) for seq in built.pinned if seq < built.first_seq),
        *takewhile(lambda entry: entry.seq <= built.last_seq, _entries(log, built.first_seq, record.scope)),
    ]
    low, high = built.shrunk or (0, 0)
    messages: tuple[Message, ...] = (prefix.system,) if prefix.system else ()
    for entry in entries:
        messages += renderer.entry(entry, "reference" if low <= entry.seq <= high else "whole")

    if prefix.reminder and entries and _role(entries[-1]) == "request":
        messages = with_remark(messages, prefix.reminder)
    if request.prompt is not None:
        messages += (Message(role="user", content=own_prompt(request.prompt, request.hint)),)
    elif request.hint and messages[-1].role == "user":
        messages = with_remark(messages, wording.hint(prefix.protocol, request.hint))
    elif request.hint:
        messages += (Message(role="user", content=wording.hint(prefix.protocol, request.hint)),)
    return Request(messages=messages, constraint=prefix.constraint, max_tokens=prefix.max_tokens)


def _role(entry: Entry) -> str | None:
    return entry.said.role if isinstance(entry, Speech) else None


def _entries(log: SessionLog, first: int, scope: str) -> Iterator[Entry]:
    for record in log.scan(first - 1, (kinds.Spoke.kind, kinds.ToolResult.kind)):
        if record.scope != scope:
            continue
        if is_a(record, kinds.Spoke):
            yield Speech(seq=record.seq, at=record.at, turn=record.turn, said=record.data.said)
        elif is_a(record, kinds.ToolResult):
            exchange, stored = record.data.exchange, record.body["exchange"]
            call = Call(exchange.call_key, exchange.name, exchange.arguments, "returned", exchange)
            as_sent = ToolCall(
                id="", name=call.name, arguments={}, provider_fields=stored.get("call_fields", {})
            )
            response = Response(tool_calls=(as_sent,), provider_fields=stored.get("message_fields", {}))
            yield Step(seq=record.seq, at=record.at, turn=record.turn, calls=[call], response=response)
