"""What servers send back, over real HTTP. wire/ holds replies of llama.cpp b9222 and Ollama 0.24.0."""

import itertools
import json
import random
from pathlib import Path

import pytest

from jingwei.core.generation import Message, Request, TokenUsage
from tests.models.server import DONE, DROP, HANG, TOOLS, Reply, answer, ask, call, event, events, plain


def recorded(name):
    status, _, body = (Path(__file__).parent / "wire" / f"{name}.txt").read_bytes().partition(b"\n")
    return events([body]) if body.startswith(b"data") else Reply([body], int(status))


@pytest.mark.parametrize(
    ("name", "kind", "transient", "words"),
    [
        ("llamacpp-context-overflow", "context_overflow", False, "2048 tokens"),
        ("llamacpp-bad-json", "server", False, "parse error"),
        ("llamacpp-loading-chat", "transport", True, "Loading model"),
        ("llamacpp-schema-grammar-fail-stream", "server", False, "at pos 22."),
        ("llamacpp-server-dies-stream", "transport", True, "no ending"),
        ("llamacpp-tooltmpl-tools-cut", "incomplete", False, "max_output_tokens"),
        ("ollama-tools-auto", "server", False, "json_schema=True"),
        ("ollama-unknown-model", "server", False, "not found"),
        ("ollama-context-overflow-history", "context_overflow", False, "cut the prompt"),
    ],
)
async def test_a_recorded_failure_is_typed_and_does_not_quote_the_output(send, name, kind, transient, words):
    error = await send(recorded(name), ask("apple " * 600))
    assert (error.kind, error.transient) == (kind, transient)
    assert words in str(error) and "Paris" not in repr(error)


@pytest.mark.parametrize("name", ["llamacpp", "ollama"])
async def test_a_recorded_stream_gives_its_call(send, name):
    (made,) = (await send(recorded(f"{name}-tooltmpl-tools-auto-stream"))).tool_calls
    assert (made.name, made.arguments) == ("get_weather", {"city": "Paris"})


async def test_a_line_separator_in_text_does_not_split_an_event(send):
    assert json.loads((await send(recorded("llamacpp-u2028-stream"))).text) == {"t": "a\u2028b"}


async def test_usage_is_asked_for_and_read_past_the_finish_reason(send, server):
    usage = b'data: {"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":0}}\n\n'
    response = await send(events([event(content="a"), event("stop"), usage, DONE]))
    assert response.usage == TokenUsage(input_tokens=7, output_tokens=0, total_tokens=None)
    assert server.bodies()[0]["stream_options"] == {"include_usage": True}


async def test_nonsense_usage_is_unknown(send):
    usage = {"prompt_tokens": -1, "completion_tokens": "3", "total_tokens": 10**30}
    assert (await send(answer(usage=usage))).usage == TokenUsage()


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ([DROP], "transport"),
        ([], "transport"),
        ([DONE], "incomplete"),
        ([b'data: {"error":{"message":"invalid grammar"}}\n\n'], "server"),
        ([b"event: error\ndata: overloaded\n\n"], "transport"),
        ([b"data: {broken\n\n"], "protocol"),
        ([b'data: {"choices":[{"delta":{"content":"\xff"}}]}\n\n'], "protocol"),
        ([event("length"), event("stop"), DONE], "incomplete"),
    ],
)
async def test_a_stream_that_ends_badly_fails_and_keeps_its_fragments(send, ending, kind):
    error = await send(events([event(content="So"), event(tool_calls=[call(arguments='{"ci')]), *ending]))
    assert (error.kind, error.response.text) == (kind, "So")
    assert not error.response.tool_calls and error.response.incomplete_calls[0].arguments == '{"ci'


async def test_a_stream_left_open_after_its_end_still_answers(send):
    assert (await send(events([event("stop", content="a"), DONE, HANG]))).text == "a"


@pytest.mark.parametrize("reply", [events(itertools.repeat(b": alive\n\n")), events([HANG])])
async def test_the_deadline_holds_against_keep_alives_and_withheld_headers(send, reply):
    assert (await send(reply, timeout=0.1)).kind == "timeout"


