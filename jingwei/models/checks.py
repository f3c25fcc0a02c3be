"""What a request must be before it is sent, and a response before it is used, whoever provides it."""

from jingwei.core import strict_json
from jingwei.core.data import MIB, dumps
from jingwei.core.generation import JsonSchema, Message, ModelError, NativeTools, Request, Response
from jingwei.core.schema import compile_schema
from jingwei.models.model import Model

RESPONSE_LIMIT = 8 * MIB
CALL_LIMIT = 32


def too_large() -> ModelError:
    return ModelError("protocol", "The response is over the limit of 8 MiB. Lower max_output_tokens.")


def too_many_calls() -> ModelError:
    return ModelError("protocol", f"The response has more than {CALL_LIMIT} tool calls. None was used.")


def malformed_call() -> ModelError:
    """Gemini's way to end a response."""
    return ModelError("unparsed_call", "The server could not parse the tool call that the model wrote.")


def check_request(model: Model, request: Request, stream: bool) -> None:
    kind = request.constraint.kind
    support = True if kind == "text" else getattr(model, kind)
    if not support or (stream and not (model.stream and support is True)):
        setting = "stream" if support is True else kind
        raise ModelError(
            "unsupported",
            f"Model {model.name!r} does not declare {setting}=True. Declare it if the server can do it; "
            "`jingwei doctor` finds out.",
        )
    if not model.images and any(message.images for message in request.messages):
        raise ModelError(
            "unsupported",
            f"Model {model.name!r} does not declare images=True, so it cannot be shown an image. "
            "Declare it if the model can see.",
        )
    if request.max_tokens is not None and request.max_tokens < 1:
        raise ModelError("invalid_request", "max_tokens must be at least 1.")
    if problem := _group_problem(request.messages):
        raise ModelError("invalid_request", f"The request is malformed: {problem}.")


def _group_problem(messages: tuple[Message, ...]) -> str | None:
    waiting: set[str] = set()
    for index, message in enumerate(messages):
        role, calls = message.role, message.tool_calls
        if message.images and role not in ("user", "tool"):
            return f"message {index} has images, which only a user's or a tool's message can have"
        if role == "tool":
            if message.call_id not in waiting or calls:
                return f"message {index} is a tool result that answers no open call"
            waiting.remove(message.call_id)
        elif waiting:
            return f"message {index} comes before every tool call has its result"
        elif message.call_id is not None or (calls and role != "assistant"):
            return f"message {index} has a field that its role cannot have"
        elif calls:
            waiting = {call.id for call in calls}
            if len(waiting) < len(calls) or "" in waiting:
                return f"the calls of message {index} need different, non-empty IDs"
    if waiting:
        return "a tool call has no result"
    return None if messages else "it has no messages"


def check_size(response: Response) -> None:
    if len(response.tool_calls) + len(response.incomplete_calls) > CALL_LIMIT:
        raise too_many_calls()
    try:
        arguments = [call.arguments for call in response.tool_calls]
        strict_json.loads(dumps(arguments))  # serialising the record alone would turn NaN into null
        size = len(response.model_dump_json().encode())
    except (TypeError, ValueError, RecursionError):
        raise ModelError("protocol", "The response holds a value that is not acceptable JSON.") from None
    if size > RESPONSE_LIMIT:
        raise too_large()


def check_complete(response: Response, max_tokens: int) -> None:
    """Refuse a response that did not end as the model meant it to."""
    if response.finish_reason == "length":
        thinking = response.reasoning and not (response.text or response.incomplete_calls)
        advice = (
            "It spent them all on reasoning. Raise max_output_tokens, or turn the model's thinking off."
            if thinking
            else "Raise max_output_tokens, or the server's context size if that was full."
        )
        raise ModelError("incomplete", f"The model was cut off within its {max_tokens} tokens. {advice}")
    if response.finish_reason == "filtered":
        raise ModelError("incomplete", "The server filtered or refused the response. Change the request.")
    if response.finish_reason == "unknown":
        raise ModelError("incomplete", "The response ended for an unknown reason. Read the server's log.")
    if any(call.cut for call in response.incomplete_calls):
        raise ModelError("incomplete", "A tool call's arguments were cut short. Raise max_output_tokens.")
    if response.finish_reason == "tool_calls" and not (response.tool_calls or response.incomplete_calls):
        raise ModelError("protocol", "The server announced tool calls but sent none. Check its tool parser.")


def check_output(request: Request, response: Response) -> None:
    """Hold a complete response to its constraint, whatever the server promised."""
    constraint = request.constraint
    if isinstance(constraint, NativeTools):
        problem = _calls_problem(constraint, response)
    elif response.tool_calls or response.incomplete_calls:
        problem = "it calls a tool, and none was offered"
    else:
        problem = _json_problem(constraint, response) if isinstance(constraint, JsonSchema) else None
    if problem:
        raise ModelError("rejected", f"The response breaks its constraint: {problem}.", response=response)


def _json_problem(constraint: JsonSchema, response: Response) -> str | None:
    try:
        value = strict_json.loads(response.text or "")
    except ValueError as error:
        return str(error)
    return compile_schema(constraint.definition).problem(value)


def _calls_problem(constraint: NativeTools, response: Response) -> str | None:
    if response.incomplete_calls:
        return "a call's arguments are not a JSON object"
    if constraint.choice != "auto" and not response.tool_calls:
        return "a tool call was required"
    visible = {tool.name: tool for tool in constraint.tools}
    for call in response.tool_calls:
        if call.name not in visible:
            return "it calls a tool that was not offered"
        if constraint.named not in (None, call.name):
            return f"it had to call {constraint.named}"
        if problem := compile_schema(visible[call.name].parameters).problem(call.arguments):
            return f"in the call to {call.name}, {problem}"
    return None
