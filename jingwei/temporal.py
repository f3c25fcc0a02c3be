"""For an application that has Temporal workers and workflows of its own."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError
from temporalio import worker, workflow
from temporalio.client import Client, WorkflowHistory
from temporalio.common import RawValue
from temporalio.converter import DataConverter
from temporalio.exceptions import ApplicationError, ChildWorkflowError
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

import jingwei
from jingwei.client.codec import data_converter
from jingwei.core import names
from jingwei.core.budget import Budget
from jingwei.core.data import Json, explain
from jingwei.core.errors import ConfigError, Refused
from jingwei.core.report import TurnReport
from jingwei.host import settings
from jingwei.workflows.wire import TASK_TIMEOUT, TurnInput, pack, unpack

if TYPE_CHECKING:
    from jingwei.host.agent import Agent
    from jingwei.workers.worker import Pool

__all__ = ["JingweiPlugin", "encrypting", "run_turn"]

ConfigT = TypeVar("ConfigT", worker.WorkerConfig, worker.ReplayerConfig)
Replays = AbstractAsyncContextManager[AsyncIterator[worker.WorkflowReplayResult]]


async def run_turn(
    agent: str,
    message: str,
    *,
    session: str | None = None,
    request_id: str | None = None,
    values: Mapping[str, Json] | None = None,
    labels: Mapping[str, str] | None = None,
    budget: Budget | None = None,
) -> TurnReport:
    """From a workflow: open a Task as a child workflow, and return the report of its last Turn.

    Temporal shows a parent only the end of a chain of runs, so this waits while the Task waits for
    a person. Cancelling it cancels the Task, and returns once running tools have finished.
    """
    if session is None:
        session = names.task_id(request_id or workflow.uuid4().hex)
    try:
        if not (isinstance(agent, str) and names.AGENT_NAME.fullmatch(agent)):
            raise Refused("invalid", "Give the agent's name: 1 to 64 letters, digits, '_' or '-'.")
        names.check_name("A Session's name", session)
        given = TurnInput(
            message=message,
            request_id=request_id,
            values=dict(values or {}),
            labels=dict(labels or {}),
            budget=budget.stated() if budget else {},
            hard=budget is not None and budget.mode == "hard",
        )
        given.check()
    except (Refused, ValidationError) as error:  # Any other exception would have Temporal retry for ever.
        cause = explain(error) if isinstance(error, ValidationError) else str(error)
        raise ApplicationError(cause, type="invalid_input", non_retryable=True) from None
    try:
        raw = await workflow.execute_child_workflow(
            names.WORKFLOW,
            pack(given),
            id=session,
            task_queue=names.queue(agent),
            result_type=RawValue,
            task_timeout=TASK_TIMEOUT,
            # The default terminates the child, which would leave a running tool's outcome unknown.
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
        )
    except ChildWorkflowError as error:
        if isinstance(error.cause, ApplicationError) and error.cause.details:
            return TurnReport.model_validate(error.cause.details[0], extra="ignore")
        raise
    return unpack(TurnReport, raw)


def encrypting(converter: DataConverter = DataConverter.default) -> DataConverter:
    """`converter`, with payloads and failures encrypted by JINGWEI_KEYS if that is set."""
    ours = data_converter(settings.cipher())
    if ours.payload_codec is None:
        return converter
    if converter.payload_codec is not None:
        raise ConfigError("This converter has a codec already. Jingwei will use that one: pass it as it is.")
    return replace(
        converter, payload_codec=ours.payload_codec, failure_converter_class=ours.failure_converter_class
    )


class JingweiPlugin(worker.Plugin):
    """Serves `agents` for as long as a Temporal worker runs, and lets its workflows call `run_turn`.

    The other arguments are those of `jingwei.connect` and `jingwei.Worker`. With no agents it only
    lets Jingwei through the sandbox, for Turns that are served elsewhere.
    """

    def __init__(
        self,
        agents: "Sequence[Agent[Any]]" = (),
        *,
        store: str | None = None,
        pools: "Mapping[str, Pool] | Collection[str]" = (),
        turns: bool | None = None,
        budget: Budget | None = None,
    ) -> None:
        self._agents, self._store = agents, store
        self._options: dict[str, Any] = {"pools": pools, "turns": turns, "budget": budget}

    def configure_worker(self, config: worker.WorkerConfig) -> worker.WorkerConfig:
        if settings.cipher() and config["client"].data_converter.payload_codec is None:
            raise ConfigError(
                "JINGWEI_KEYS is set, but this Temporal client does not encrypt, so its workflows would "
                "record messages in the clear. Connect it with data_converter=jingwei.temporal.encrypting()."
            )
        return _pass_through(config)

    def configure_replayer(self, config: worker.ReplayerConfig) -> worker.ReplayerConfig:
        """Let it replay Turns too, with these agents' own functions."""
        from jingwei.workers.custom_functions import FunctionsOf
        from jingwei.workflows.turn import TurnWorkflow

        config["interceptors"] = [*config.get("interceptors", ()), FunctionsOf(self._agents)]
        config["workflows"] = [*config.get("workflows", ()), TurnWorkflow]
        return _pass_through(config)

    async def run_worker(
        self, worker: worker.Worker, next: Callable[[worker.Worker], Awaitable[None]]
    ) -> None:
        if not self._agents:
            return await next(worker)
        theirs, ours = asyncio.ensure_future(next(worker)), asyncio.create_task(self._serve(worker.client))
        try:
            done, _ = await asyncio.wait([theirs, ours], return_when=asyncio.FIRST_COMPLETED)
        finally:  # Whichever ends, the other drains and ends too.
            ours.cancel()
            if not theirs.done():
                await worker.shutdown()
            await asyncio.gather(theirs, ours, return_exceptions=True)
        done.pop().result()

    def run_replayer(
        self,
        replayer: worker.Replayer,
        histories: AsyncIterator[WorkflowHistory],
        next: Callable[[worker.Replayer, AsyncIterator[WorkflowHistory]], Replays],
    ) -> Replays:
        return next(replayer, histories)

    async def _serve(self, temporal: Client) -> None:
        async with (
            await jingwei.connect(temporal, store=self._store) as client,
            jingwei.Worker(client, self._agents, **self._options) as serving,
        ):
            await serving.wait()


def _pass_through(config: ConfigT) -> ConfigT:
    runner = config.get("workflow_runner")
    if isinstance(runner, SandboxedWorkflowRunner):
        restrictions = runner.restrictions.with_passthrough_modules("jingwei")
        config["workflow_runner"] = replace(runner, restrictions=restrictions)
    return config
