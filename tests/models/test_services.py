"""The rules and habits of hosted services and proxies, each on a server that imitates it."""

import json

import pytest

from jingwei.core.generation import (
    JsonSchema,
    Message,
    NativeTools,
    Request,
    TokenUsage,
    ToolCall,
    ToolDefinition,
)
from jingwei.models.model import Model
from tests.models.server import CITY, DONE, TOOLS, Onlooker, answer, ask, call, event, events, plain

REQUIRED = TOOLS.model_copy(update={"choice": "required"})
USER = Message(role="user", content="Hi")
QUOTA = "You exceeded your current quota, please check your plan and billing details."


def complaint(message, status=400, **details):
    return plain({"error": {"message": message, **details}}, status)


def exchange(**fields):
    made = ToolCall(id="a", name="weather", arguments={}, provider_fields=fields.pop("call_fields", {}))
    return Message(role="assistant", tool_calls=(made,), **fields), Message(
        role="tool", call_id="a", content="ok"
    )


def assistants(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


RULES = {
    "openai_newest": (
        lambda body: body.get("reasoning_effort") != "none",
        "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
        "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    ),
    "openai_o_series": (
        lambda body: "parallel_tool_calls" in body,
        "Unsupported parameter: 'parallel_tool_calls' is not supported with this model.",
    ),
    "azure_reasoning": (
        lambda body: "max_tokens" in body,
        "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
    ),
    "mistral_stream_options": (
        lambda body: "stream_options" in body,
        {"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"], "msg": "Extra inputs"}]},
    ),
    "deepseek_choice": (
        lambda body: body["tool_choice"] != "auto",
        "Thinking mode does not support this tool_choice",
    ),
    "deepseek_reasoning": (
        lambda body: any("reasoning_content" not in message for message in assistants(body)),
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
    ),
    "gemini_after_another_model": (
        lambda body: "extra_content" not in assistants(body)[0]["tool_calls"][0],
        "Function call is missing a thought_signature in functionCall parts.",
    ),
    "no_logprobs": (lambda body: "logprobs" in body, "`logprobs` is not supported with this model"),
}


@pytest.mark.parametrize("names", [*([name] for name in RULES), list(RULES)], ids=[*RULES, "all"])
async def test_a_refused_field_is_given_up_once_and_for_all(server, connect, names):
    def service(body):
        for broken, words in map(RULES.get, names):
            if broken(body):
                return complaint(words)
        return events([event("tool_calls", tool_calls=[call()]), DONE])

    server.says(service)
    gateway = connect(stream=True, logprobs=True)
    request = Request(messages=(USER, *exchange(), USER), constraint=REQUIRED, logprobs=True)
    for _ in range(2):
        assert (await gateway.call(request, Onlooker())).tool_calls[0].arguments == {"city": "Oslo"}
    assert len(server.bodies()) == len(names) + 2 and len(gateway.options["dialect"]) == len(names)


async def test_a_refusal_that_nothing_can_answer_is_not_sent_again(send, server):
    refusal = complaint(RULES["openai_newest"][1])
    error = await send(refusal, ask(constraint=TOOLS), options={"reasoning_effort": "high"})
    assert error.kind == "server" and 'api="responses"' in str(error) and len(server.bodies()) == 1


async def test_a_model_that_must_reason_is_told_which_extra_it_needs(send):
    def always_reasons(body):
        if "reasoning_effort" in body:
            return complaint("Unsupported value: 'reasoning_effort' does not support 'none' with this model.")
        return complaint(RULES["openai_newest"][1])

    assert "`openai` extra" in str(await send(always_reasons, ask(constraint=TOOLS)))


async def test_reasoning_goes_back_on_answers_only_to_a_server_that_wants_it(server, connect):
    past = Message(role="assistant", content="Hello", reasoning="A greeting.", model="m")
    request = Request(messages=(USER, past, USER))
    await connect().generate(request)
    broken, words = RULES["deepseek_reasoning"]
    server.says(lambda body: complaint(words) if broken(body) else answer())
    await connect().generate(request)
    assert [assistants(body)[0].get("reasoning_content") for body in server.bodies()] == [
        None,
        None,
        "A greeting.",
    ]


@pytest.mark.parametrize(("writer", "sent"), [("m", True), (None, True), ("another", False)])
async def test_signatures_go_only_to_the_model_that_made_them_and_go_unchanged(send, server, writer, sent):
    details = [{"text": "<s> signed", "signature": "signed"}]
    fields = {"provider_fields": {"reasoning_details": details}, "call_fields": {"extra_content": "signed"}}
    await send(answer(), Request(messages=(USER, *exchange(model=writer, **fields))))
    assert json.dumps(server.bodies()).count("signed") == 3 * sent
    assert assistants(server.bodies()[0])[0].get("reasoning_details", details) == details


async def test_every_array_has_items_except_where_a_grammar_would_misread_them(server, connect):
    pair = {"type": "array", "prefixItems": [{"type": "string"}, {"$ref": "#/$defs/list"}]}
    schema = {
        "properties": {"pair": pair},
        "$defs": {"list": {"type": "array"}},
        "additionalProperties": False,
    }
    request = ask(constraint=NativeTools(tools=(ToolDefinition(name="t", parameters=schema),)))
    await connect(Model.openai).generate(request)
    await connect(Model.llamacpp, native_tools=True).generate(request)
    hosted, local = (body["tools"][0]["function"]["parameters"] for body in server.bodies())
    assert hosted["properties"]["pair"]["items"] == {"anyOf": pair["prefixItems"]}
    assert hosted["$defs"]["list"]["items"] == {} and local["properties"]["pair"] == pair


async def test_several_calls_are_asked_for_only_when_they_are_wanted(send, server):
    for constraint in (TOOLS, TOOLS.model_copy(update={"parallel": True})):
        await send(answer(), ask(constraint=constraint))
    assert [body["parallel_tool_calls"] for body in server.bodies()] == [False, True]


THOUGHT = "The customer wants a refund, so I should look the order up first. " * 20


@pytest.mark.parametrize("preset", [Model.ollama, None])
async def test_thinking_that_ollama_counts_as_prompt_is_charged_as_output_and_teaches_nothing(
    server, connect, preset
):
    usage = {"prompt_tokens": 300 + 280, "completion_tokens": 7}
    server.says(answer('{"city":"Oslo"}', reasoning=THOUGHT, usage=usage, fingerprint="fp_ollama"))
    gateway, request = connect(preset), ask("word " * 270, JsonSchema(definition=CITY))
    before = await gateway.count(request)
    used = (await gateway.generate(request)).usage
    assert await gateway.count(request) == before
    assert used.input_tokens + used.output_tokens == 587 and 240 < used.reasoning_tokens < 320


async def test_an_ollama_that_counts_thinking_as_output_is_believed(server, connect):
    usage = {"prompt_tokens": 300, "completion_tokens": 287}
    server.says(answer('{"city":"Oslo"}', reasoning=THOUGHT, usage=usage))
    response = await connect(Model.ollama).generate(ask("word " * 270, JsonSchema(definition=CITY)))
    assert response.usage == TokenUsage(input_tokens=300, output_tokens=287)


@pytest.mark.parametrize(
    ("shown", "settings", "sent"),
    [
        ({"parameters": 'stop   "<s>"\ntemperature     0.6\ntop_p   0.95'}, {}, (0.6, 0.95)),
        ({"parameters": "temperature 0.6"}, {"temperature": 0, "options": {"top_p": 0.5}}, (0, 0.5)),
        ({"template": "x"}, {}, (0.8, 0.9)),
    ],
)
async def test_ollama_is_sent_the_models_own_sampling_unless_the_host_sets_it(
    server, connect, shown, settings, sent
):
    server.routes["/api/show"] = plain(shown)
    gateway = connect(Model.ollama, **settings)
    for _ in range(2):
        await gateway.generate(ask())
    assert [(body["temperature"], body["top_p"]) for body in server.bodies()] == [sent, sent]
    assert len(server.bodies("/api/show")) == 1 and gateway.options["top_p"] == sent[1]


def gemini_quota(limit):
    details = [{"violations": [{"quotaId": f"GenerateRequests{limit}PerProject"}]}, {"retryDelay": "34s"}]
    return plain([{"error": {"code": 429, "message": QUOTA, "details": details}}], 429)


@pytest.mark.parametrize(
    ("reply", "transient", "retry_after"),
    [
        (gemini_quota("PerMinute"), True, 34),
        (complaint(f"{QUOTA} See: /error-code#token-limit", 429, code="insufficient_quota"), True, None),
        (gemini_quota("PerDay"), False, None),
        (complaint(QUOTA, 429, code="insufficient_quota"), False, None),
    ],
)
async def test_a_limit_for_each_minute_is_told_from_a_spent_quota(send, reply, transient, retry_after):
    error = await send(reply)
    assert (error.transient, error.retry_after) == (transient, retry_after)


@pytest.mark.parametrize(
    ("details", "counts"),
    [
        ({"total_tokens": 1016}, (616, None, 572)),
        ({"total_tokens": 1016, "completion_tokens_details": {"reasoning_tokens": 572}}, (616, None, 572)),
        ({"total_tokens": 444, "completion_tokens_details": {"reasoning_tokens": 30}}, (44, None, 30)),
        ({"prompt_tokens_details": {"cached_tokens": 256}}, (44, 256, None)),
        ({"prompt_cache_hit_tokens": 128}, (44, 128, None)),
    ],
)
async def test_reasoning_is_always_part_of_the_output_and_cached_tokens_are_kept(send, details, counts):
    usage = (await send(answer(usage={"prompt_tokens": 400, "completion_tokens": 44, **details}))).usage
    assert (usage.output_tokens, usage.cached_tokens, usage.reasoning_tokens) == counts


async def test_streamed_blocks_of_reasoning_are_put_together_with_their_signatures(send):
    def piece(index, kind="text", **fields):
        return {"type": f"reasoning.{kind}", "index": index, **fields}

    pieces = [piece(0, text="Let me ", signature=""), piece(0, text="see."), piece(0, signature="s0")]
    pieces += [piece(1, text="More."), piece(1, "encrypted", data="a"), piece(1, "encrypted", data="b")]
    response = await send(events([*(event(reasoning_details=[p]) for p in pieces), event("stop"), DONE]))
    assert response.provider_fields["reasoning_details"] == [
        piece(0, text="Let me see.", signature="s0"),
        *pieces[3:],
    ]


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (
            complaint("Provider returned error", metadata={"raw": '{"error":{"message":"Bad signature"}}'}),
            "server",
            "Bad signature",
        ),
        (
            complaint("Provider returned error", metadata={"raw": "prompt is too long"}),
            "context_overflow",
            "",
        ),
        (
            complaint("Failed to call a function.", code="tool_use_failed", failed_generation="x"),
            "unparsed_call",
            "",
        ),
        (plain({"error": "error parsing tool call: raw='{\"private', err=x"}, 500), "unparsed_call", ""),
        (complaint("Failed to parse input at pos 9: private", 500), "unparsed_call", ""),
        (answer(None, "function_call_filter: MALFORMED_FUNCTION_CALL"), "unparsed_call", ""),
        (
            plain([{"error": {"message": "The input token count (9) exceeds the maximum"}}], 400),
            "context_overflow",
            "",
        ),
        (complaint("the input token count is 9 but model only supports up to 8"), "context_overflow", ""),
        (complaint("input length and `max_tokens` exceed context limit: 5 + 4 > 8"), "context_overflow", ""),
        (
            complaint("context length is only 8 tokens, resulting in a maximum input length of 8"),
            "context_overflow",
            "",
        ),
    ],
)
async def test_a_failure_is_known_in_each_services_words(send, reply, kind, words):
    error = await send(reply, ask(constraint=TOOLS))
    assert error.kind == kind and words in str(error) and "private" not in str(error)


async def test_reasoning_that_is_a_part_of_the_content_is_kept_apart(send):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
    response = await send(answer([thought, {"type": "text", "text": "Yes."}]))
    assert (response.reasoning, response.text) == ("Hmm.", "Yes.")


@pytest.mark.parametrize(
    ("fragments", "arguments"),
    [
        (["{}", '{"city":', '"Oslo"}'], {"city": "Oslo"}),
        (['{"city":', '"Oslo"}', '{"city":"Oslo"}'], {"city": "Oslo"}),
        (['{"ci', '{"city":', '{"city":"Oslo"}'], {"city": "Oslo"}),
        (["null"], {}),
        (['{"a":', '{"a":1}', "}"], {"a": {"a": 1}}),
        (['{"a":', '{"a":1}'], None),
        (['{"city":"Oslo"}', '{"city":"Rome"}'], None),
    ],
)
async def test_arguments_that_a_stream_repeats_are_read_only_if_they_have_one_meaning(
    send, fragments, arguments
):
    parts = [
        event(tool_calls=[call("" if at else "weather", part, index=0)]) for at, part in enumerate(fragments)
    ]
    outcome = await send(events([*parts, event("tool_calls"), DONE]))
    made = getattr(outcome, "response", outcome).tool_calls
    assert [one.arguments for one in made] == ([] if arguments is None else [arguments])


async def test_a_header_reaches_the_server_and_nothing_else(server, connect):
    server.says(complaint("The key azure-secret is wrong", 401))
    gateway, witness = connect(headers={"api-key": "azure-secret", "user-agent": "mine"}), Onlooker()
    with pytest.raises(Exception, match="is wrong"):
        await gateway.call(ask(), witness)
    assert (server.headers[0]["api-key"], server.headers[0]["user-agent"]) == ("azure-secret", "mine")
    assert "secret" not in f"{witness.error} {gateway.model!r} {gateway.options}"


async def test_log_probabilities_are_asked_for_only_when_wanted_and_are_never_recorded(send, server):
    def chunk(token):
        entry = {"token": token, "logprob": -0.5, "top_logprobs": [{"token": "x", "logprob": -1}, "junk"]}
        choice = {"delta": {"content": token}, "logprobs": {"content": [entry]}}
        return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()

    reply = events([chunk("a"), chunk("b"), event("stop"), DONE])
    wanted = await send(reply, ask(logprobs=True), logprobs=True)
    others = [await send(reply, ask(), logprobs=True), await send(reply, ask(logprobs=True))]
    assert [(c.token, c.logprob, [t.token for t in c.top]) for c in wanted.logprobs] == [
        ("a", -0.5, ["x"]),
        ("b", -0.5, ["x"]),
    ]
    assert ["logprobs" in body for body in server.bodies()] == [True, False, False]
    assert not any(other.logprobs for other in others) and "logprobs" not in wanted.model_dump()
