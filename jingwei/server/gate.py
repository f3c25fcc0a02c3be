"""What every request passes on its way to an endpoint, in this order: host, origin, identity, rate,
permission, the Session's labels, and the size and shape of what it sends."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from jingwei.client.client import Client
from jingwei.core.data import explain
from jingwei.core.errors import ConfigError, JingweiError
from jingwei.server import origins
from jingwei.server.caller import Caller
from jingwei.server.endpoints import Endpoint
from jingwei.server.limits import Limiter
from jingwei.server.people import Authenticate, Person, TokenHolder
from jingwei.server.problems import Problem, response_for
from jingwei.server.streams import Stream

_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
}


@dataclass(frozen=True)
class Site:
    """What the endpoints of one app share."""

    agents: Sequence[str]
    client: Callable[[], Awaitable[Client]]
    identity: TokenHolder | Authenticate
    hosts: frozenset[str]
    origins: frozenset[str]
    codec_origins: frozenset[str]
    temporal_ui: str | None
    limiter: Limiter


class Gate:
    """The ASGI app of one endpoint."""

    def __init__(self, site: Site, endpoint: Endpoint) -> None:
        self._site, self._endpoint = site, endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with ExitStack() as until_sent:
            try:
                response = await self._respond(Request(scope, receive), until_sent)
            except JingweiError as error:
                response = response_for(error)
            except ClientDisconnect:
                return
            response.headers.update(_HEADERS)
            await response(scope, receive, send)

    async def _respond(self, request: Request, until_sent: ExitStack) -> Response:
        site, endpoint = self._site, self._endpoint
        origins.check_host(request, site.hosts)
        origins.check_origin(request, site.codec_origins if endpoint.is_codec else site.origins)
        person = await self._identify(request)
        # The Web UI decodes each payload of a history with a POST of its own.
        site.limiter.count_request(person, writes=endpoint.method != "GET" and not endpoint.is_codec)
        if endpoint.streams:  # Before anything is started, so that a refusal changes nothing.
            until_sent.enter_context(site.limiter.open_stream(person))

        caller = Caller(person, request, await site.client(), site.agents, site.temporal_ui)
        if endpoint.access != "person":
            caller.require_approver()
        if endpoint.access == "operator" and not person.is_operator:
            raise Problem("forbidden", "This is only for someone who may see every Session.")
        result = await endpoint.handler(caller, **await self._arguments(caller))

        if isinstance(result, Stream):
            return result.response(site.limiter.limits.stream_seconds)
        if isinstance(result, Response):
            return result
        response = Response(result.model_dump_json(), media_type="application/json")
        if endpoint.path == "/api/me" and isinstance(site.identity, TokenHolder):
            site.identity.give_codec_pass(request, response)
        return response

    async def _identify(self, request: Request) -> Person:
        identity = self._site.identity
        if isinstance(identity, TokenHolder):
            return identity.identify(request, for_codec=self._endpoint.is_codec)
        found: object
        if inspect.iscoroutinefunction(identity):
            found = identity(request)
        else:
            found = await run_in_threadpool(identity, request)
        person = await found if inspect.isawaitable(found) else found
        if person is None:
            raise Problem("unauthenticated", "You are not signed in.")
        if not isinstance(person, Person):
            raise ConfigError(f"`authenticate` must return a Person or None, not a {type(person).__name__}.")
        return person

    async def _arguments(self, caller: Caller) -> dict[str, Any]:
        request, hints = caller.request, self._endpoint.hints
        arguments: dict[str, Any] = dict(request.path_params)
        if "session" in arguments:
            name = arguments.pop("session")
            arguments |= {"session": await caller.session(name)} if "session" in hints else {"name": name}
        try:
            if "query" in hints:
                arguments["query"] = hints["query"].model_validate(dict(request.query_params))
            if "body" in hints:
                arguments["body"] = await self._body(request, hints["body"])
        except ValidationError as error:
            raise Problem("invalid", f"The request is not valid: {explain(error)}.") from None
        return arguments

    async def _body(self, request: Request, model: type[BaseModel]) -> BaseModel:
        # A form on another site can send any text, but not under this type.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Problem("not_json", "Send JSON, with the header `Content-Type: application/json`.")
        return model.model_validate_json(await self._site.limiter.read_body(request))
