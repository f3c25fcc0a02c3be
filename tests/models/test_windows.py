"""Served windows, cut prompts, token counts, and the probe that finds them out."""

import json

import pytest

from jingwei.core.generation import JsonSchema, Message, ModelError, Request, TokenCount
from jingwei.models.model import Model
from jingwei.models.probe import probe
from tests.models.server import CITY, DONE, DROP, TOOLS, answer, ask, call, event, events, plain

ENGLISH = "The parcel left the warehouse this morning and should arrive before the weekend. " * 40
CHINESE = "顾客上周在网上订了一台咖啡机，收到以后发现外壳有裂痕，希望尽快退货。" * 20
NUMBERS = json.dumps([[n * 7919, n / 8] for n in range(100)])


@pytest.fixture
def ollama(server):
    """Like Ollama with 512 tokens, one for each word: it loads on demand and drops what does not fit."""
    loaded = []

    def sizes(body):
        loaded[:] = [{"name": "m:latest", "context_length": 512}]
        return [len(message["content"].split()) for message in body.get("messages", ())]

    def cutting(body):
        kept = sizes(body)
        while sum(kept) > 512 and kept[1:]:
            kept.pop(0)
        return answer(
            usage={"prompt_tokens": min(sum(kept), 512), "completion_tokens": 2}, fingerprint="fp_ollama"
        )

    def native(body):
        if sum(sizes(body)) > 512 and body["truncate"] is False:
            return plain({"error": "the input length exceeds the context length"}, 400)
        return plain({"prompt_eval_count": sum(sizes(body))})

    server.says(cutting)
    server.routes |= {"/api/ps": lambda _: plain({"models": loaded}), "/api/chat": native}
    server.routes["/api/generate"] = lambda body: plain({"done": not sizes(body)})


def words(*counts):
    return Request(messages=[Message(role="user", content="a " * count) for count in counts])


async def test_ollamas_window_is_found_for_a_model_not_yet_loaded_and_is_cached(ollama, server, connect):
    gateway = connect(Model.ollama)
    assert [await gateway.window(), await gateway.window()] == [512, 512]
    assert len(server.bodies("/api/generate")) == 1


@pytest.mark.parametrize("preset", [Model.ollama, None])
@pytest.mark.parametrize("counts", [(3000,), (600, 5), (30, 250, 250), (511,)])
async def test_an_answer_to_a_cut_prompt_is_never_returned(ollama, connect, preset, counts):
    with pytest.raises(ModelError, match="512 tokens") as caught:
        await connect(preset).generate(words(*counts))
    assert caught.value.kind == "context_overflow"


async def test_a_prompt_that_fits_is_answered_and_is_checked_only_when_in_doubt(ollama, server, connect):
    for counts, checks in (((20, 20), 0), ((250, 250), 1)):
        assert (await connect(Model.ollama).generate(words(*counts))).text == "hi"
        assert len(server.bodies("/api/chat")) == checks


async def test_the_window_is_the_smaller_of_declared_and_served(server, connect):
    server.routes["/props"] = plain({"error": "Loading model"}, 503)
    gateway = connect(Model.llamacpp)
    assert await gateway.window() == 8192
    server.routes["/props"] = plain({"default_generation_settings": {"n_ctx": 2048}})
    server.routes["/v1/models"] = plain({"data": [{"id": "m", "max_model_len": 4096}]})
    assert [await gateway.window(), await connect(Model.vllm).window()] == [2048, 4096]
    assert await connect(Model.vllm, context_window=1024).window() == 1024


async def test_the_exact_counter_counts_the_request_that_is_sent(server, connect):
    server.routes["/apply-template"] = lambda body: plain({"prompt": body["messages"][0]["content"]})
    server.routes["/tokenize"] = lambda body: plain({"tokens": list(body["content"])})
    gateway, request = connect(Model.llamacpp, counter="exact", native_tools=True), ask("</s>", TOOLS)
    assert await gateway.count(request) == TokenCount(tokens=5, verified=True)
    await gateway.generate(request)
    assert server.bodies("/apply-template") == server.bodies()


