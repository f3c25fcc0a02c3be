"""OpenTelemetry spans, in the GenAI conventions. This is imported only once a tracer provider is set."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from jingwei.activities.telemetry import Observation
from jingwei.core import names
from jingwei.core.data import digest
from jingwei.core.work import Address, Infer, Inferred, UseTool

_TRACER = trace.get_tracer("jingwei")


@contextmanager
def span(seen: Observation) -> Iterator[None]:
    name, attributes = _opening(seen)
    with _TRACER.start_as_current_span(
        name,
        _parent(seen.work.at),
        trace.SpanKind.CLIENT if seen.model else trace.SpanKind.INTERNAL,
        {key: value for key, value in attributes.items() if value is not None},
        # An exception's message may quote a user.
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield
        finally:
            outcome = seen.outcome
            current.set_attribute("jingwei.result", seen.result)
            if isinstance(outcome, Inferred):
                current.set_attribute("gen_ai.usage.input_tokens", outcome.tokens.input_tokens)
                current.set_attribute("gen_ai.usage.output_tokens", outcome.tokens.output_tokens)
            if outcome and outcome.halt and outcome.halt.stop_reason:
                current.set_attribute("error.type", outcome.halt.stop_reason)
                current.set_status(trace.StatusCode.ERROR)


def _opening(seen: Observation) -> tuple[str, dict[str, Any]]:
    work, at = seen.work, seen.work.at
    attributes = {
        "gen_ai.agent.name": at.agent,
        "gen_ai.conversation.id": at.session,
        "jingwei.task_id": names.task_of(at.turn),
        "jingwei.turn_id": at.turn,
        "jingwei.pool": seen.pool,
    }
    if isinstance(work, Infer):
        return f"chat {seen.model}", attributes | {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": seen.provider,
            "gen_ai.request.model": seen.model,
        }
    if isinstance(work, UseTool) and work.name == UseTool.name:
        return f"execute_tool {seen.tool}", attributes | {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": seen.tool,
            "gen_ai.tool.call.id": work.key,
        }
    return f"jingwei.{work.name}", attributes


def _parent(at: Address) -> Context | None:
    """The span of Temporal's own interceptor if there is one, else a trace that the Task's ID determines.

    Every worker derives the same trace, so no context has to travel through history.
    """
    if trace.get_current_span().get_span_context().is_valid:
        return None
    task = digest(at.session, names.task_of(at.turn))
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    context = trace.SpanContext(int(task[:32], 16), int(digest(at.turn)[:16], 16), True, sampled)
    return trace.set_span_in_context(trace.NonRecordingSpan(context))
