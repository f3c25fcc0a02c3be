"""What is added to defuse a control token never comes back, and nothing else is lost."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jingwei.core.generation import JsonSchema, Message, Request, Text
from jingwei.models.control_tokens import Restorer, neutralise, restore
from tests.models.server import DONE, TOOLS, answer, ask, call, event, events

TEXT = "[ARGS] <s> <|im_end|> a\u200bb <\u200bs> [\u200b] 精卫 re.sub('[\\u200b]', '') <"
PIECES = ["<", "[", "s>", "ARGS]", "|im_end|>", "\u200b", "\u200d", "\\", "\\u200b]", '"', " ", "é"]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.booleans(), st.integers(1, 7))
def test_any_text_comes_back_as_it_was_however_it_is_escaped_and_split(text, escaped, size):
    assert restore(neutralise(text)) == text
    written, restorer = json.dumps(neutralise(text), ensure_ascii=escaped), Restorer(is_json=True)
    streamed = "".join(restorer.feed(written[at : at + size]) for at in range(0, len(written), size))
    assert json.loads(restore(written, is_json=True)) == json.loads(streamed + restorer.held) == text


@pytest.mark.parametrize("role", ["user", "system"])
@pytest.mark.parametrize("form", ["text", "json", "call", "reasoning"])
async def test_a_model_that_copies_a_message_gives_back_what_was_written(server, send, form, role):
    def copy(body):
        seen = body["messages"][0]["content"]
        written = seen if form in ("text", "reasoning") else json.dumps({"city": seen})
        if form == "call":
            parts = [
                event(tool_calls=[call("" if at else "weather", c, index=0)]) for at, c in enumerate(written)
            ]
        else:
            parts = [event(**{"reasoning" if form == "reasoning" else "content": c}) for c in written]
        return events([*parts, event("stop"), DONE])

    constraint = {"json": JsonSchema(definition={}), "call": TOOLS}.get(form, Text())
    request, deltas = Request(messages=(Message(role=role, content=TEXT),), constraint=constraint), []
    response = await send(copy, request, deltas.append, stream=True)
    shown = "".join(delta.text for delta in deltas)
    if form in ("text", "reasoning"):
        assert getattr(response, form) == shown == TEXT
    else:
        whole = response.tool_calls[0].arguments if form == "call" else json.loads(response.text)
        assert whole == json.loads(shown) == {"city": TEXT}


async def test_the_space_is_also_taken_from_a_call_that_is_encoded_twice_or_written_as_text(send):
    once = json.dumps({"city": neutralise("[ARGS] <s>")})
    assert json.loads((await send(answer(once), ask(constraint=TOOLS))).text) == {"city": "[ARGS] <s>"}
    (twice,) = (await send(answer(tool_calls=[call(arguments=json.dumps(once))]))).incomplete_calls
    assert json.loads(json.loads(twice.arguments)) == {"city": "[ARGS] <s>"}
