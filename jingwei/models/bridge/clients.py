"""pydantic-ai's model for one of our presets. Each provider's SDK is imported only for its own."""

import json
from collections.abc import Callable
from typing import Any, TypeAlias

import httpx2
from pydantic_ai.models import Model as TheirModel

from jingwei.models.address import Address

Connect: TypeAlias = Callable[[str, Address, str, httpx2.AsyncClient], TheirModel]
"""Takes the model's name, its address, a key, and the HTTP client to use."""


class _TypingClient(httpx2.AsyncClient):
    """A Responses message need not say that it is one, but llama.cpp refuses an assistant's that does not."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method == "POST" and request.url.path.endswith("/responses"):
            body = json.loads(await request.aread())
            body["input"] = [{"type": "message"} | item if "role" in item else item for item in body["input"]]
            headers = {name: value for name, value in request.headers.items() if name != "content-length"}
            request = httpx2.Request(
                "POST", request.url, headers=headers, json=body, extensions=request.extensions
            )
        return await super().send(request, **options)


def http_client(address: Address) -> httpx2.AsyncClient:
    """Like our own: loopback skips the proxy, redirects are not followed, and the gateway keeps the time."""
    client = httpx2.AsyncClient if address.is_hosted else _TypingClient
    return client(trust_env=not address.is_local, timeout=httpx2.Timeout(None, connect=10))


def stop_botocore_retries(model: TheirModel) -> None:
    """Bedrock's client has no switch for one request, so its retries are turned off for good."""
    events = getattr(getattr(getattr(model, "client", None), "meta", None), "events", None)
    if events is not None:
        events.register_first(
            "needs-retry.bedrock-runtime", lambda **_: False, unique_id="jingwei-no-retries"
        )


def connector(extra: str) -> Connect:
    """Imports the SDK at once, because that is too slow to do in the middle of a call."""
    return {"anthropic": _anthropic, "gemini": _gemini, "openai": _responses}[extra]()


def _anthropic() -> Connect:
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    def connect(name: str, address: Address, key: str, client: httpx2.AsyncClient) -> TheirModel:
        root = address.base.removesuffix("/messages").removesuffix("/v1")
        return AnthropicModel(
            name, provider=AnthropicProvider(api_key=key, base_url=root, http_client=client)
        )

    return connect


def _gemini() -> Connect:
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    def connect(name: str, address: Address, key: str, client: httpx2.AsyncClient) -> TheirModel:
        root = address.root.removesuffix("/v1beta")
        return GoogleModel(name, provider=GoogleProvider(api_key=key, base_url=root, http_client=client))

    return connect


def _responses() -> Connect:
    from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.providers.openai import OpenAIProvider

    def connect(name: str, address: Address, key: str, client: httpx2.AsyncClient) -> TheirModel:
        base = address.base.removesuffix("/responses")
        provider = OpenAIProvider(api_key=key, base_url=base, http_client=client)
        # The journal holds the conversation, reasoning included, so OpenAI need not keep it.
        return OpenAIResponsesModel(
            name, provider=provider, settings=OpenAIResponsesModelSettings(openai_store=False)
        )

    return connect
