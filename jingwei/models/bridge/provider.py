"""One attempt through pydantic-ai's model API, with its retries off and its errors as ours."""

from typing import Any, cast

from pydantic_ai import direct, exceptions
from pydantic_ai import messages as theirs
from pydantic_ai.models import Model as TheirModel
from pydantic_ai.models import ModelRequestParameters, StreamedResponse, infer_model
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from jingwei.core.data import dumps
from jingwei.core.errors import ConfigError
from jingwei.core.generation import JsonSchema, ModelError, NativeTools, Request, Response
from jingwei.models import wire
from jingwei.models.bridge import clients
from jingwei.models.bridge.messages import readable, to_history, to_response
from jingwei.models.checks import malformed_call
from jingwei.models.credentials import api_key, secrets
from jingwei.models.model import Model
from jingwei.models.output import Deltas
from jingwei.models.provider import OnDelta
from jingwei.models.refusals import refusal, scrub, unreachable


class Bridge:
    def __init__(self, model: Model) -> None:
        assert model.extra
        self._model = model
        self._where = model.address.base if model.address else repr(model.name)
        self._by_key: dict[str, TheirModel] = {}
        self._http = clients.http_client(model.address) if model.address else None
        try:
            self._connect = clients.connector(model.extra) if model.address else None
        except ImportError as error:
            advice = f"Install Jingwei with its `{model.extra}` extra again, which upgrades it."
            raise ConfigError(f"Model {model.name!r}: its SDK cannot be imported. {advice}") from error

    async def aclose(self) -> None:
        if self._http:
            await self._http.aclose()

    async def generate(self, request: Request, on_delta: OnDelta | None) -> Response:
        is_json = isinstance(request.constraint, JsonSchema)
        try:
            answer = await self._ask(request, Deltas(on_delta, is_json) if on_delta else None)
        except ModelError:
            raise
        except Exception as error:  # an SDK can raise anything at a reply that it does not expect
            raise self._failure(error) from None
        if "MALFORMED_FUNCTION_CALL" in str((answer.provider_details or {}).get("finish_reason")):
            raise malformed_call()
        if self._model.api == "responses" and answer.usage.output_tokens == request.max_tokens:
            answer.finish_reason = "length"  # Ollama calls a response complete even if the cap cut it
        return wire.unwrap(self._model, request, to_response(answer, is_json))

    async def _ask(self, request: Request, deltas: Deltas | None) -> theirs.ModelResponse:
        model, history = self._their_model(), to_history(request.messages)
        arguments: dict[str, Any] = {
            "model_settings": self._settings(request, model),
            "model_request_parameters": self._parameters(request, model),
            "instrument": False,
        }
        if deltas is None:
            answer = await direct.model_request(model, history, **arguments)
        else:
            async with direct.model_request_stream(model, history, **arguments) as stream:
                await _relay(stream, deltas)
                answer = stream.get()
        if answer.finish_reason is None and not model.base_url:
            answer.finish_reason = "stop"  # a model that runs in this process need not say why it ended
        if answer.finish_reason is None and not (answer.provider_details or {}).get("finish_reason"):
            message = f"The reply from {self._where} stopped with no ending. Read the server's log."
            raise ModelError("transport", message, transient=True)
        return answer

    def _their_model(self) -> TheirModel:
        """Made at the first call, so that a worker that only runs tools needs no key."""
        model, key = self._model, api_key(self._model)
        if key not in self._by_key:
            if self._connect and self._http and model.address:
                # Without a key, an SDK refuses to start or looks for one elsewhere.
                self._by_key = {key: self._connect(model.name, model.address, key or "none", self._http)}
            else:
                try:
                    self._by_key = {key: infer_model(cast(TheirModel | str, model.pydantic_ai_model))}
                except ImportError as error:
                    raise ModelError("invalid_request", f"{scrub(str(error), ())}.", unsent=True) from None
            clients.stop_botocore_retries(self._by_key[key])
        return self._by_key[key]

    def _settings(self, request: Request, their_model: TheirModel) -> ModelSettings:
        model, constraint = self._model, request.constraint
        settings: dict[str, Any] = {**(model.options or {}), "max_tokens": request.max_tokens}
        if "max_retries" not in their_model.unsupported_settings:
            settings["max_retries"] = 0
        if model.temperature is not None:
            settings["temperature"] = model.temperature
        if model.headers:
            settings["extra_headers"] = dict(model.headers)
        if isinstance(constraint, NativeTools) and self._can_ask_for_one_call() and not constraint.parallel:
            settings["parallel_tool_calls"] = model.parallel_tool_calls
        return cast(ModelSettings, settings)

    def _can_ask_for_one_call(self) -> bool:
        """Gemini has no such setting, and of the host's own model we cannot tell."""
        return self._model.parallel_tool_calls is not None and self._model.extra in ("anthropic", "openai")

    def _parameters(self, request: Request, their_model: TheirModel) -> ModelRequestParameters:
        constraint = request.constraint
        if isinstance(constraint, NativeTools):
            tools = [
                ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=wire.parameters(self._model, tool),
                    strict=False,
                )
                for tool in constraint.tools
                if constraint.named in (None, tool.name)
            ]
            # Unlike `tool_choice`, this gives way where a model that is thinking cannot be forced to call.
            return ModelRequestParameters(function_tools=tools, allow_text_output=constraint.choice == "auto")
        if isinstance(constraint, JsonSchema):
            schema = wire.output_schema(self._model, constraint)
            output = OutputObjectDefinition(json_schema=schema, name=constraint.name)
            enforces = their_model.profile.get("supports_json_schema_output")
            return ModelRequestParameters(
                output_mode="native" if enforces else "prompted", output_object=output
            )
        return ModelRequestParameters()

    def _failure(self, error: Exception) -> ModelError:
        hidden = secrets(self._model)
        if isinstance(error, exceptions.ModelHTTPError):
            retry_after = "" if error.retry_after is None else str(error.retry_after)
            return refusal(error.status_code, error.body or "", self._where, hidden, retry_after)
        if isinstance(error, exceptions.ModelConnectionError):
            unsent = error.phase in ("pool", "connect")
            return unreachable(self._model, self._where, _root_cause(error), unsent)
        if isinstance(error, exceptions.ModelEmptyResponseError):
            return ModelError("transport", f"The model server at {self._where} sent nothing.", transient=True)
        if isinstance(error, exceptions.ContentFilterError):
            return ModelError(
                "incomplete", "The server filtered or refused the response. Change the request."
            )
        if isinstance(
            error, exceptions.UserError
        ):  # such as a missing key, or a feature that the model lacks
            return ModelError("invalid_request", f"{scrub(str(error), hidden)}.", unsent=True)
        if isinstance(error, exceptions.ModelAPIError) and (error.in_stream or error.provider_error_type):
            return refusal(200, error.body or error.message, self._where, hidden)
        if isinstance(error, exceptions.ModelRequestRejectedError):
            return ModelError("server", f"{scrub(str(error), hidden)}.")
        # Its words are left out, because they can quote the response.
        return ModelError(
            "protocol", f"The call to {self._where} failed with {type(error).__name__}. Check the model."
        )


