"""Logs go to stderr."""

import sys

import structlog


def configure_logging(level: str, json: bool) -> None:
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
