import json
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jingwei.core.actions import (
    TEXT_LIMIT,
    AskUser,
    CallTool,
    CallTools,
    Final,
    HiddenTool,
    Mistake,
    MistakeCategory,
)
from jingwei.core.generation import IncompleteCall, Response, ToolCall, ToolDefinition
from jingwei.core.protocol import build_prompt, read_action, read_answer, wording
from jingwei.core.schema import compile_schema

REFUND = ToolDefinition(
    name="refund",
    parameters={
        "type": "object",
        "properties": {"cents": {"type": "integer", "minimum": 1}, "note": {"type": "string", "default": ""}},
        "required": ["cents"],
        "additionalProperties": False,
    },
)
RECEIPT = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
NUMBERS = {"type": "array", "items": {"type": "integer"}}
both = pytest.mark.parametrize("protocol", ["native", "json"])


def read(protocol, response, output=None, **options):
    return read_action(build_prompt(protocol, "", [REFUND], output, **options), response)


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


FIVE = CallTool(name="refund", arguments={"cents": 5})
SIX = CallTool(name="refund", arguments={"cents": 6})
ACTION = '{"action": "call_tool", "name": "refund", "arguments": {"cents": 5}}'


def unparsed(arguments, cut=False):
    return IncompleteCall(id="1", name="refund", arguments=arguments, cut=cut)


@both
@pytest.mark.parametrize("arguments", [{"cents": "5"}, {"cents": 5, "note": None}])
def test_arguments_with_one_meaning_are_run_in_the_form_that_was_read(protocol, arguments):
    assert read(protocol, calls(protocol, ("refund", arguments))) == FIVE


@pytest.mark.parametrize(
    "reply",
    ["```json\n%s\n```", "\n```\r\n%s\r\n```\n", "```JSON %s```", "~~~\n%s\n~~~", "\ufeff%s", "[%s]"],
)
def test_an_action_in_a_fence_is_read(reply):
    assert read("json", text(reply % ACTION)) == FIVE


@pytest.mark.parametrize(
    "reply", ["I will not do this:\n```json\n%s\n```", "%s would be wrong.", "```json\n%s"]
)
def test_an_action_among_words_or_in_an_unfinished_fence_runs_nothing(reply):
    assert read("json", text(reply % ACTION)) == Mistake(category="bad_format")


@pytest.mark.parametrize("whole", [ACTION, f"```json\n{ACTION}\n```", f"[{ACTION}, {ACTION}]"])
def test_no_cut_reply_is_completed(whole):
    assert all(isinstance(read("json", text(whole[:end])), Mistake) for end in range(len(whole)))


def test_arguments_encoded_twice_are_read_unless_they_are_cut():
    once = '{"cents": 5}'
    assert read("json", calls("json", ("refund", once))) == FIVE
    assert read("native", Response(incomplete_calls=[unparsed(json.dumps(once))])) == FIVE
    assert read("json", calls("json", ("refund", once[:-1]))).category == "bad_arguments"
    for broken in (
        unparsed(json.dumps(once[:-1])),
        unparsed(once, cut=True),
        unparsed(once + '{"cents": 6}'),
    ):
        assert read("native", Response(incomplete_calls=[broken])).category == "bad_arguments"


@both
@pytest.mark.parametrize("max_calls", [1, 4])
def test_the_same_call_several_times_over_is_one_call(protocol, max_calls):
    spellings = [("refund", given) for given in ({"cents": 5}, {"cents": "5"}, {"note": "", "cents": 5})]
    assert read(protocol, calls(protocol, *spellings), max_calls=max_calls) == FIVE


def test_an_action_repeated_line_after_line_is_one_action():
    assert read("json", text(f"{ACTION}\n{ACTION}")) == FIVE


@both
def test_several_calls_come_back_in_order_and_only_if_all_are_valid(protocol):
    def several(*cents):
        return read(protocol, calls(protocol, *[("refund", {"cents": n}) for n in cents]), max_calls=2)

    assert several(6, 5, 6) == CallTools(calls=(SIX, FIVE))
    assert several(5, 6, 7) == Mistake(category="multiple_actions", detail="at most 2 calls are allowed")
    assert several(5, 0) == Mistake(
        category="bad_arguments", detail="in refund, cents must satisfy minimum 1"
    )


def test_the_action_for_several_calls_is_offered_in_the_form_that_is_read():
    action = {
        "action": "call_tools",
        "calls": [call.model_dump(include={"name", "arguments"}) for call in (FIVE, SIX)],
    }
    prompt = build_prompt("json", "", [REFUND], None, max_calls=2)
    assert "call_tools" in prompt.system
    assert compile_schema(prompt.constraint.definition).problem(action) is None
    assert read_action(prompt, text(action)) == CallTools(calls=(FIVE, SIX))
    assert read("json", text(action)).category == "multiple_actions"
    assert build_prompt("native", "", [REFUND], None, max_calls=2).constraint.parallel


def test_a_call_beside_an_answer_or_a_question_runs_nothing():
    asking = calls("native", ("refund", {"cents": 5}), ("ask_user", {"question": "Sure?"}))
    answering = text(ACTION + '{"action": "final", "text": "Done."}')
    assert read("native", asking, max_calls=4) == Mistake(category="multiple_actions")
    assert read("json", answering, max_calls=4) == Mistake(category="multiple_actions")


