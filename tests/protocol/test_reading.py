import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jingwei.core.actions import TEXT_LIMIT, AskUser, CallTool, Final, HiddenTool, Mistake
from jingwei.core.generation import IncompleteCall, Response, ToolCall, ToolDefinition
from jingwei.core.protocol import build_prompt, read_action

REFUND = ToolDefinition(
    name="refund",
    parameters={
        "type": "object",
        "properties": {"cents": {"type": "integer", "minimum": 1}, "note": {"type": "string"}},
        "required": ["cents"],
        "additionalProperties": False,
    },
)
RECEIPT = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
NUMBERS = {"type": "array", "items": {"type": "integer"}}
both = pytest.mark.parametrize("protocol", ["native", "json"])


def read(protocol, response, output=None):
    return read_action(build_prompt(protocol, "", [REFUND], output), response)


def text(value):
    return Response(text=value if isinstance(value, str) else json.dumps(value), finish_reason="stop")


def calls(protocol, *pairs):
    if protocol == "native":
        made = [ToolCall(id=str(n), name=name, arguments=given) for n, (name, given) in enumerate(pairs)]
        return Response(tool_calls=made, finish_reason="tool_calls")
    actions = [{"action": "call_tool", "name": name, "arguments": given} for name, given in pairs]
    return text(actions if actions[1:] else actions[0])


def answer(protocol, words):
    return text(words if protocol == "native" else {"action": "final", "text": words})


def question(protocol, words):
    if protocol == "native":
        return calls(protocol, ("ask_user", {"question": words}))
    return text({"action": "ask_user", "question": words})


@both
def test_the_three_actions_mean_the_same_on_both_protocols(protocol):
    call = CallTool(name="refund", arguments={"cents": 5})
    assert read(protocol, calls(protocol, ("refund", {"cents": 5}))) == call
    assert read(protocol, answer(protocol, "好了")) == Final(text="好了")
    assert read(protocol, question(protocol, "Which?")) == AskUser(question="Which?")


@both
def test_several_actions_are_a_mistake(protocol):
    response = calls(protocol, ("refund", {"cents": 5}), ("refund", {"cents": 6}))
    assert read(protocol, response) == Mistake(category="multiple_actions")


@both
def test_a_hidden_tool_is_never_a_correctable_mistake(protocol):
    assert read(protocol, calls(protocol, ("wipe", {}))) == HiddenTool(name="wipe")
    assert read(protocol, calls(protocol, ("refund", {}), ("wipe", {}))) == HiddenTool(name="wipe")
    assert read(protocol, calls(protocol, ("final_answer", {}))) == HiddenTool(name="final_answer")


@both
@pytest.mark.parametrize("arguments", [{}, {"cents": "SECRET"}, {"cents": 0}, {"cents": 1, "SECRET": 1}])
def test_bad_arguments_are_explained_in_the_words_of_the_schema_only(protocol, arguments):
    mistake = read(protocol, calls(protocol, ("refund", arguments)))
    assert mistake.category == "bad_arguments"
    assert "cents" in mistake.detail and "SECRET" not in mistake.detail


@both
@pytest.mark.parametrize("say", [answer, question])
def test_text_must_hold_something_and_fit_the_limit_in_bytes(protocol, say):
    assert read(protocol, say(protocol, " \n")).category == "empty_text"
    assert read(protocol, say(protocol, "字" * (TEXT_LIMIT // 3 + 1))).category == "bad_format"
    assert isinstance(read(protocol, say(protocol, "x" * TEXT_LIMIT)), Final | AskUser)


@both
def test_oversized_arguments_are_refused(protocol):
    response = calls(protocol, ("refund", {"cents": 1, "note": "x" * TEXT_LIMIT}))
    assert read(protocol, response).category == "bad_arguments"


def test_native_arguments_that_are_not_json_are_not_repaired():
    broken = IncompleteCall(id="1", name="refund", arguments="{cents: 5}", cut=False)
    assert read("native", Response(incomplete_calls=[broken])).category == "bad_arguments"


@pytest.mark.parametrize(
    "reply",
    [
        "Sure!",
        '{"action":"final","text":"hi"',
        '{"action":"final","text":"hi","text":"ho"}',
        '{"action":"final","text":"hi","name":"refund"}',
        '{"action":"final","text":5}',
        '{"action":"call_tool","name":"refund"}',
        '{"action":"dance"}',
        "[]",
        "null",
    ],
)
def test_anything_but_one_exact_json_action_is_bad_format(reply):
    assert read("json", text(reply)) == Mistake(category="bad_format")


def test_a_native_call_on_the_json_protocol_runs_nothing():
    assert read("json", calls("native", ("refund", {"cents": 5}))) == Mistake(category="bad_format")


@pytest.mark.parametrize(
    ("protocol", "schema", "respond"),
    [
        ("json", RECEIPT, lambda value: text({"action": "final", "output": value})),
        ("json", NUMBERS, lambda value: text({"action": "final", "output": value})),
        ("native", RECEIPT, lambda value: calls("native", ("final_answer", value))),
        ("native", NUMBERS, lambda value: calls("native", ("final_answer", {"output": value}))),
    ],
)
def test_typed_output_is_checked_against_its_schema(protocol, schema, respond):
    good, compact = ({"total": 3}, '{"total":3}') if schema is RECEIPT else ([1, 2], "[1,2]")
    assert read(protocol, respond(good), schema) == Final(text=compact, output=good)
    assert read(protocol, respond({"total": "three"}), schema).category == "bad_output"
    assert read(protocol, answer(protocol, compact), schema).category == "bad_output"


WORDS = st.sampled_from(["action", "name", "arguments", "text", "question", "output", "cents"])
VALUES = st.recursive(
    st.sampled_from([None, 1, "", "final", "call_tool", "ask_user", "refund"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(VALUES, st.sampled_from([None, RECEIPT]))
def test_any_json_gives_a_decision(value, output):
    assert isinstance(read("json", text(value), output), CallTool | Final | AskUser | Mistake | HiddenTool)
