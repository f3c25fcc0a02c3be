"""The conversation as messages. Each item renders alone, so a server can reuse what it has read."""

from jingwei.core.actions import ActionProtocol, Exchange, Said
from jingwei.core.data import digest, dumps
from jingwei.core.generation import Message, ToolCall
from jingwei.core.protocol import wording
from jingwei.core.protocol.wording import spaced


def render(protocol: ActionProtocol, item: Said | Exchange, shrunk: bool = False) -> tuple[Message, ...]:
    """One message for something said; for a tool exchange, the closed group of call and result."""
    if isinstance(item, Said):
        return (_said(protocol, item),)
    result = wording.result(item.name, _result(item, shrunk))
    if protocol == "json":
        action = spaced({"action": "call_tool", "name": item.name, "arguments": item.arguments})
        return (
            Message(role="assistant", content=action, provider_fields=item.message_fields),
            Message(role="user", content=result),
        )
    # Mistral's templates accept only nine letters and digits.
    call_id = digest(item.call_key)[:9]
    call = ToolCall(id=call_id, name=item.name, arguments=item.arguments, provider_fields=item.call_fields)
    return (
        Message(role="assistant", tool_calls=(call,), provider_fields=item.message_fields),
        Message(role="tool", content=result, call_id=call_id),
    )


def with_remark(messages: tuple[Message, ...], remark: str) -> tuple[Message, ...]:
    """Put it last, where it costs a server only its own tokens."""
    if messages and messages[-1].role == "user":
        # Some templates refuse two user messages in a row.
        return (*messages[:-1], Message(role="user", content=f"{messages[-1].content}\n\n{remark}"))
    return (*messages, Message(role="user", content=remark))


def _said(protocol: ActionProtocol, said: Said) -> Message:
    if said.role == "request":
        return Message(role="user", content=said.text)
    if said.role == "reply":
        link = {"type": "reference_reply_v1", "task_id": said.task_id, "reply_to": said.reply_to}
        return Message(role="user", content=dumps({**link, "answer": said.text}))
    if protocol == "native":
        content = said.text
    elif said.role == "question":
        content = spaced({"action": "ask_user", "question": said.text})
    elif said.typed:
        content = f'{{"action": "final", "output": {said.text}}}'
    else:
        content = spaced({"action": "final", "text": said.text})
    return Message(role="assistant", content=content)


def _result(exchange: Exchange, shrunk: bool) -> str:
    """A result is one JSON value, so nothing in it can pass for the text around it."""
    if shrunk:
        return dumps({"reference": exchange.reference})
    if not exchange.whole:
        return dumps({"preview": exchange.view, "bytes": exchange.size, "reference": exchange.reference})
    return exchange.view if exchange.is_json else dumps(exchange.view)