def test_calls_whose_order_is_lost_run_nothing():
    response = calls("native", ("refund", {"cents": 6}))
    response = response.model_copy(update={"incomplete_calls": (unparsed(json.dumps('{"cents": 5}')),)})
    assert read("native", response, max_calls=2).category == "bad_arguments"


@both
def test_an_agent_that_cannot_ask_is_not_offered_it_and_is_corrected_if_it_tries(protocol):
    for tools in ([], [REFUND]):
        prompt = build_prompt(protocol, "", tools, None, can_ask=False)
        assert "ask_user" not in prompt.system + prompt.constraint.model_dump_json()
        assert read_action(prompt, question(protocol, "Which?")) == Mistake(category="cannot_ask")
    assert build_prompt("native", "", [], None, can_ask=False).constraint.kind == "text"


@both
@pytest.mark.parametrize(
    "name",
    [
        "Refund",
        "re_fund",
        " refund",
        "functions.refund",
        "mcp__shop__refund",
        "tool_refund",
        "refund<|channel|>x",
    ],
)
def test_a_misspelt_name_is_corrected_and_not_run(protocol, name):
    mistake = read(protocol, calls(protocol, (name, {"cents": 5})))
    assert mistake == Mistake(category="misspelt_tool", detail="the name is refund")


@both
@pytest.mark.parametrize("name", ["bulk_refund", "refund_all", "refunds", "."])
def test_another_tools_name_is_never_steered_to_a_visible_one(protocol, name):
    assert read(protocol, calls(protocol, ("Refund", {}), (name, {}))) == HiddenTool(name=name)


@both
def test_a_hidden_tools_name_is_short_and_safe_to_print(protocol):
    hidden = read(protocol, calls(protocol, ("\x1b[2J删除\n" + "x" * 500, {})))
    assert hidden.name == "?[2J删除?" + "x" * 73


@pytest.mark.parametrize(
    "reply",
    [
        '{"name": "refund", "arguments": {"cents": 5}}',
        '{"name": "wipe", "arguments": {}}',
        '{"type": "function", "name": "refund", "parameters": {"cents": 5',
        'I will refund it.\n```json\n{"name": "refund", "parameters": {"cents": 5}}\n```',
        ACTION,
        'One moment.\n<tool_call>\n{"name": "wipe", "arguments": {}}\n</tool_call>\nDone!',
        "<tool_call>\n<function=refund>\n<parameter=cents>5</parameter>\n</function>\n</tool_call>",
        "<tool_call>refund\n<arg_key>cents</arg_key><arg_value>5</arg_value></tool_call>",
        '[TOOL_CALLS]refund[ARGS]{"cents": 5}',
        '<|python_tag|>{"name": "refund"}',
        '<invoke name="refund"><parameter name="cents">5</parameter></invoke>',
        "[refund(cents=5)]",
        "```tool_code\nprint(refund(cents=5))\n```",
        'Thought: pay it back.\nAction: refund\nAction Input: {"cents": 5}',
    ],
)
def test_a_call_written_as_text_is_neither_run_nor_taken_for_the_answer(reply):
    assert read("native", text(reply)) == Mistake(category="call_as_text")


@pytest.mark.parametrize(
    "reply",
    [
        "I used refund(cents=5), and it worked.",
        "Refund (5 cents)",
        "Qwen puts calls in <tool_call> tags.",
        'I sent {"name": "refund", "arguments": {"cents": 5}} and it worked.',
        '{"name": "Ada", "parameters": {"age": 36}}',
        '{"name": "refund", "status": "done"}',
        "```python\nprint(5)\n```",
    ],
)
def test_an_answer_that_only_speaks_of_calls_is_the_answer(reply):
    assert read("native", text(reply)) == Final(text=reply)


@both
@pytest.mark.parametrize("output", [None, RECEIPT])
def test_an_action_in_the_reasoning_runs_nothing_and_the_cause_is_named(protocol, output):
    response = Response(text="", reasoning=ACTION, finish_reason="stop")
    assert "reasoning" in read(protocol, response, output).detail
    assert "reasoning" in read_answer(output, response).detail


def test_typed_output_is_read_as_it_was_meant_for_any_agent():
    meant = Final(text='{"total":3}', output={"total": 3})
    assert read("native", calls("native", ("final_answer", {"total": "3"})), RECEIPT) == meant
    assert read("json", text({"action": "final", "output": '{"total": 3}'}), RECEIPT) == meant
    assert read_answer(RECEIPT, text('```json\n{"total": "3"}\n```')) == meant
    assert read_answer(RECEIPT, text('{"total": 3} {"total": 4}')).category == "bad_format"
    assert read_answer(RECEIPT, text("{}")).category == "bad_output"
    assert read_answer(None, text("```json\n1\n```")) == Final(text="```json\n1\n```")


@both
@pytest.mark.parametrize("category", get_args(MistakeCategory))
def test_every_mistake_has_a_hint_that_gives_its_detail(protocol, category):
    assert "find_order" in wording.hint(protocol, Mistake(category=category, detail="find_order"))


def test_an_agent_with_no_tools_may_answer_with_an_example_of_a_call():
    example = '<tool_call>{"name": "wipe", "arguments": {}}</tool_call>'
    assert read_action(build_prompt("native", "", [], None), text(example)) == Final(text=example)
