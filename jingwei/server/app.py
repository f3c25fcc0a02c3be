"""Putting the app together."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from jingwei.client.client import Client
from jingwei.client.connect import connect
from jingwei.core import names
from jingwei.core.data import JsonObject
from jingwei.core.errors import ConfigError
from jingwei.host.agent import Agent
from jingwei.server import codec, openapi
from jingwei.server.ag_ui import runs
from jingwei.server.api import acting, following, reading
from jingwei.server.caller import Caller
from jingwei.server.endpoints import endpoint
from jingwei.server.gate import Gate, Site
from jingwei.server.limits import Limiter, Limits
from jingwei.server.origins import allowed_hosts, allowed_origins
from jingwei.server.pages import Pages
from jingwei.server.people import Authenticate, TokenHolder
from jingwei.server.problems import ErrorBody


@endpoint("GET", "/openapi.json")
async def describe_api(caller: Caller) -> Response:
    """This document."""
    return JSONResponse(_document() | {"servers": [{"url": caller.request.scope.get("root_path") or "/"}]})


ENDPOINTS = [
    *runs.ENDPOINTS,
    *acting.ENDPOINTS,
    *following.ENDPOINTS,
    *reading.ENDPOINTS,
    *codec.ENDPOINTS,
    describe_api,
]


@cache
def _document() -> JsonObject:
    return openapi.document(ENDPOINTS)


def create_app(
    *agents: Agent[Any] | str,
    client: Client | None = None,
    authenticate: Authenticate | None = None,
    token: str | None = None,
    hosts: Sequence[str] = (),
    origins: Sequence[str] = (),
    temporal_ui: str | None = None,
    limits: Limits | None = None,
) -> Starlette:
    """The console and the API for these agents. It runs no worker, and keeps no state of its own.

    Without a `client`, it connects as `jingwei.connect()` does, at the first request. Without
    `authenticate`, every request needs `token`, or else JINGWEI_TOKEN. `hosts` are the names that it
    answers to besides loopback's, and `origins` are the other sites whose pages may call it.
    `temporal_ui` is the address of Temporal's Web UI, for links to it and for the codec endpoint.
    """
    if isinstance(hosts, str) or isinstance(origins, str):
        raise ConfigError("`hosts` and `origins` are lists. Put the one name in a list.")
    connection = _Connection(client)
    site = Site(
        agents=_names_of(agents),
        client=connection.client,
        identity=_identity(authenticate, token),
        hosts=allowed_hosts(hosts),
        origins=allowed_origins(origins),
        codec_origins=allowed_origins([*origins, temporal_ui] if temporal_ui else origins),
        temporal_ui=temporal_ui and temporal_ui.rstrip("/"),
        limiter=Limiter(limits or Limits()),
    )
    pages = Pages(site)
    routes = [Route("/", pages.serve), Route("/console/{file}", pages.serve)]
    routes += [
        Route(each.path, Gate(site, each), methods=[each.method], name=each.handler.__name__)
        for each in ENDPOINTS
    ]
    # This only answers a browser's questions. It is the gate that refuses.
    cors = Middleware(
        CORSMiddleware,
        allow_origins=sorted(site.codec_origins),
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        allow_credentials=True,
    )
    return Starlette(
        routes=routes,
        middleware=[cors],
        exception_handlers={HTTPException: _as_json},
        lifespan=connection.lifespan,
    )


def _names_of(agents: Sequence[Agent[Any] | str]) -> tuple[str, ...]:
    given = [agent.name if isinstance(agent, Agent) else agent for agent in agents]
    if not given or not all(isinstance(name, str) and names.AGENT_NAME.fullmatch(name) for name in given):
        raise ConfigError("Give create_app the agents to serve, or their names, each as an argument.")
    return tuple(dict.fromkeys(given))


def _identity(authenticate: Authenticate | None, token: str | None) -> Authenticate | TokenHolder:
    if authenticate is not None:
        if token is not None:
            raise ConfigError("Give `authenticate` or `token`, not both.")
        return authenticate
    token = (os.environ.get("JINGWEI_TOKEN", "") if token is None else token).strip()
    if not token:
        raise ConfigError("The server must know who calls it. Give `authenticate`, or set JINGWEI_TOKEN.")
    return TokenHolder(token)


async def _as_json(request: Request, error: Exception) -> Response:
    """Starlette raises these for an unknown route or method, and a host's `authenticate` may raise one."""
    assert isinstance(error, HTTPException)
    reason = {401: "unauthenticated", 403: "forbidden", 404: "not_found"}.get(error.status_code, "refused")
    body = ErrorBody(reason=reason, message=str(error.detail))
    return JSONResponse(body.model_dump(), error.status_code, error.headers)


class _Connection:
    """The host's client, or one that is made when it is first needed: a mounted app gets no lifespan."""

    def __init__(self, given: Client | None) -> None:
        self._client, self._is_ours = given, given is None
        self._connecting = asyncio.Lock()

    async def client(self) -> Client:
        if self._client is None:
            async with self._connecting:
                self._client = self._client or await connect()
        return self._client

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        yield
        if self._is_ours and self._client:
            await self._client.close()
            self._client = None