def _root_cause(error: BaseException) -> BaseException:
    return _root_cause(error.__cause__) if error.__cause__ and str(error.__cause__) else error


async def _relay(stream: StreamedResponse, deltas: Deltas) -> None:
    calls: dict[int, tuple[int, str]] = {}  # by a part's index: its place among the calls, and its name
    async for event in stream:
        if isinstance(event, theirs.PartEndEvent) and isinstance(event.part, theirs.ThinkingPart):
            deltas.reasoning("" if event.part.content else readable(event.part))  # it gave no deltas
        if not isinstance(event, theirs.PartStartEvent | theirs.PartDeltaEvent):
            continue
        match event.part if isinstance(event, theirs.PartStartEvent) else event.delta:
            case theirs.TextPart(content=text) | theirs.TextPartDelta(content_delta=text):
                deltas.text(text)
            case theirs.ThinkingPart(content=thought) | theirs.ThinkingPartDelta(content_delta=thought):
                deltas.reasoning(thought or "")
            case theirs.ToolCallPart(tool_name=name, args=arguments):
                calls.setdefault(event.index, (len(calls), name))
                deltas.call(*calls[event.index], _fragment(arguments))
            case theirs.ToolCallPartDelta(args_delta=arguments) if event.index in calls:
                deltas.call(*calls[event.index], _fragment(arguments))
    deltas.flush()


def _fragment(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else dumps(arguments) if arguments else ""
