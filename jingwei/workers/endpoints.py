"""The HTTP endpoints that an orchestrator and Prometheus ask."""

import asyncio
import socket
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import ExitStack, asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from typing import Any

from temporalio.service import RPCError

from jingwei.activities import telemetry
from jingwei.core.errors import JournalError, Unavailable
from jingwei.workers.worker import Worker

Reply = tuple[HTTPStatus, str]
Route = Callable[[], Coroutine[Any, Any, Reply]]

_CHECK_SECONDS = 2
_LOOP_SECONDS = 8


@asynccontextmanager
async def endpoints(worker: Worker, host: str, port: int) -> AsyncIterator[str]:
    routes: dict[str, Route] = {"/healthz": _health, "/readyz": partial(_ready, worker)}
    with ExitStack() as stack:
        if find_spec("prometheus_client"):
            from jingwei.workers.metrics import Metrics

            metrics = Metrics(worker)
            telemetry.listeners.append(metrics.measure)
            stack.callback(telemetry.listeners.remove, metrics.measure)

            async def scrape() -> Reply:
                return HTTPStatus.OK, await metrics.render()

            routes["/metrics"] = scrape
        else:
            routes["/metrics"] = _no_metrics
        try:
            server = stack.enter_context(_Server(host, port, routes))
        except (OSError, OverflowError) as error:
            raise Unavailable(
                f"Cannot listen on {host}, port {port}: {error}. Free it, or choose another."
            ) from None
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}"
        finally:
            await asyncio.to_thread(server.shutdown)


async def _health() -> Reply:
    """An outage elsewhere is no reason for a restart, which could cut a tool short."""
    return HTTPStatus.OK, "ok\n"


async def _ready(worker: Worker) -> Reply:
    if not worker.is_polling:
        return HTTPStatus.SERVICE_UNAVAILABLE, "The worker is not polling.\n"
    try:
        await worker.temporal.service_client.check_health(
            retry=False, timeout=timedelta(seconds=_CHECK_SECONDS)
        )
        await asyncio.wait_for(worker.services.journal.served_queues(), _CHECK_SECONDS)
    except RPCError:
        return HTTPStatus.SERVICE_UNAVAILABLE, "Temporal does not answer.\n"
    except (JournalError, TimeoutError):
        return HTTPStatus.SERVICE_UNAVAILABLE, "The journal does not answer.\n"
    return HTTPStatus.OK, "ready\n"


async def _no_metrics() -> Reply:
    return HTTPStatus.NOT_IMPLEMENTED, "Install Jingwei with its `prometheus` extra to get metrics.\n"


class _Server(ThreadingHTTPServer):
    block_on_close = False

    def __init__(self, host: str, port: int, routes: dict[str, Route]) -> None:
        self.routes, self.loop = routes, asyncio.get_running_loop()
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def answer(self, path: str) -> Reply:
        """Routes run on the worker's event loop, so that a stuck loop shows."""
        route = self.routes.get(path.partition("?")[0].rstrip("/"))
        if route is None:
            return HTTPStatus.NOT_FOUND, f"Ask for one of: {', '.join(self.routes)}.\n"
        try:
            return asyncio.run_coroutine_threadsafe(route(), self.loop).result(_LOOP_SECONDS)
        except TimeoutError:
            return HTTPStatus.SERVICE_UNAVAILABLE, "The event loop is blocked. Look at your async tools.\n"


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        status, text = self.server.answer(self.path)
        with suppress(ConnectionError):  # a probe that gave up
            self.send_response(status)
            self.send_header("content-type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Probes would drown the log."""
