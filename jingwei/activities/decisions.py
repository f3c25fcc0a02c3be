"""From what a model sent, or how it failed, to what the loop is to make of it."""

from pydantic import ValidationError

from jingwei.activities.compiled_agent import CompiledAgent
from jingwei.activities.host_hooks import policy_error
from jingwei.activities.requests import Built
from jingwei.core.actions import TEXT_LIMIT, CallTool, CallTools, Decision, Final, Mistake
from jingwei.core.confidence import with_confidence
from jingwei.core.data import clip, describe_error, digest, well_formed
from jingwei.core.generation import Delta, ModelError, Response
from jingwei.core.prompting import bad_output
from jingwei.core.protocol import AnswerText, read_action, read_answer
from jingwei.core.records import ModelOutcome
from jingwei.core.report import exhausted, stopped
from jingwei.core.work import Infer

INTERRUPTED = ModelOutcome(halt=stopped("model_error", "Inference was interrupted."), retry_after=0)

_ANOTHER_MODEL_MAY_WORK = ("transport", "server", "timeout", "queue_timeout", "protocol")


def outcome_of_response(
    compiled: CompiledAgent, work: Infer, built: Built, response: Response
) -> ModelOutcome:
    usage, reserved = response.usage, built.reserved
    is_over = (usage.input_tokens or 0) > reserved.input_tokens or (
        usage.output_tokens or 0
    ) > reserved.output_tokens
    if built.hard and is_over:
        return ModelOutcome(
            halt=stopped("model_error", "The server used more tokens than its verified bound.")
        )
    try:
        decision = _read(compiled, work, built, response)
    except Exception as error:  # The response is recorded and charged even if a validator is broken.
        return ModelOutcome(halt=policy_error(f"A validator raised {describe_error(error)}").ending)
    return ModelOutcome(decision=decision, state=_state(built))


def outcome_of_failure(
    error: ModelError, work: Infer, built: Built | None, *, time_ran_out: bool
) -> ModelOutcome:
    """`time_ran_out` says that a timeout would be the Task's, and not the model's own."""
    if error.kind == "cancelled":
        return INTERRUPTED
    if error.kind in ("timeout", "queue_timeout") and time_ran_out:
        return ModelOutcome(halt=exhausted("active_seconds"))
    if error.kind == "unparsed_call" and built:
        return ModelOutcome(decision=Mistake(category="unparsed_call"), state=_state(built))
    if work.summarise_before is not None and error.kind in ("incomplete", "context_overflow"):
        # It would fail the same way in every later Turn, so the conversation goes on with no new summary.
        return ModelOutcome(decision=Mistake(category="bad_format", detail=error.kind))
    halt = stopped("context_overflow" if error.kind == "context_overflow" else "model_error", str(error))
    if built and error.response and error.response.finish_reason == "length":
        halt = halt.model_copy(update={"cut_text": _cut_text(built, error.response)})
    return ModelOutcome(
        halt=halt,
        retry_after=(error.retry_after or 0.01) if error.transient else None,
        may_fall_back=error.kind in _ANOTHER_MODEL_MAY_WORK,
    )


def _state(built: Built) -> str:
    return digest(built.state)[:16] if built.state else ""


def _read(compiled: CompiledAgent, work: Infer, built: Built, response: Response) -> Decision:
    if built.offer.prompt is None:
        return read_answer(work.output, response)
    decision = read_action(built.offer.prompt, response)
    if isinstance(decision, CallTool | CallTools):
        calls = decision.calls if isinstance(decision, CallTools) else (decision,)
        for call in calls:
            tool = compiled.tools[call.name]
            if problem := tool.problem(call.arguments):
                return Mistake(category="bad_arguments", detail=problem)
            if built.seen and tool.sources and (unsourced := built.seen.mistake(tool.schema, call)):
                return unsourced
        if response.logprobs:
            measured = with_confidence(built.offer.prompt, response, calls, compiled.writes)
            return CallTools(calls=measured) if isinstance(decision, CallTools) else measured[0]
    if isinstance(decision, Final) and compiled.agent.output_type:
        try:
            compiled.agent.output_type.validate_json(decision.text)
        except ValidationError as error:
            return bad_output(error)
    return decision


def _cut_text(built: Built, response: Response) -> str | None:
    text = response.text or ""
    if built.offer.prompt:
        text = AnswerText(built.offer.prompt).feed(Delta(kind="text", text=text))
    return clip(well_formed(text), TEXT_LIMIT) or None
