import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jingwei.core.generation import Delta
from jingwei.core.protocol import AnswerText, build_prompt


def shown(protocol, deltas, output=None):
    answer = AnswerText(build_prompt(protocol, "", [], output))
    return [answer.feed(Delta(kind="text", text=d) if isinstance(d, str) else d) for d in deltas]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text('a "\\\n/u字😀\u2028'), st.integers(1, 9), st.booleans(), st.booleans())
def test_the_text_is_the_same_wherever_the_stream_is_cut(words, size, escaped, asking):
    action = {"action": "ask_user", "question": words} if asking else {"action": "final", "text": words}
    whole = json.dumps(action, ensure_ascii=escaped)
    assert "".join(shown("json", [whole[n : n + size] for n in range(0, len(whole), size)])) == words


def test_words_appear_as_they_arrive():
    assert shown("json", ['{"action":"final","te', 'xt":"He', "llo\\", 'n"}']) == ["", "He", "llo", "\n"]


@pytest.mark.parametrize(
    "reply",
    [
        '{"action":"call_tool","name":"post","arguments":{"text":"private"}}',
        '{"action":"final","output":{"text":"typed"}}',
        "not JSON " * 100,
    ],
)
def test_nothing_but_an_answer_or_a_question_is_shown(reply):
    assert "".join(shown("json", reply)) == ""


@pytest.mark.parametrize(("body", "visible"), [(r"a\qb and more words", "a"), (r"a\ud83db", "a\ufffdb")])
def test_a_broken_escape_raises_nothing(body, visible):
    assert "".join(shown("json", f'{{"action":"final","text":"{body}"}}')) == visible


def test_native_streams_show_text_and_questions_but_not_reasoning_or_arguments():
    deltas = [
        Delta(kind="reasoning", text="Hmm"),
        "Hello",
        Delta(kind="tool_call", name="post", text='{"text":"private"}'),
        Delta(kind="tool_call", index=1, name="ask_user", text='{"question": "Wh'),
        Delta(kind="tool_call", index=1, text='ich?"}'),
    ]
    assert shown("native", deltas) == ["", "Hello", "", "Wh", "ich?"]


def test_a_fenced_answer_streams_without_its_fence():
    assert "".join(shown("json", '```json\n{\n  "action": "final",\n  "text": "Hello"\n}\n```')) == "Hello"