@pytest.mark.parametrize("make", [Reply, events])
async def test_an_endless_reply_stops_at_the_size_limit(send, make):
    assert "8 MiB" in str(await send(make(itertools.repeat(b"x" * 2**20))))


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_response_holds_at_most_32_calls(send, streamed):
    def reply(count):
        calls = [call(id=f"c{n}", index=n) for n in range(count)]
        return events([event("stop", tool_calls=calls), DONE]) if streamed else answer(tool_calls=calls)

    assert len((await send(reply(32))).tool_calls) == 32
    assert "more than 32" in str(await send(reply(33)))


async def test_calls_are_accepted_with_stop_but_never_with_length(send):
    assert (await send(answer(None, "stop", tool_calls=[call()]))).finish_reason == "tool_calls"
    assert (await send(answer(None, "length", tool_calls=[call()]))).kind == "incomplete"


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (answer(finish="content_filter"), "incomplete"),
        (answer(None, refusal="No."), "incomplete"),
        (answer(finish="abort"), "incomplete"),
        (answer(finish=None), "incomplete"),
        (answer(None, "tool_calls"), "protocol"),
        (answer(None, "tool_calls", tool_calls=[call(arguments='{"city":"}')]), "incomplete"),
        (answer(None, "tool_calls", tool_calls=[call(name="")]), "protocol"),
        (answer(None, "tool_calls", tool_calls=[call(arguments={"n": float("nan")})]), "protocol"),
        (answer("\ud800"), "protocol"),
        (answer(7), "protocol"),
        (plain({"choices": []}), "protocol"),
        (plain([]), "protocol"),
        (Reply([b"[" * 100_000]), "protocol"),
        (Reply([b"<html>"]), "protocol"),
    ],
)
async def test_an_unusable_reply_is_a_permanent_typed_failure(send, reply, kind):
    error = await send(reply)
    assert (error.kind, error.transient) == (kind, False)


@pytest.mark.parametrize("arguments", ['{"a":NaN}', '{"a":1,"a":2}', "[1]", "{'a':1}", '{"a":"\\ud800"}'])
async def test_whole_but_unacceptable_arguments_come_back_unrepaired(send, arguments):
    response = await send(answer(None, "tool_calls", tool_calls=[call(arguments=arguments)]))
    assert not response.tool_calls
    assert [(made.arguments, made.cut) for made in response.incomplete_calls] == [(arguments, False)]


@pytest.mark.parametrize(("given", "read"), [({"city": "Oslo"}, {"city": "Oslo"}), ("", {}), (None, {})])
async def test_arguments_may_be_an_object_or_empty(send, given, read):
    assert (await send(answer(tool_calls=[call(arguments=given)]))).tool_calls[0].arguments == read


A, B, END = '{"city":', '"Oslo"', "}"


@pytest.mark.parametrize(
    "fragments",
    [
        [call("weather", A, id="a"), call("", B + END), call("time", id="b")],
        [call("weather", A, id="a", index=0), call(None, B + END, index=0), call("time", id="b", index=0)],
        [
            call("weather", A, id="a", index=0),
            call("", B + END, id="x", index=0),
            call("time", id="b", index=1),
        ],
        [
            call("weather", A, index=0),
            call("time", A, index=1),
            *(call("", B + END, index=n) for n in (0, 1)),
        ],
        [call("weather", A, id="a"), call("weather", B + END, id="a"), call("time", id="b")],
        [call("wea", "", index=0), call("ther", index=0), call("time", index=1)],
        [call("weather", id=""), call("time", id="")],
        [call("weather", id="a", index=0), call("time", id="a", index=1)],
    ],
)
async def test_fragments_find_their_call_however_they_are_labelled(send, fragments):
    response = await send(events([*(event(tool_calls=[f]) for f in fragments), event("tool_calls"), DONE]))
    assert [(c.name, c.arguments["city"]) for c in response.tool_calls] == [
        ("weather", "Oslo"),
        ("time", "Oslo"),
    ]
    assert len({made.id for made in response.tool_calls} - {""}) == 2


async def test_several_calls_are_all_reported_though_one_was_asked_for(send, server):
    response = await send(answer(tool_calls=[call(), call()]), ask(constraint=TOOLS))
    assert server.bodies()[0]["parallel_tool_calls"] is False and len(response.tool_calls) == 2


