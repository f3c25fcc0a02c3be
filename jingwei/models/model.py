"""What a host declares about a model. Nothing here touches the network."""

import json
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from types import MappingProxyType
from typing import Any, Literal, Self, TypeAlias

from jingwei.core.actions import ActionProtocol
from jingwei.core.data import Json, dumps
from jingwei.core.errors import ConfigError
from jingwei.models import extras
from jingwei.models.address import Address
from jingwei.models.prices import Prices, is_amount
from jingwei.models.provider import Counter, Provider

Support: TypeAlias = bool | Literal["complete"] | None
"""True: works. "complete": works, but not streamed. False: does not work. None: unknown, so refused."""
Server: TypeAlias = Literal["ollama", "llamacpp", "vllm", "openai", "anthropic", "gemini"]

LOCAL_SERVERS: tuple[Server, ...] = ("ollama", "llamacpp", "vllm")

_CHOICES: dict[str, tuple[object, ...]] = {
    "native_tools": (True, False, "complete", None),
    "json_schema": (True, False, "complete", None),
    "stream": (True, False, None),
    "stream_usage": (True, False),
    "images": (True, False),
    "logprobs": (True, False),
    "fit_output": (True, False),
    "parallel_tool_calls": (True, False, None),
    "protocol": ("native", "json", None),
    "server": (*LOCAL_SERVERS, "openai", "anthropic", "gemini", None),
    "api": ("chat", "responses"),
    "schema_format": ("plain", "wrapped", "json_object"),
    "max_tokens_field": ("max_tokens", "max_completion_tokens"),
}
_LEAST = {"context_window": 1, "max_output_tokens": 1, "safety_margin": 0, "concurrency": 1}
_LEAST |= {"queue": 0, "retries": 0}
_OWN_FIELDS = {"model", "messages", "stream", "stream_options", "tools", "tool_choice", "response_format"}
_OWN_FIELDS |= {"max_tokens", "max_completion_tokens", "n_predict", "n", "parallel_tool_calls"}
_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_OWN_HEADERS = {"content-length", "transfer-encoding", "accept-encoding"}
_LEAST_OUTPUT = 512
_OPENAI_REASONS = re.compile(r"(ft:)?(o\d|gpt-([5-9]|\d\d+\b(?<!35))(?!.*-chat))")
_OPENAI_NEEDS_RESPONSES = re.compile(r"gpt-(5\.([6-9]|\d\d)|[6-9]|\d\d+\b(?<!35))|.*(-pro\b|codex)")
"""With tools, these reason only through the Responses API, or cannot be called without it."""


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A model, where it is served, and what it can do. docs/models.md explains each setting."""

    name: str
    _: KW_ONLY
    base_url: str | None = None
    api_key: str | None = None
    native_tools: Support = None
    json_schema: Support = None
    stream: bool | None = None
    protocol: ActionProtocol | None = None
    context_window: int = 8192
    max_output_tokens: int = _LEAST_OUTPUT
    fit_output: bool = False
    safety_margin: int = 128
    concurrency: int = 4
    queue: int = 32
    timeout: float = 600
    retries: int = 2
    temperature: float | None = None
    options: Mapping[str, Json] | None = None
    counter: Counter | Literal["exact"] | None = None
    provider: Provider | None = None
    pool: str | None = None
    server: Server | None = None
    schema_format: Literal["plain", "wrapped", "json_object"] = "plain"
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    stream_usage: bool = True
    parallel_tool_calls: bool | None = False
    images: bool = False
    logprobs: bool = False
    prices: Prices | None = None
    fallback: "Model | None" = None
    headers: Mapping[str, str] | None = None
    api: Literal["chat", "responses"] = "chat"
    pydantic_ai_model: object = None
    """Set by `from_pydantic_ai`."""
    address: Address | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self._check_values()
        object.__setattr__(self, "max_output_tokens", self.output_reserve(self.context_window))
        self._check_combinations()
        self._check_fallback()
        object.__setattr__(self, "headers", MappingProxyType(self._own_headers()))
        object.__setattr__(self, "options", MappingProxyType(self._own_options()))
        if self.base_url is not None:
            path = "/v1" if self.server else ""
            object.__setattr__(self, "address", Address.parse(self.base_url, path))
        self._check_extra()

    @classmethod
    def ollama(cls, name: str, **settings: Any) -> Self:
        """A model on Ollama."""
        return cls._local(name, "ollama", 11434, settings)

    @classmethod
    def llamacpp(cls, name: str = "default", **settings: Any) -> Self:
        """The model of a llama-server. `counter="exact"` counts with the server's own tokenizer."""
        return cls._local(name, "llamacpp", 8080, settings)

    @classmethod
    def vllm(cls, name: str, **settings: Any) -> Self:
        """A model on vLLM."""
        return cls._local(name, "vllm", 8000, settings)

    @classmethod
    def openai(cls, name: str, **settings: Any) -> Self:
        """A model at OpenAI. Without `api_key`, each call reads OPENAI_API_KEY.

        The newest models are called through the Responses API if the `openai` extra is installed.
        Any other model, and any at a `base_url`, is called through Chat Completions unless `api` is given.
        """
        preset = _hosted(128_000, 16_384 if _OPENAI_REASONS.match(str(name)) else 4096, settings)
        preset["max_tokens_field"] = "max_completion_tokens"
        url, options = settings.pop("base_url", None), settings.get("options")
        set_up_for_chat = url or (isinstance(options, Mapping) and "reasoning_effort" in options)
        if _OPENAI_NEEDS_RESPONSES.match(str(name)) and not set_up_for_chat and extras.is_installed("openai"):
            preset["api"] = "responses"
        return cls(name, base_url=url or "https://api.openai.com/v1", server="openai", **preset | settings)

    @classmethod
    def anthropic(cls, name: str, **settings: Any) -> Self:
        """A model behind Anthropic's Messages API. Without `api_key`, each call reads ANTHROPIC_API_KEY."""
        url = settings.pop("base_url", None) or "https://api.anthropic.com"
        return cls(name, base_url=url, server="anthropic", **_hosted(200_000, 16_384, settings) | settings)

    @classmethod
    def gemini(cls, name: str, **settings: Any) -> Self:
        """A model behind the Gemini API. Without `api_key`, each call reads GEMINI_API_KEY."""
        url = settings.pop("base_url", None) or "https://generativelanguage.googleapis.com"
        return cls(name, base_url=url, server="gemini", **_hosted(1_000_000, 16_384, settings) | settings)

    @classmethod
    def from_pydantic_ai(cls, model: object, **settings: Any) -> Self:
        """Any pydantic-ai model, such as `BedrockConverseModel(...)`, or a name such as "groq:NAME"."""
        name = model if isinstance(model, str) else getattr(model, "model_name", None)
        if not isinstance(name, str):
            raise ConfigError(
                f"from_pydantic_ai takes a pydantic-ai model or its name, not {type(model).__name__}."
            )
        preset = _hosted(128_000, 4096, settings)
        preset["images"] = False
        preset["stream"] = (
            getattr(model, "stream_function", True) is not None
        )  # a FunctionModel may have none
        return cls(name, pydantic_ai_model=model, **preset | settings)

    @classmethod
    def _local(cls, name: str, server: Server, port: int, settings: dict[str, Any]) -> Self:
        # Native tools depend on the model's chat template, so only the host can declare them.
        preset: dict[str, Any] = {"json_schema": True, "stream": True, "logprobs": True}
        preset |= _room_to_think(4096, settings)
        url = settings.pop("base_url", None) or f"http://127.0.0.1:{port}/v1"
        return cls(name, base_url=url, server=server, **preset | settings)

    def action_protocol(self) -> ActionProtocol:
        """How an agent asks this model for an action: `protocol`, else native tools if declared."""
        if self.protocol or self.native_tools or self.json_schema:
            return self.protocol or ("native" if self.native_tools else "json")
        raise ConfigError(
            f"Model {self.name!r} declares neither native_tools=True nor json_schema=True, so it cannot "
            "choose actions. Declare one, or use a preset; `jingwei doctor` finds out which works."
        )

    @property
    def streams(self) -> bool:
        """Whether an agent's calls are streamed."""
        native = self.protocol == "native" or (self.protocol is None and self.native_tools)
        return bool(self.stream) and (self.native_tools if native else self.json_schema) != "complete"

    @property
    def extra(self) -> str | None:
        """The optional extra through which this model is called, if it needs one."""
        if self.pydantic_ai_model is not None:
            return "pydantic-ai"
        if self.server in ("anthropic", "gemini"):
            return self.server
        return "openai" if self.api == "responses" else None

    @property
    def chain(self) -> tuple["Model", ...]:
        """This model, then its fallback, then that one's, and so on."""
        return (self, *self.fallback.chain) if self.fallback else (self,)

    def output_reserve(self, window: int) -> int:
        """The most tokens that a response may have, when the model is served with this window."""
        if self.fit_output:
            return min(self.max_output_tokens, max(window // 3, _LEAST_OUTPUT))
        return self.max_output_tokens

    def __repr__(self) -> str:
        where = f", base_url={self.address.base!r}" if self.address else ""
        return f"Model{f'.{self.server}' if self.server else ''}({self.name!r}{where})"

    def _require(self, holds: object, rule: str) -> None:
        if not holds:
            raise ConfigError(f"Model {self.name!r}: {rule}.")

    def _check_values(self) -> None:
        named = isinstance(self.name, str) and self.name.strip() and self.name.isprintable()
        self._require(named, "the name must be printable text, and not empty")
        for name, choices in _CHOICES.items():
            self._require(getattr(self, name) in choices, f"{name} must be one of {choices}")
        for name, least in _LEAST.items():
            value = getattr(self, name)
            self._require(type(value) is int and value >= least, f"{name} must be an integer >= {least}")
        self._require(is_amount(self.timeout) and self.timeout, "timeout must be finite seconds above 0")
        self._require(self.temperature is None or is_amount(self.temperature), "temperature must be >= 0")
        self._require(self.pool is None or (isinstance(self.pool, str) and self.pool), "pool must be a name")
        self._require(self.api_key is None or is_key(self.api_key), "api_key must be one line of ASCII")
        self._require(isinstance(self.prices, Prices | None), "prices must be a jingwei.Prices")
        self._require(isinstance(self.fallback, Model | None), "fallback must be a Model")

    def _check_combinations(self) -> None:
        self._require(
            self.max_output_tokens + self.safety_margin < self.context_window,
            "max_output_tokens and safety_margin leave no room for a prompt in context_window",
        )
        self._require(
            [self.base_url, self.provider, self.pydantic_ai_model].count(None) == 2,
            "give either base_url or provider, or use a preset such as Model.ollama",
        )
        self._require(
            self.provider is None or callable(getattr(self.provider, "generate", None)),
            "a provider needs `async def generate(request, on_delta)`",
        )
        self._require(
            self.counter is None or callable(self.counter) or (self.counter, self.server) == _EXACT,
            'counter must be a function of the request, or "exact" with Model.llamacpp',
        )
        self._require(self.protocol != "native" or self.native_tools, 'protocol="native" needs native_tools')
        self._require(self.protocol != "json" or self.json_schema, 'protocol="json" needs json_schema')

    def _check_extra(self) -> None:
        if self.extra is None:
            return
        missing = f"it needs pydantic-ai. Install Jingwei with its `{self.extra}` extra"
        self._require(extras.is_installed(self.extra), missing)
        self._require(self.provider is None, 'api="responses" needs base_url, not provider')
        self._require(self.counter != "exact", 'counter="exact" works only with Chat Completions')
        self._require(
            self.address or self.api_key is None, "give the key to the pydantic-ai model's provider"
        )
        self._require(
            not (self.address and (self.address.query or self.address.login)),
            "with this API, base_url cannot hold a query or a login. Use api_key or headers",
        )

    def _check_fallback(self) -> None:
        """A fallback takes over in the middle of a conversation, so it must do all that this model does."""
        if self.fallback is None:
            return
        needed = {"images": self.images, "prices": self.prices}
        if self.native_tools or self.json_schema:
            needed["native_tools" if self.action_protocol() == "native" else "json_schema"] = True
        for other in self.fallback.chain:
            for setting in filter(needed.get, needed):
                self._require(
                    getattr(other, setting),
                    f"its fallback {other.name!r} does not declare {setting}, so it cannot take over. "
                    "Declare that on the fallback, or choose another",
                )

    def _own_headers(self) -> dict[str, str]:
        self._require(isinstance(self.headers, Mapping | None), "headers must map names to text")
        headers = dict(self.headers or {})
        for name, value in headers.items():
            valid = isinstance(name, str) and _HEADER_NAME.fullmatch(name)
            self._require(
                valid, "a header's name may hold only letters, digits, hyphens, dots and underscores"
            )
            self._require(name.lower() not in _OWN_HEADERS, f"headers cannot set {name}")
            self._require(is_key(value), f"the header {name} must be one line of ASCII")
        return {name: value.strip() for name, value in headers.items()}

    def _own_options(self) -> dict[str, Json]:
        try:
            options: dict[str, Json] = json.loads(dumps({**(self.options or {})}).encode())
        except (TypeError, ValueError):
            raise ConfigError(f"Model {self.name!r}: options must be a JSON object.") from None
        taken = ", ".join(sorted(_OWN_FIELDS & options.keys()))
        self._require(not taken, f"options cannot set {taken}, which the gateway sets from the model")
        return options


_EXACT = ("exact", "llamacpp")


def is_key(key: object) -> bool:
    """Whether `key`, less any space around it, can go in a header."""
    return isinstance(key, str) and key.isascii() and key.strip().isprintable()


def _hosted(window: int, output: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """What the large services' models have in common."""
    preset: dict[str, Any] = {"native_tools": True, "json_schema": True, "stream": True}
    # These models can see, but an agent can rely on that only if the fallback can as well.
    preset["images"] = getattr(settings.get("fallback"), "images", True)
    return preset | {"context_window": window, "schema_format": "wrapped"} | _room_to_think(output, settings)


def _room_to_think(most: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A preset's cap on output: enough for reasoning, and lowered to suit a small window."""
    return {} if "max_output_tokens" in settings else {"max_output_tokens": most, "fit_output": True}
