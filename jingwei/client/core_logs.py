"""Temporal's core prints its warnings to standard output, unless they are sent to `logging`."""

import logging
from contextlib import suppress
from functools import cache

from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig


@cache
def forward_core_logs() -> None:
    """Call it before the process's first connection, which would set a default runtime anyway."""
    core = LoggingConfig(LoggingConfig.default.filter, LogForwardingConfig(logging.getLogger("temporalio")))
    with suppress(RuntimeError):  # The host has a runtime already, which keeps its own logging.
        Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=core)))
