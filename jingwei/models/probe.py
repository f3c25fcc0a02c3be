"""Find out what a model server really does, by asking it a few short questions."""

import asyncio
from dataclasses import replace
from urllib.parse import urlsplit, urlunsplit

from jingwei.core.actions import ActionProtocol
from jingwei.core.data import Frozen, JsonObject, dumps
from jingwei.core.errors import ConfigError
from jingwei.core.generation import (
    Constraint,
    JsonSchema,
    Message,
    ModelError,
    NativeTools,
    Request,
    Text,
    ToolDefinition,
)
from jingwei.models.address import Address
from jingwei.models.gateway import Gateway
from jingwei.models.http import Http
from jingwei.models.model import LOCAL_SERVERS, Model, Server, Support
from jingwei.models.served import Served, dig, entries
from jingwei.models.trial import right_actions


def _only(name: str, schema: JsonObject) -> JsonObject:
    return {"type": "object", "properties": {name: schema}, "required": [name], "additionalProperties": False}


def _ask(text: str, constraint: Constraint, max_tokens: int | None = None) -> Request:
    return Request(
        messages=(Message(role="user", content=text),), constraint=constraint, max_tokens=max_tokens
    )


_UNTOLD = 10**9
_CLEAR_LEAD = 2
"""One case more in a short trial is chance, and no reason to leave the usual protocol."""
_TEXT = _ask("Say hello.", Text(), 8)
# The prompt does not mention the field, so only a server that applies the schema can pass.
_SCHEMA = _ask("Answer briefly, in JSON.", JsonSchema(definition=_only("heron", {"enum": ["grey"]})))
_WEATHER = ToolDefinition(
    name="get_weather", description="Get the weather in a city.", parameters=_only("city", {"type": "string"})
)
_TOOLS = _ask("What is the weather in Paris?", NativeTools(tools=(_WEATHER,), choice="required"))


class Findings(Frozen):
    server: Server | None
    """None for any other Chat Completions server."""
    name: str
    base_url: str
    models: tuple[str, ...]
    window: int | None
    """The window that is really served, if the server tells."""
    stream: bool
    json_schema: bool
    native_tools: bool
    trial: dict[ActionProtocol, int]
    """How many of the trial's cases each protocol got right. Empty if there was no trial."""
    protocol: ActionProtocol | None
    """The one to use, if any works."""
    notes: tuple[str, ...]
    """Why each thing that does not work was found not to."""
    line: str
    """The Python expression that declares this model."""


async def probe(
    base_url: str,
    name: str | None = None,
    api_key: str | None = None,
    *,
    timeout: float = 120,
    compare: bool = False,
) -> Findings:
    """Try each constraint on the model `name`, or on the first that the server lists.

    With `compare`, a model that can do both protocols is given a short trial of each.
    Raises ModelError if the model cannot produce even text. `timeout` applies to each question.
    """
    server, base_url, models = await _identify(base_url, api_key, timeout)
    if not (name := name or next(iter(models), None)):
        raise ConfigError(f"The server at {Address.parse(base_url).base} lists no model. Load or name one.")
    declare = getattr(Model, server) if server else Model
    model = declare(name, base_url=base_url, api_key=api_key, timeout=timeout, context_window=_UNTOLD)
    model = replace(model, native_tools=True, json_schema=True, stream=True)
    model = replace(model, max_output_tokens=2048, fit_output=True)  # a model may think before it answers
    async with Gateway(model) as gateway:
        window = await gateway.window()
        if error := await _try(gateway, _TEXT, stream=False):
            raise error
        errors = {"stream": await _try(gateway, _TEXT, stream=True)}
        support: dict[str, Support] = {"stream": not errors["stream"]}
        for kind, request in (("json_schema", _SCHEMA), ("native_tools", _TOOLS)):
            errors[kind] = await _try(gateway, request, stream=False)
            support[kind] = not errors[kind]
            if support[kind] and support["stream"] and (error := await _try(gateway, request, stream=True)):
                support[kind], errors[f"streamed {kind}"] = "complete", error
    served = None if window == _UNTOLD else window
    trial: dict[ActionProtocol, int] = {}
    if compare and support["json_schema"] and support["native_tools"]:
        try:
            trial = await _compare(model)
        except ModelError as failure:
            errors["trial"] = failure
    protocol = _choose(model, support, trial)
    return Findings(
        server=server,
        name=name,
        base_url=Address.parse(base_url).base,
        models=models,
        window=served,
        stream=bool(support["stream"]),
        json_schema=bool(support["json_schema"]),
        native_tools=bool(support["native_tools"]),
        trial=trial,
        protocol=protocol,
        notes=tuple(f"{kind}: {error}" for kind, error in errors.items() if error),
        line=_line(model, support, protocol, served),
    )


