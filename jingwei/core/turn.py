"""The context that an agent runs on. The reference loop and custom agents get the same one."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypeVar, overload

from pydantic import BaseModel, ValidationError

from jingwei.core import attempts, keys, names
from jingwei.core.actions import TEXT_LIMIT, AskUser, CallTool, CallTools, Decision, Final, Mistake
from jingwei.core.budget import CORRECTION, MODEL_CALL, Usage
from jingwei.core.calling import Caller
from jingwei.core.data import Json, JsonObject, digest
from jingwei.core.errors import ToolError
from jingwei.core.prompting import bad_output
from jingwei.core.records import AgentEvent, CorrectionReport, StepReport
from jingwei.core.report import Ending, Pending, StopReason, WaitKind, stopped
from jingwei.core.running_turn import RunningTurn
from jingwei.core.runtime import Placement, perform_with_retries
from jingwei.core.trail import Trail
from jingwei.core.work import Address, Check, Infer, Inferred, Note, ToolResult, Used, WriteNotes

ModelT = TypeVar("ModelT", bound=BaseModel)

RunAgent = Callable[["Turn"], Awaitable[Ending]]
"""Takes an agent to its checked answer, or raises `Halt`."""

_MOST_UNWRITTEN_NOTES = 8


class Turn:
    """One agent's view of the running Turn. Its operations run one at a time, in the order made."""

    def __init__(self, run: RunningTurn, at: Address, ceiling: Usage, run_agent: RunAgent) -> None:
        self._run, self._at, self._ceiling = run, at, ceiling
        self._trail = Trail(run, at)

        def run_sub_agent(below: Address, its_ceiling: Usage) -> Awaitable[Ending]:
            return run_agent(Turn(run, below, its_ceiling, run_agent))

        self._caller = Caller(run, at, ceiling, run_sub_agent)
        self._busy = asyncio.Lock()
        self._decision_key = ""
        self._inferred = Inferred()
        self._untaken: Decision | None = None
        self.plan = run.plans[at.agent]
        self.session_id, self.task_id, self.turn_id = at.session, names.task_of(at.turn), at.turn
        self.message = self._trail.frame.message
        """The message that opened the Task."""
        self.reply = self._trail.frame.reply
        """The answer to the last `ask`."""
        self.state: Json = json.loads(json.dumps(self._trail.frame.state))
        """What was saved before the wait; None at first."""

    @property
    def usage(self) -> Usage:
        return self._run.ledger.spent

    @property
    def remaining(self) -> Usage:
        return self._ceiling - self._run.ledger.spent

    def save(self, state: Json) -> None:
        """Be entered here after a wait, with this state."""
        self._run.check_running()
        self._trail.save(json.loads(names.check_json("The saved state", state, TEXT_LIMIT)))

    def ask(self, question: str, *, state: Json = None) -> NoReturn:
        """End the Turn with a question. The next one has `state` and `reply`."""
        names.check_text("The question", question, TEXT_LIMIT)
        self.save(state)
        self._run.asking = self._at.scope
        self._wait("question", question=question)

    def checkpoint(self, state: Json = None) -> NoReturn:
        """End the Turn until the host continues it."""
        self.save(state)
        self._wait("checkpoint")

    def stop(self, reason: StopReason, message: str, *, repeats: int = 0) -> NoReturn:
        self._run.counts.repeated_observations = repeats
        whose = f"Sub-agent {self._at.agent!r}: " if self._at.scope else ""
        self._run.halt(stopped(reason, whose + message))

    async def emit(self, name: str, data: Json = None) -> None:
        """Add an event of the agent's own to the journal."""
        names.check_name("An event's name", name)
        event = AgentEvent(name=name, data=json.loads(names.check_json("An event", data, TEXT_LIMIT)))
        async with self._busy:
            self._run.note(Note(key=keys.event(self._trail.next_key(name)), body=event))
            if len(self._run.unwritten_notes) >= _MOST_UNWRITTEN_NOTES:
                work = WriteNotes(at=self._at)
                written = await perform_with_retries(self._run, work, Placement("record events"))
                if written.halt:
                    self._run.halt(written.halt)

    @overload
    async def generate(self, prompt: str, *, history: bool = False) -> str: ...
    @overload
    async def generate(self, prompt: str, output: type[ModelT], *, history: bool = False) -> ModelT: ...
    @overload
    async def generate(self, prompt: str, output: JsonObject, *, history: bool = False) -> Json: ...
    async def generate(
        self, prompt: str, output: type[BaseModel] | JsonObject | None = None, *, history: bool = False
    ) -> Any:
        """Ask the model for text, or for a value of `output`. `history` shows it the conversation."""
        names.check_text("The prompt", prompt, 4 * TEXT_LIMIT)
        schema = output.model_json_schema() if isinstance(output, type) else output
        hint, corrections = None, 0
        while True:
            decision = await self._infer(hint, prompt=prompt, output=schema, history=history)
            if isinstance(decision, Final):
                try:
                    value = _generated_value(decision, output)
                except ValidationError as error:
                    decision = bad_output(error)
                else:
                    self._confirm_step()
                    return value
            assert isinstance(decision, Mistake)
            hint, corrections = decision, self.correct(decision, corrections + 1)

    async def call(self, tool: str, /, **arguments: Json) -> ToolResult:
        """Call one of the agent's tools, with its guards, approval and recovery.

        Raises `ToolError` if the tool did, or if a person denied the call and let the Task go on.
        """
        checked = json.loads(names.check_json("The arguments", arguments, TEXT_LIMIT))
        async with self._busy:
            key = self._trail.next_key(tool, checked)
            used = await self._caller.call(key, CallTool(name=tool, arguments=checked), by_model=False)
            self._wait_if_held(used)
            self._run.check_budget(self._ceiling)
        if used.result is None:
            raise ToolError(used.error)
        return used.result

    async def decide(self, hint: Mistake | None = None) -> Decision:
        """Show the model the conversation and the tools, and ask it what to do."""
        decision = await self._infer(hint)
        if isinstance(decision, Final | AskUser):
            self._confirm_step()
        return decision

    async def take(self, decision: CallTool | CallTools) -> str:
        """Make the calls that were just decided on. Return a digest of all that they showed."""
        if self._untaken != decision:
            raise ValueError("`take` is for the call that `decide` just gave. Use `call` for any other.")
        self._untaken = None
        calls = decision.calls if isinstance(decision, CallTools) else (decision,)
        keyed = {keys.call(self._decision_key, index): call for index, call in enumerate(calls)}
        async with self._busy:
            outcomes = await self._caller.call_in_order(keyed)
            self._wait_if_held(outcomes[-1])
            self._confirm_step(*keyed)
            self._run.check_budget(self._ceiling)
        return digest(*(used.digest for used in outcomes), self._inferred.state)

    def correct(self, mistake: Mistake, sequence: int) -> int:
        """Pay for the `sequence`th correction, or stop if there is none left. Return how many are used."""
        if self._inferred.corrected:
            return sequence
        if sequence > self.plan.max_corrections:
            if not self._run.is_forgiven("correction_limit"):
                self.stop("correction_limit", _out_of_corrections(mistake, sequence - 1))
            sequence = 1
        self._run.check_budget(self._ceiling, CORRECTION + MODEL_CALL)
        self._run.counts.corrections += 1
        report = CorrectionReport(
            **self._decision_keys(),
            sequence=sequence,
            charged=self.usage.corrections + 1,
            category=mistake.category,
            detail=mistake.detail,
        )
        self._run.note(Note(key=keys.correction(self._decision_key), body=report))
        return sequence

    async def _check_answer(self, claim: Final) -> Ending | Mistake:
        """The completed ending, or the host's reason if it wants the model to try again."""
        key, evidence = self._trail.next_key(), None
        if self.plan.checks_completion or self.plan.typed:
            request_key = self._decision_keys()["request_key"] if self._decision_key else None
            work = Check(at=self._at, key=key, claim=claim, request_key=request_key)
            checked = await perform_with_retries(self._run, work, Placement("completion check", timeout=60))
            if checked.halt:
                self._run.halt(checked.halt)
            if checked.try_again is not None:
                return Mistake(category="rejected", detail=checked.try_again)
            evidence = checked.evidence
        return Ending(status="completed", text=claim.text, output=claim.output, evidence=evidence)

    async def _infer(self, hint: Mistake | None, **own_prompt: Any) -> Decision:
        async with self._busy:
            key = self._trail.next_key(own_prompt)
            self._run.counts.decisions += 1
            work = Infer(at=self._at, key=key, ceiling=self._ceiling, hint=hint, **own_prompt)
            inferred = await attempts.infer(self._run, self.plan, work)
            self._run.check_budget(self._ceiling)
            assert inferred.decision is not None
            self._decision_key, self._inferred, self._untaken = key, inferred, inferred.decision
            return inferred.decision

    def _decision_keys(self) -> dict[str, Any]:
        return {
            "decision_key": self._decision_key,
            "request_key": keys.model_request(self._decision_key, self._inferred.attempt),
            "response_key": keys.model_response(self._decision_key, self._inferred.attempt),
        }

    def _confirm_step(self, call_key: str | None = None, *more_call_keys: str) -> None:
        self._run.counts.confirmed_steps += 1
        report = StepReport(
            **self._decision_keys(),
            order=self._run.counts.confirmed_steps,
            call_key=call_key,
            more_call_keys=more_call_keys,
        )
        self._run.note(Note(key=keys.step_report(self._decision_key), body=report))

    def _wait_if_held(self, used: Used) -> None:
        if used.held:
            self._wait("approval" if used.state == "approval" else "review", **vars(used.held))

    def _wait(self, kind: WaitKind, **details: Any) -> NoReturn:
        self._run.check_running()
        own_agent = next(iter(self._run.plans.values()))
        timeout = self.plan.wait_timeout or own_agent.wait_timeout
        pending = Pending(
            kind=kind,
            session_id=self.session_id,
            task_id=self.task_id,
            turn_id=self.turn_id,
            agent=self._at.agent,
            expires_at=self._run.runtime.now() + timeout if timeout else None,
            **details,
        )
        self._run.halt(Ending(status="waiting", pending=pending))


def _generated_value(decision: Final, output: type[BaseModel] | JsonObject | None) -> Any:
    if output is None:
        return decision.text
    if isinstance(output, type):
        return output.model_validate_json(decision.text)
    return decision.output


def _out_of_corrections(mistake: Mistake, made: int) -> str:
    fault = f"{mistake.category}: {mistake.detail}" if mistake.detail else mistake.category
    advice = "Raise max_corrections, or try a larger model."
    if mistake.category == "multiple_actions":
        advice = "If it should make several calls in one step, raise the agent's max_calls."
    return f"The model gave no valid action after {made} corrections ({fault}). {advice}"