async def test_a_count_survives_one_dropped_connection(server, connect):
    replies = iter([DROP, plain({"prompt": "a"})])
    server.routes |= {"/apply-template": lambda _: next(replies), "/tokenize": plain({"tokens": [1]})}
    assert (await connect(Model.llamacpp, counter="exact").count(ask())).tokens == 1


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 21}])
async def test_a_gross_cut_is_seen_even_behind_a_proxy(send, usage):
    error = await send(
        answer(usage=usage, fingerprint="fp_ollama"), ask("apple " * 3000), context_window=1024
    )
    assert error.kind == "context_overflow"


async def test_a_hosts_counter_replaces_the_estimate(connect):
    async def verified(request):
        return TokenCount(tokens=len(request.messages), verified=True)

    assert await connect(counter=verified).count(ask()) == TokenCount(tokens=1, verified=True)
    assert await connect(counter=lambda _: 7).count(ask()) == TokenCount(tokens=7)


# The counts are llama.cpp's for SmolLM2, template included.
@pytest.mark.parametrize(
    ("text", "real"), [(ENGLISH, 591), (CHINESE, 1250), (NUMBERS, 1457)], ids=["en", "zh", "numbers"]
)
async def test_the_estimate_is_above_a_real_tokenizers_count_but_not_far(connect, text, real):
    count = await connect().count(ask(text))
    assert real <= count.tokens < real * 1.5 and not count.verified


@pytest.mark.parametrize("constraint", [TOOLS, JsonSchema(definition=CITY)])
async def test_the_estimate_includes_schemas(connect, constraint):
    assert (await connect().count(ask(constraint=constraint))).tokens > (
        await connect().count(ask())
    ).tokens + 20


async def calibrated(server, gateway, text, factor):
    """How the estimates of `text` and of numbers move once `text` is reported at `factor` times its own."""
    before = [(await gateway.count(ask(sample))).tokens for sample in (text, NUMBERS)]
    server.says(answer(usage={"prompt_tokens": int(before[0] * factor)}))
    for _ in range(5):
        await gateway.generate(ask(text))
    after = [(await gateway.count(ask(sample))).tokens for sample in (text, NUMBERS)]
    return [new / old for new, old in zip(after, before, strict=True)]


async def test_the_estimate_follows_reported_usage(server, connect):
    assert 1.5 <= (await calibrated(server, connect(), ENGLISH, 1.5))[0] < 1.7


async def test_cheap_chinese_does_not_make_numbers_look_cheap(server, connect):
    chinese, numbers = await calibrated(server, connect(), CHINESE, 0.4)
    assert 0.4 <= chinese < 0.5 and numbers == 1


@pytest.mark.parametrize("factor", [0, 0.01, 0.2, 5, 10**6])
async def test_bogus_usage_cannot_wreck_the_estimate(server, connect, factor):
    assert all(0.84 < moved <= 2 for moved in await calibrated(server, connect(), ENGLISH, factor))


def capable(body):
    """Applies a schema. It calls tools, too, but not in a stream."""
    text = '{"heron":"grey"}' if "response_format" in body else "hi"
    if body["stream"]:
        return events([event("stop", content=text), DONE])
    return answer(text, tool_calls=[call("get_weather")] if "tools" in body else None)


async def test_the_probe_gives_a_line_that_declares_what_works(server):
    server.says(capable)
    server.routes["/v1/models"] = plain({"data": [{"id": 'a"b', "owned_by": "llamacpp"}]})
    server.routes["/props"] = plain({"default_generation_settings": {"n_ctx": 600}})
    findings = await probe(server.root)
    model = eval(findings.line)
    assert (model.server, model.name, model.base_url, model.context_window) == (
        "llamacpp",
        'a"b',
        server.url,
        600,
    )
    assert (model.native_tools, model.action_protocol(), model.streams) == ("complete", "json", True)


async def test_the_probe_sees_through_a_server_that_accepts_everything_and_does_nothing(server):
    findings = await probe(server.url, "m", "secret")
    assert not (findings.stream or findings.json_schema or findings.native_tools or findings.server)
    assert len(findings.notes) == 3 and "secret" not in repr(findings)