@pytest.mark.parametrize(
    "message",
    [
        {"content": "Yes", "reasoning": "hm"},
        {"content": "Yes", "reasoning_content": "hm"},
        {"content": "\n<think>\nhm\n</think>\n\nYes"},
        {"content": "hm\n</think>\n\nYes"},
    ],
)
async def test_reasoning_is_kept_apart_from_the_answer(send, message):
    response = await send(answer(**message))
    assert (response.reasoning, response.text) == ("hm", "Yes")


@pytest.mark.parametrize("text", ['{"text":"a</think>b"}', "Close it with </think> as usual."])
async def test_a_think_tag_inside_an_answer_is_left_alone(send, text):
    assert (await send(answer(text))).text == text


async def test_a_reserve_spent_on_reasoning_is_named(send):
    assert "all on reasoning" in str(await send(answer("<think>hm", "length")))


async def test_reasoning_and_signatures_are_sent_back(send, server):
    signed = call(id="a", extra_content={"signature": "s"})
    got = await send(answer(None, tool_calls=[signed], reasoning_content="hm"))
    echo = Message(role="assistant", tool_calls=got.tool_calls, provider_fields=got.provider_fields)
    await send(
        answer(), Request(messages=(*ask().messages, echo, Message(role="tool", call_id="a", content="ok")))
    )
    sent = server.bodies()[1]["messages"][1]
    assert (sent["reasoning_content"], sent["tool_calls"][0]["extra_content"]) == ("hm", {"signature": "s"})


async def test_a_missing_v1_is_named(send, server):
    server.routes["/chat/completions"] = plain({"error": "Unexpected endpoint or method."})
    assert "needs /v1" in str(await send(answer(), base_url=server.root, stream=True))


async def test_plain_json_in_reply_to_a_stream_request_is_named(send):
    assert "stream=False" in str(await send(answer(), stream=True))


async def test_a_rate_limit_says_when_to_retry_and_a_spent_quota_says_not_to(send):
    rate = await send(plain({"error": {"message": "Slow down"}}, 429, retry_after="7"))
    dated = await send(plain({}, 503, retry_after="Wed, 21 Oct 2015 07:28:00 GMT"))
    quota = await send(plain({"error": {"message": "No", "code": "insufficient_quota"}}, 429))
    assert (rate.transient, rate.retry_after, dated.retry_after, quota.transient) == (True, 7, 0, False)


async def test_a_dropped_connection_is_transient_and_is_not_retried_here(send, server):
    assert (await send(DROP)).transient and len(server.requests) == 1


async def test_a_server_message_is_short_printable_and_free_of_the_key(send):
    error = await send(plain({"error": "Bad key hunter2\x1b[2J " + "x" * 9999}, 401), api_key="hunter2")
    assert "hunter2" not in str(error) and str(error).isprintable() and len(str(error)) < 500


async def test_a_server_that_is_down_is_named_with_the_next_step(send, server):
    await server.stop()
    error = await send(answer(), server="ollama")
    assert error.transient and server.url in str(error) and "ollama serve" in str(error)


def pieces(dice, whole):
    cuts = sorted(dice.sample(range(1, len(whole)), dice.randrange(min(len(whole), 30))))
    return [whole[start:end] for start, end in itertools.pairwise([0, *cuts, len(whole)])]


@pytest.mark.parametrize("seed", range(40))
async def test_any_cutting_of_a_stream_gives_the_response_of_the_whole(send, seed):
    dice, deltas = random.Random(seed), []
    text = "<think>a < b</think>" + "".join(dice.choices('精卫🐦\u2028\r\n\0 <a\\"', k=20))
    arguments = json.dumps({"city": text}, ensure_ascii=False)
    whole = await send(answer(text, "tool_calls", tool_calls=[call(arguments=arguments, id="a")]))
    parts = [event(content=piece) for piece in pieces(dice, text)]
    parts += [b": alive\n\n", event(tool_calls=[call(arguments="", id="a", index=0)])]
    parts += [event(tool_calls=[call("", piece, index=0)]) for piece in pieces(dice, arguments)]
    wire = b"".join([*parts, event("tool_calls"), DONE]).replace(b"\n", dice.choice([b"\n", b"\r\n", b"\r"]))
    assert await send(events(pieces(dice, wire)), on_delta=deltas.append) == whole
    joined = [("".join(d.text for d in deltas if d.kind == k)) for k in ("reasoning", "text", "tool_call")]
    assert joined == ["a < b", whole.text, arguments]
