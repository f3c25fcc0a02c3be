"""Events and spans for each piece of work. They hold names, IDs and numbers, never anyone's text.

Until something listens, nothing here is computed, and neither structlog nor OpenTelemetry is imported.
"""

import json
import logging
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

from jingwei.activities.host_hooks import identities
from jingwei.activities.services import Services
from jingwei.core.work import (
    Close,
    Closed,
    Infer,
    Inferred,
    Open,
    Opened,
    Outcome,
    OutcomeT,
    Used,
    UseTool,
    Work,
)

_STANDARD = logging.getLogger("jingwei")
_EVENTS = {"open": "turn.opened", "infer": "model.finished", "tool": "tool.finished", "close": "turn.closed"}


def _structlog() -> Any:
    """Unconfigured, structlog would print every event to standard output."""
    module: Any = sys.modules.get("structlog")
    return module if hasattr(module, "is_configured") and module.is_configured() else None


class Logger:
    """Sends events to structlog if the host has configured it, and otherwise to `logging`."""

    def log(self, level: int, event: str, **fields: Any) -> None:
        if structlog := _structlog():
            getattr(structlog.get_logger("jingwei"), logging.getLevelName(level).lower())(event, **fields)
        elif _STANDARD.isEnabledFor(level):
            _STANDARD.log(level, "%s %s", event, json.dumps(fields, ensure_ascii=False, default=str))

    info = partialmethod(log, logging.INFO)
    warning = partialmethod(log, logging.WARNING)
    error = partialmethod(log, logging.ERROR)


logger = Logger()


@dataclass
class Observation:
    """One piece of work. `outcome` is None until it ends, and stays so if it is interrupted."""

    work: Work[Any]
    pool: str | None = None
    model: str | None = None
    provider: str | None = None
    tool: str | None = None
    outcome: Outcome | None = None
    seconds: float = 0

    @property
    def result(self) -> str:
        """One word: a stop reason, a Turn's status, a call's state, or `ok`."""
        match self.outcome:
            case None:
                return "interrupted"
            case Outcome(halt=halt) if halt:
                return halt.stop_reason or halt.status
            case Closed(instead=instead) if isinstance(self.work, Close):
                ending = instead or self.work.ending
                return ending.stop_reason or ending.status
            case Opened(refusal=refusal) if refusal:
                return "refused"
            case Used(state=state):
                return state
        return "ok"


Listener = Callable[[Observation], AbstractContextManager[None]]
listeners: list[Listener] = []
"""Each is entered before a piece of work, and left once it has its outcome."""


def is_watched() -> bool:
    return bool(listeners or _tracing() or _structlog() or _STANDARD.isEnabledFor(logging.INFO))


async def watch(services: Services, work: Work[OutcomeT], doing: Awaitable[OutcomeT]) -> OutcomeT:
    seen, began = _describe(services, work), time.monotonic()
    with ExitStack() as stack:
        if _tracing():
            from jingwei.activities.spans import span

            stack.enter_context(span(seen))
        for listener in listeners:
            stack.enter_context(listener(seen))
        try:
            seen.outcome = outcome = await doing
        finally:
            seen.seconds = time.monotonic() - began
            _log(seen)
    return outcome


def _tracing() -> bool:
    trace: Any = sys.modules.get("opentelemetry.trace")
    return hasattr(trace, "get_tracer_provider") and not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider
    )


def _describe(services: Services, work: Work[Any]) -> Observation:
    compiled = services.agents.get(work.at.agent)
    if compiled and isinstance(work, Infer):
        model, pool = compiled.gateway(work.fallback).model, compiled.agent.model.pool
        return Observation(work, pool, model=model.name, provider=model.server or "openai_compatible")
    if compiled and isinstance(work, UseTool) and (tool := compiled.tools.get(work.tool)):
        return Observation(work, tool.pool if work.name in ("tool", "reconcile") else None, tool=tool.name)
    return Observation(work)


def _log(seen: Observation) -> None:
    work = seen.work
    fields = identities(work.at) | {"result": seen.result, "seconds": round(seen.seconds, 4)}
    fields |= {name: value for name in ("model", "tool", "pool") if (value := getattr(seen, name))}
    if isinstance(work, Infer | UseTool):
        fields |= {"key": work.key, "attempt": work.attempt}
    if isinstance(seen.outcome, Inferred):
        fields |= seen.outcome.tokens.model_dump(include={"input_tokens", "output_tokens"})
    if isinstance(work, Open):
        fields["cause"] = getattr(work.cause, "kind", "message")
    if isinstance(work, Close) and seen.result == "waiting" and work.ending.pending:
        fields["waits_for"] = work.ending.pending.kind
    logger.info(_EVENTS.get(work.name, f"{work.name}.finished"), **fields)
