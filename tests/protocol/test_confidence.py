import math

import pytest

from jingwei.core.actions import CallTool
from jingwei.core.confidence import with_confidence
from jingwei.core.generation import Response, TokenChoice, ToolDefinition
from jingwei.core.protocol import build_prompt

TOOLS = [ToolDefinition(name=name, parameters={"type": "object"}) for name in ("pay", "pay_back", "look")]
JSON, NATIVE = (build_prompt(protocol, "", TOOLS, None) for protocol in ("json", "native"))
PAY = CallTool(name="pay", arguments={"to": "Ada", "cents": 25})


def token(part):
    """Text that the model was sure of, or (text, its probability, the other likely tokens)."""
    text, chance, others = (part, 1, {}) if isinstance(part, str) else (*part, {})[:3]
    top = tuple(TokenChoice(token=other, logprob=math.log(p)) for other, p in others.items())
    return TokenChoice(token=text, logprob=math.log(chance), top=top)


def measure(*parts, prompt=JSON, calls=(PAY,), writes=("pay", "pay_back", "look"), **fields):
    tokens = tuple(map(token, parts))
    fields.setdefault("text", "".join(one.token for one in tokens) if prompt is JSON else None)
    measured = with_confidence(prompt, Response(logprobs=tokens, **fields), calls, writes)
    found = [call.confidence for call in measured]
    return found[0] if len(calls) == 1 else found


def action(opening='{"', call="call", name="pay", closing='",', key="to", to="Ada", cents="25"):
    head = (opening, 'action": "', call, '_tool", "name": "', name, closing, ' "arguments": {"')
    return (*head, key, '": "', to, '", "cents": ', cents, "}}")


def test_confidence_is_the_product_of_the_choice_the_name_and_the_values():
    parts = action(
        call=("call", 0.8, {"final": 0.2}),
        name=("pay", 0.5, {"look": 0.5}),
        to=("Ada", 0.5),
        cents=("25", 0.9),
    )
    assert measure(*parts) == pytest.approx(0.8 * 0.5 * 0.5 * 0.9)


def test_punctuation_and_the_names_of_arguments_do_not_count():
    assert measure(*action(opening=('{"', 0.01), key=("to", 0.01))) == 1


def test_a_choice_is_weighed_only_against_what_the_grammar_allows():
    assert measure(*action(call=("call", 0.3, {"compute": 0.6, "final": 0.05, "ask": 0.05}))) == 0.75


def test_a_choice_that_the_grammar_forced_is_doubtful_though_no_rival_is_listed():
    assert measure(*action(call=("call", 0.001, {"compute": 0.9, "run": 0.099}))) == 0.01


def test_a_tool_that_only_reads_is_no_rival():
    assert measure(*action(name=("pay", 0.5, {"look": 0.5})), writes=["pay"]) == 1


def test_two_names_with_one_beginning_are_told_apart_where_they_part():
    assert measure(*action(name=("pay", 1, {"look": 1e-9}), closing=('",', 0.6, {"_": 0.4}))) == 0.6


def test_another_way_to_spell_the_same_word_is_no_rival():
    assert measure(*action(call=("call", 0.5, {"ca": 0.4, "final": 0.1}))) == pytest.approx(0.8333)


def test_without_probabilities_or_with_a_token_left_out_it_is_unknown():
    text = "".join(action())
    assert measure(text=text) is None
    assert measure(*action(cents="2"), text=text) is None
    assert measure(prompt=NATIVE) is None
    assert measure('{"name": "pay", "arguments": {"to": "", "cents": 25}}', prompt=NATIVE) is None


@pytest.mark.parametrize("pieces", [("王", "芳"), ("\\xe7\\x8e", "\\x8b芳"), ("\ufffd", "\ufffd")])
def test_chinese_is_measured_however_the_server_spells_parts_of_characters(pieces):
    parts = action()
    parts = (*parts[:9], *((piece, 0.5) for piece in pieces), *parts[10:])
    call = CallTool(name="pay", arguments={"to": "王芳", "cents": 25})
    assert measure(*parts, calls=[call], text="".join(action(to="王芳"))) == 0.25


def test_a_draft_in_the_reasoning_is_not_taken_for_the_call():
    final = action(to=("Ada", 0.4))
    draft = "Perhaps " + "".join(action()) + " will do."
    assert measure("<think>", draft, "</think>", *final, reasoning=draft, text="".join(action())) == 0.4


@pytest.mark.parametrize(
    ("before", "between", "after"),
    [
        ('\n{"name": "', '", "arguments": {"to": "', '", "cents": 25}}\n</tool_call>'),
        ("\n<function=", ">\n<parameter=to>\n", "\n</parameter>\n<parameter=cents>\n25\n</parameter>"),
        ("", '[ARGS]{"to": "', '", "cents": 25}'),
    ],
)
def test_a_native_call_is_measured_in_any_templates_format(before, between, after):
    parts = (("I will pay.", 0.01), ("<tool_call>", 0.8), before, "pay", between, ("Ada", 0.5), after)
    assert measure(*parts, prompt=NATIVE, text="I will pay.") == 0.4


def test_each_of_several_calls_has_its_own_confidence():
    one = ('{"name": "pay", "arguments": {"to": "', ("Ada", 0.5), '", "cents": 25}}, ')
    two = ('{"name": "pay", "arguments": {"to": "', ("Bo", 0.25), '", "cents": 25}}]}')
    calls = [PAY, CallTool(name="pay", arguments={"to": "Bo", "cents": 25})]
    opening = ('{"action": "', ("call", 0.8, {"final": 0.2}), '_tools", "calls": [')
    assert measure(*opening, *one, *two, calls=calls) == [0.4, 0.2]
