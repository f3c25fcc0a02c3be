"""Temporal's core prints its warnings to standard output, unless they are sent to `logging`."""

import logging
from contextlib import suppress
from functools import cache

from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter


@cache
def forward_core_logs() -> None:
    """Call it before the process's first connection, which would set a default runtime anyway."""
    # Each retry of a call would log a screenful. We report the call that fails for good.
    levels = (
        TelemetryFilter(core_level="WARN", other_level="ERROR").formatted() + ",temporalio_client::retry=OFF"
    )
    core = LoggingConfig(levels, LogForwardingConfig(logging.getLogger("temporalio")))
    with suppress(RuntimeError):  # The host has a runtime already, which keeps its own logging.
        Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=core)))