async def _identify(
    url: str, api_key: str | None, timeout: float
) -> tuple[Server | None, str, tuple[str, ...]]:
    """The kind of server, the URL at which it answers, and its models."""
    address = Address.parse(url)
    model = Model("unknown", base_url=url, api_key=api_key, server="openai" if address.is_openai else None)
    http = Http(model, address)
    ask = Served(model, http).optional
    try:
        async with asyncio.timeout(timeout):
            listed = entries(await ask(f"{address.root}/v1/models"), "data")
            if listed and address.base == address.root:
                url = urlunsplit(urlsplit(url)._replace(path=f"{urlsplit(address.root).path}/v1"))
            listed = listed or entries(await ask(f"{address.base}/models"), "data")
            owners = [entry.get("owned_by") for entry in listed]
            server = model.server or next((kind for kind in LOCAL_SERVERS if kind in owners), None)
            if not server and dig(await ask(f"{address.root}/api/ps"), "models") is not None:
                server = "ollama"
    except TimeoutError:
        raise ModelError(
            "timeout", f"The server at {address.base} did not list its models in time."
        ) from None
    finally:
        await http.aclose()
    names = (entry.get("id") for entry in listed)
    return server, url, tuple(name for name in names if isinstance(name, str) and name.isprintable())


async def _try(gateway: Gateway, request: Request, stream: bool) -> ModelError | None:
    """What went wrong, if anything. A passing failure proves nothing, so it is tried once more."""
    failure = None
    for _ in range(2):
        try:
            if stream:
                async for _item in gateway.stream(request):
                    pass
            else:
                await gateway.generate(request)
            return None
        except ModelError as error:
            if request is _TEXT and error.response and error.response.finish_reason == "length":
                return None
            failure = error
        if not failure.transient:
            break
    return failure


async def _compare(model: Model) -> dict[ActionProtocol, int]:
    if model.server in LOCAL_SERVERS:  # some hosted models refuse a temperature
        model = replace(model, temperature=0)
    async with Gateway(model) as gateway:
        return {
            "json": await right_actions(gateway, "json"),
            "native": await right_actions(gateway, "native"),
        }


def _choose(
    model: Model, support: dict[str, Support], trial: dict[ActionProtocol, int]
) -> ActionProtocol | None:
    if not support["native_tools"]:
        return "json" if support["json_schema"] else None
    if not support["json_schema"]:
        return "native"
    if trial and abs(trial["json"] - trial["native"]) >= _CLEAR_LEAD:
        return max(trial, key=lambda protocol: trial[protocol])
    # A grammar keeps a small model to the format, and a template does not.
    return "json" if model.server in LOCAL_SERVERS else "native"


def _line(
    model: Model, support: dict[str, Support], protocol: ActionProtocol | None, window: int | None
) -> str:
    assert model.address
    preset = (
        getattr(Model, model.server)(model.name)
        if model.server
        else Model(model.name, base_url=model.base_url)
    )
    settings: dict[str, object] = {}
    if not model.server or preset.base_url != model.address.base:
        settings["base_url"] = model.address.base
    settings |= {kind: works for kind, works in support.items() if works != (getattr(preset, kind) or False)}
    if protocol == "json" and support["native_tools"]:  # which would otherwise be used
        settings["protocol"] = "json"
    if window:
        settings["context_window"] = window
    if window and window < 2048:
        settings |= {"max_output_tokens": window // 4, "safety_margin": window // 16}
    parts = [dumps(model.name)]
    parts += (f"{key}={dumps(value) if isinstance(value, str) else value}" for key, value in settings.items())
    if model.api_key and model.server != "openai":
        parts.append('api_key=os.environ["MODEL_API_KEY"]')
    return f"Model{f'.{model.server}' if model.server else ''}({', '.join(parts)})"
