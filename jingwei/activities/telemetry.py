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

from jingwei.activities.services import Services, identities
from jingwei.core.work import Close, Closed, Infer, Open, Opened, Outcome, OutcomeT, Used, UseTool, Work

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
            case Closed(report=report) if report:
                return report.stop_reason or report.status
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
    kit = services.kits.get(work.at.agent)
    if kit and isinstance(work, Infer):
        model = kit.agent.model
        return Observation(work, model.pool, model=model.name, provider=model.server or "openai_compatible")
    if kit and isinstance(work, UseTool) and (tool := kit.tools.get(work.tool)):
        return Observation(work, tool.pool if work.name in ("tool", "reconcile") else None, tool=tool.name)
    return Observation(work)


def _log(seen: Observation) -> None:
    work = seen.work
    fields = identities(work.at) | {"result": seen.result, "seconds": round(seen.seconds, 4)}
    fields |= {name: value for name in ("model", "tool", "pool") if (value := getattr(seen, name))}
    if isinstance(work, Infer | UseTool):
        fields |= {"key": work.key, "attempt": work.attempt}
    if isinstance(work, Infer) and seen.outcome:
        fields |= seen.outcome.charge.model_dump(include={"input_tokens", "output_tokens"})
    if isinstance(work, Open):
        fields["cause"] = getattr(work.cause, "kind", "message")
    if isinstance(work, Close) and isinstance(seen.outcome, Closed) and seen.outcome.report:
        pending = seen.outcome.report.pending
        fields |= {"waits_for": pending.kind} if pending else {}
    logger.info(_EVENTS.get(work.name, f"{work.name}.finished"), **fields)
