"""Reading what a model server received, on either protocol, without relying on the runtime's wording."""

import json
from itertools import pairwise


def text_of(request):
    """Everything after the system message, as one text."""
    return "\n".join(message.get("content") or "" for message in request["messages"][1:])


def calls_in(request):
    """The tool calls that the prompt shows, in order, as (name, arguments)."""
    return [shown for message in request["messages"] for shown in _calls_of(message)]


def _calls_of(message):
    if message["role"] != "assistant":
        return []
    if native := message.get("tool_calls"):
        return [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in native]
    try:
        return list(_json_calls(json.loads(message["content"] or "")))
    except ValueError:
        return []


def _json_calls(value):
    if isinstance(value, dict) and {"name", "arguments"} <= value.keys():
        yield value["name"], value["arguments"]
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _json_calls(part)


def check_order(request):
    """Strict chat templates accept this request, and each call in it has exactly one result."""
    messages = request["messages"]
    roles = [message["role"] for message in messages]
    assert roles[:2] == ["system", "user"] and roles[-1] != "assistant", roles
    may_follow = {"user": {"assistant"}, "assistant": {"user", "tool"}, "tool": {"tool", "assistant"}}
    assert all(later in may_follow[earlier] for earlier, later in pairwise(roles[1:])), roles
    unanswered = []
    for message in messages:
        if message["role"] == "tool":
            unanswered.remove(message["tool_call_id"])
        else:
            assert not unanswered, "a call has no result"
            unanswered = [call["id"] for call in message.get("tool_calls") or ()]
            assert len(set(unanswered)) == len(unanswered), "two calls share an ID"
    assert not unanswered, "a call has no result"
