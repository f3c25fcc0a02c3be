"""A conversation as AG-UI's messages.

A front end matches messages by ID, so an ID follows from a message's place in its Turn: it is the same
while the message streams, in every later snapshot, and from any copy of the server.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from ag_ui import core as ag

from jingwei.core.data import dumps
from jingwei.journal.reading.transcript import CallView, Entry

_OURS = "jingwei/"
AGENT_KINDS = ("step", "answer", "question")


def is_from_journal(message: ag.Message) -> bool:
    return message.id.startswith(_OURS)


def agent_message_id(turn: str, number: int) -> str:
    return f"{_OURS}{turn}/{number}"


def reasoning_id(message_id: str) -> str:
    return f"{message_id}/reasoning"


def result_id(call_key: str) -> str:
    return f"{_OURS}{call_key}/result"


def snapshot(entries: Sequence[Entry], image_url: Callable[[str], str]) -> ag.MessagesSnapshotEvent:
    messages: list[ag.Message] = []
    said_in_turn: Counter[str] = Counter()
    for entry in entries:
        if entry.kind in AGENT_KINDS:
            messages += _agent_messages(entry, agent_message_id(entry.turn_id, said_in_turn[entry.turn_id]))
            said_in_turn[entry.turn_id] += 1
        elif entry.kind != "ending":
            messages.append(_user_message(entry, image_url))
    return ag.MessagesSnapshotEvent(messages=messages)


def _user_message(entry: Entry, image_url: Callable[[str], str]) -> ag.UserMessage:
    message_id, text = f"{_OURS}{entry.turn_id}/user", entry.text or ""
    if not entry.images:
        return ag.UserMessage(id=message_id, content=text)
    sources = (ag.UrlSource(value=image_url(each.digest), mime_type=each.media_type) for each in entry.images)
    images = (ag.ImagePart(source=source) for source in sources)
    return ag.UserMessage(id=message_id, content=[ag.TextPart(text=text), *images])


def _agent_messages(entry: Entry, message_id: str) -> Iterator[ag.Message]:
    if entry.reasoning:
        yield ag.ReasoningMessage(id=reasoning_id(message_id), content=entry.reasoning)
    calls = [_tool_call(call) for call in entry.calls]
    yield ag.AssistantMessage(id=message_id, content=entry.text, tool_calls=calls or None)
    for call in entry.calls:
        if call.result is not None:
            error = None if call.state == "returned" else call.state
            yield ag.ToolMessage(
                id=result_id(call.key), tool_call_id=call.key, content=call.result, error=error
            )


def _tool_call(call: CallView) -> ag.ToolCall:
    return ag.ToolCall(id=call.key, function=ag.FunctionCall(name=call.name, arguments=dumps(call.arguments)))
