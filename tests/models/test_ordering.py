"""Whatever a caller hands over, the wire has an order that strict templates accept."""

import itertools

from jingwei.core.generation import Message, Request, ToolCall
from jingwei.core.images import Image
from jingwei.models.ordering import images_after_results, strict_order
from tests.models.server import answer, png

PICTURE = Image(png())


def group(kind, text):
    if kind in ("system", "user", "assistant"):
        return [Message(role=kind, content=text)]
    if kind == "silence":
        return [Message(role="assistant")]
    calls = tuple(ToolCall(id=name, name="t", arguments={}) for name in "ab")
    images = (PICTURE,) if kind == "pictures" else ()
    results = [Message(role="tool", call_id=name, content=text, images=images) for name in "ab"]
    return [Message(role="assistant", tool_calls=calls), *results]


def test_every_short_conversation_is_put_in_a_strict_order_and_loses_nothing():
    for kinds in itertools.product(["system", "user", "assistant", "silence", "calls", "pictures"], repeat=4):
        given = [message for at, kind in enumerate(kinds) for message in group(kind, f"<{at}>")]
        ordered = strict_order(images_after_results(given))
        roles = [message.role for message in ordered]
        assert "system" not in roles[1:] and ("tool", "user") not in itertools.pairwise(roles)
        assert all(a != b or a == "tool" for a, b in itertools.pairwise(roles))
        # Mistral's template passes over calls and results, and wants the rest to alternate.
        spoken = [m.role for m in ordered if m.role in ("user", "assistant") and not m.tool_calls]
        assert spoken == [("user", "assistant")[at % 2] for at in range(len(spoken))], kinds
        said = " ".join(message.content or "" for message in ordered)
        assert all(message.content in said for message in given if message.content)
        assert sum(len(m.images) for m in ordered if m.role == "user") == 2 * kinds.count("pictures")
        assert sum(len(m.tool_calls) for m in ordered) == roles.count("tool")


def test_a_conversation_that_is_in_order_is_left_alone():
    given = [
        message
        for kind in ("system", "user", "calls", "calls", "assistant", "user")
        for message in group(kind, "x")
    ]
    assert list(map(id, strict_order(given))) == list(map(id, given))


async def test_the_order_holds_on_a_server_with_no_preset(send, server):
    await send(
        answer(),
        Request(messages=[m for kind in ("user", "user", "calls", "user") for m in group(kind, "x")]),
    )
    roles = [message["role"] for message in server.bodies()[0]["messages"]]
    assert roles == ["user", "assistant", "tool", "tool", "assistant", "user"]
