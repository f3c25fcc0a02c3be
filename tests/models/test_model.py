"""Presets, prices and fallbacks, as they are declared. Nothing here makes a call to a model."""

import subprocess
import sys

import pytest

from jingwei import ConfigError, Model, Prices
from tests.models.server import ask, plain

URL = "http://127.0.0.1:9/v1"
PRICES = Prices(input=2, output=10, cached_input=0.5)


def test_cached_input_has_its_own_price_if_one_is_given():
    assert PRICES.cost(1_000_000, 100_000, cached_tokens=400_000) == pytest.approx(1.2 + 0.2 + 1)
    assert Prices(input=2, output=10).cost(1_000_000, 0, cached_tokens=400_000) == 2
    assert PRICES.cost(10, 0, cached_tokens=99) == PRICES.cost(10, 0, cached_tokens=10)


@pytest.mark.parametrize("price", [-1, float("nan"), "2", None, True])
def test_a_price_must_be_an_amount(price):
    with pytest.raises(ConfigError, match="output"):
        Prices(input=1, output=price)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"native_tools": True}, "native_tools"),
        ({"images": True}, "images"),
        ({"prices": PRICES}, "prices"),
    ],
)
def test_every_fallback_in_a_chain_must_do_what_the_first_model_does(settings, cause):
    with pytest.raises(ConfigError, match=f"fallback 'weak' does not declare {cause}"):
        Model.ollama("first", fallback=Model.ollama("weak"), **settings)
    last = Model.ollama("last", **settings)
    first = Model.ollama("first", fallback=Model.vllm("second", fallback=last, **settings), **settings)
    assert [model.name for model in first.chain] == ["first", "second", "last"]


def test_a_hosted_model_sees_images_unless_its_fallback_cannot():
    assert Model.openai("m").images
    assert not Model.openai("m", fallback=Model.ollama("blind", native_tools=True)).images


@pytest.mark.parametrize(
    "headers", [{"a b": "x"}, {"key": "secret\r\nx: y"}, {"Content-Length": "1"}, ["secret"]]
)
def test_a_bad_header_is_refused_without_its_value(headers):
    with pytest.raises(ConfigError, match="header") as caught:
        Model.ollama("m", headers=headers)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "served", "reserve"),
    [
        ({"context_window": 1024}, 8192, 512),
        ({"context_window": 2048}, 8192, 682),
        ({}, 4096, 1365),
        ({}, 8192, 2730),
        ({"context_window": 65536}, 65536, 4096),
        ({"max_output_tokens": 3000}, 4096, 3000),
    ],
)
async def test_a_preset_leaves_room_to_think_and_room_for_a_prompt(
    server, connect, settings, served, reserve
):
    server.routes["/props"] = plain({"default_generation_settings": {"n_ctx": served}})
    gateway = connect(Model.llamacpp, **settings)
    assert await gateway.output_reserve() == reserve
    await gateway.generate(ask())
    assert server.bodies()[0]["max_tokens"] == gateway.options["max_tokens"] == reserve
    assert await connect().output_reserve() == 512


@pytest.mark.parametrize(
    ("name", "settings", "api", "cap"),
    [
        ("gpt-4o", {}, "chat", 4096),
        ("gpt-35-turbo", {}, "chat", 4096),
        ("o4-mini", {}, "chat", 16384),
        ("gpt-5.4", {}, "chat", 16384),
        ("gpt-5.6-terra", {}, "responses", 16384),
        ("gpt-6-astra", {}, "responses", 16384),
        ("o3-pro", {}, "responses", 16384),
        ("gpt-5.6", {"base_url": URL}, "chat", 16384),
        ("gpt-5.6", {"options": {"reasoning_effort": "none"}}, "chat", 16384),
        ("gpt-4o", {"api": "responses"}, "responses", 4096),
    ],
)
def test_openai_models_use_responses_only_where_chat_completions_will_not_do(name, settings, api, cap):
    model = Model.openai(name, **settings)
    assert (model.api, model.max_output_tokens) == (api, cap)


def test_a_missing_extra_is_named_and_openai_does_without(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    for extra, declare in {
        "anthropic": lambda: Model.anthropic("m"),
        "gemini": lambda: Model.gemini("m"),
        "openai": lambda: Model.openai("m", api="responses"),
        "pydantic-ai": lambda: Model.from_pydantic_ai("groq:m"),
    }.items():
        with pytest.raises(ConfigError, match=f"`{extra}` extra"):
            declare()
    assert Model.openai("gpt-5.6").api == "chat"


def test_pydantic_ai_is_not_imported_to_declare_a_model_or_to_use_chat_completions():
    program = f"""
import sys
from jingwei import Model
from jingwei.models.gateway import Gateway
Model.anthropic("m"), Model.gemini("m"), Model.openai("gpt-6"), Gateway(Model.openai("m", base_url="{URL}"))
print(*{{"pydantic_ai", "anthropic", "openai", "google.genai"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
