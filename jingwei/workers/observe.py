"""Logs, traces, health and metrics for a worker's process. Each is off until it is asked for."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

from jingwei.client.core_logs import forward_core_logs
from jingwei.core.errors import ConfigError

if TYPE_CHECKING:
    from jingwei.workers.worker import Worker

LEVELS = ("debug", "info", "warning", "error")
# Below `warning`, these log URLs, headers or messages.
_TALKATIVE = ("asyncio", "filelock", "httpcore", "httpx", "mcp", "psycopg", "temporalio", "urllib3")
_FLUSH_MILLISECONDS = 5000


def configure_logging(level: str = "info", json: bool = False) -> None:
    """Send the whole process's logs to standard error, one event a line. Call it before connecting."""
    import structlog

    if level.lower() not in LEVELS:
        raise ConfigError(f"There is no log level {level!r}. Choose from: {', '.join(LEVELS)}.")
    number = logging.getLevelNamesMapping()[level.upper()]
    stamps: list[Any] = [structlog.stdlib.add_log_level, structlog.processors.TimeStamper("iso")]
    structlog.configure(
        processors=[*stamps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(number),
    )
    # structlog's own choice of traceback would print local variables, and so messages and keys.
    console = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty() and not os.environ.get("NO_COLOR"),
        exception_formatter=structlog.dev.plain_traceback,
    )
    lines: list[Any] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*stamps, structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta]
            + (lines if json else [console]),
        )
    )
    logging.basicConfig(level=number, handlers=[handler], force=True)
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(max(number, logging.WARNING))
    forward_core_logs()


@asynccontextmanager
async def observed(
    worker: "Worker", port: int | None = None, host: str = "127.0.0.1"
) -> AsyncIterator[str | None]:
    """Export spans if the environment says where to, and serve /healthz, /readyz and /metrics on `port`.

    It gives the endpoints' URL. Enter it before the worker, so that it covers start-up and draining too.
    """
    async with AsyncExitStack() as stack:
        if provider := _export_spans():
            stack.push_async_callback(asyncio.to_thread, provider.force_flush, _FLUSH_MILLISECONDS)
        if port is None:
            yield None
        else:
            from jingwei.workers.endpoints import endpoints

            yield await stack.enter_async_context(endpoints(worker, host, port))


def _export_spans() -> Any:
    """Set up OTLP over HTTP, unless the host has set a tracer provider of its own."""
    setting = {name[5:]: value.strip().lower() for name, value in os.environ.items() if name[:5] == "OTEL_"}
    endpoint = setting.get("EXPORTER_OTLP_TRACES_ENDPOINT") or setting.get("EXPORTER_OTLP_ENDPOINT")
    exporter = setting.get("TRACES_EXPORTER") or ("otlp" if endpoint else "none")
    if exporter == "none" or setting.get("SDK_DISABLED") == "true":
        return None
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise ConfigError(
            "The environment asks for OpenTelemetry export. Install Jingwei with its `otel` extra, "
            "or set OTEL_TRACES_EXPORTER=none."
        ) from None
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return None
    protocol = setting.get("EXPORTER_OTLP_TRACES_PROTOCOL") or setting.get("EXPORTER_OTLP_PROTOCOL")
    if exporter != "otlp" or protocol not in (None, "", "http/protobuf"):
        raise ConfigError(
            "Jingwei exports spans by OTLP over http/protobuf only. Set OTEL_TRACES_EXPORTER and "
            "OTEL_EXPORTER_OTLP_PROTOCOL to that, or set a tracer provider in your app."
        )
    resource = Resource.create({"service.name": "jingwei"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider
