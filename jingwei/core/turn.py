"""The context that an agent runs on. The reference loop and custom agents get the same one.

Operations are numbered through the whole Task, and the number is their key in the journal. After a
wait, an agent is entered again at its last `save`. What it had done since then comes back from the
journal under the same keys, so nothing is run or charged twice.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypeVar, overload

from pydantic import BaseModel, ValidationError

from jingwei.core import names, steps
from jingwei.core.actions import TEXT_LIMIT, AskUser, CallTool, Decision, Final, Mistake
from jingwei.core.budget import CORRECTION, MODEL_CALL, Usage
from jingwei.core.data import Json, JsonObject, digest
from jingwei.core.ledger import Ledger
from jingwei.core.prompting import bad_output
from jingwei.core.report import DIVERGED, Ending, Pending, StopReason, WaitKind, stopped
from jingwei.core.runtime import Placement
from jingwei.core.work import (
    Address,
    Check,
    Frame,
    Infer,
    Note,
    Record,
    Supply,
    ToolResult,
    Used,
    UseTool,
)

ModelT = TypeVar("ModelT", bound=BaseModel)
Enter = Callable[["Turn"], Awaitable[Final]]

_MOST_RIDING = 8
_MARK = 8


class Turn:
    """One agent's view of the running Turn. Its operations run one at a time, in the order made."""

    def __init__(self, ledger: Ledger, at: Address, ceiling: Usage, enter: Enter) -> None:
        self._ledger, self._at, self._ceiling, self._enter = ledger, at, ceiling, enter
        self._frame = ledger.frames.setdefault(at.scope, Frame())
        self._cursor, self._trail = self._frame.cursor, self._frame.trail
        self._prefix = f"{at.scope}." if at.scope else f"{names.task_of(at.turn)}/"
        self._busy = asyncio.Lock()
        self._decision: JsonObject = {}
        self._decided: Decision | None = None
        self._state_version, self._echo = "", False
        self.plan = ledger.plans[at.agent]
        self.session_id, self.task_id, self.turn_id = at.session, names.task_of(at.turn), at.turn
        self.message = self._frame.message
        """The message that opened the Task."""
        self.reply = self._frame.reply
        """The answer to the last `ask`."""
        self.state: Json = json.loads(json.dumps(self._frame.state))
        """What was saved before the wait; None at first."""

    @property
    def usage(self) -> Usage:
        return self._ledger.spent

    @property
    def remaining(self) -> Usage:
        return self._ceiling - self._ledger.spent

    def save(self, state: Json) -> None:
        """Be entered here after a wait, with this state."""
        self._ledger.proceed()
        state = json.loads(names.check_json("The saved state", state, TEXT_LIMIT))
        self._trail = self._trail[(self._cursor - self._frame.cursor) * _MARK :]
        self._keep(state=state, cursor=self._cursor)

    def ask(self, question: str, *, state: Json = None) -> NoReturn:
        """End the Turn with a question. The next one has `state` and `reply`."""
        names.check_text("The question", question, TEXT_LIMIT)
        self.save(state)
        self._ledger.asking = self._at.scope
        self._wait("question", question=question)

    def checkpoint(self, state: Json = None) -> NoReturn:
        """End the Turn until the host continues it."""
        self.save(state)
        self._wait("checkpoint")

    async def emit(self, name: str, data: Json = None) -> None:
        """Add an event of the agent's own to the journal."""
        names.check_name("An event's name", name)
        body = {"name": name, "data": json.loads(names.check_json("An event", data, TEXT_LIMIT))}
        async with self._busy:
            self._ledger.note(Note(key=f"{self._next_key(name)}/event", kind="event", body=body))
            if len(self._ledger.notes) >= _MOST_RIDING:
                recorded = await self._ledger.insist(Record(at=self._at), Placement("record events"))
                if recorded.halt:
                    self._ledger.halt(recorded.halt)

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
            decision = await self._decide(hint, prompt=prompt, output=schema, history=history)
            if isinstance(decision, Final):
                try:
                    value = output.model_validate_json(decision.text) if isinstance(output, type) else None
                except ValidationError as error:
                    decision = bad_output(error)
                else:
                    self._confirm()
                    return decision.text if output is None else decision.output if value is None else value
            assert isinstance(decision, Mistake)
            hint, corrections = decision, corrections + 1
            self.correct(decision, corrections)

    async def call(self, tool: str, /, **arguments: Json) -> ToolResult:
        """Call one of the agent's tools, with its guards, approval and recovery."""
        checked = json.loads(names.check_json("The arguments", arguments, TEXT_LIMIT))
        used = await self._use(CallTool(name=tool, arguments=checked), wants_result=True)
        assert used.result is not None
        return used.result

    async def decide(self, hint: Mistake | None = None) -> Decision:
        """Show the model the conversation and the tools, and ask it for one action."""
        decision = await self._decide(hint)
        if isinstance(decision, Final | AskUser):
            self._confirm()
        return decision

    async def take(self, call: CallTool) -> str:
        """Make the call that was just decided on. Return a digest of all that it showed."""
        if self._decided != call:
            raise ValueError("`take` is for the call that `decide` just gave. Use `call` for any other.")
        self._decided = None
        return digest((await self._use(call)).digest, self._state_version)

    def correct(self, mistake: Mistake, sequence: int) -> None:
        """Pay for the Turn's `sequence`th correction, or stop if there is none left."""
        if self._retracing:  # It was paid for before the wait.
            return
        if sequence > self.plan.max_corrections:
            self.stop(
                "correction_limit",
                f"The model gave no valid action after {sequence - 1} corrections "
                f"({': '.join(filter(None, (mistake.category, mistake.detail)))}). "
                "Raise max_corrections, or try a larger model.",
            )
        steps.require(self._ledger, self._ceiling, CORRECTION + MODEL_CALL)
        self._ledger.corrections += 1
        body = self._decision | {
            "sequence": sequence,
            "charged": self.usage.corrections + 1,
            "category": mistake.category,
            "detail": mistake.detail,
        }
        key = f"{self._decision['decision_key']}/correction"
        self._ledger.note(Note(key=key, kind="correction_v1", body=body, charge=CORRECTION))

    def stop(self, reason: StopReason, message: str, *, repeats: int = 0) -> NoReturn:
        self._ledger.repeats = repeats
        whose = f"Sub-agent {self._at.agent!r}: " if self._at.scope else ""
        self._ledger.halt(stopped(reason, whose + message))

    def _keep(self, **changes: Any) -> None:
        self._frame = self._frame.model_copy(update={**changes, "trail": self._trail})
        self._ledger.frames[self._at.scope] = self._frame

    @property
    def _retracing(self) -> str:
        """The mark of the next operation, if it was made before the wait."""
        start = (self._cursor - self._frame.cursor) * _MARK
        return self._trail[start : start + _MARK]

    def _next_key(self, *operation: Json) -> str:
        """Another path after a wait could repeat an effect under a new key, so it stops the Turn."""
        self._ledger.proceed()
        mark, before = digest(*operation)[:_MARK], self._retracing
        if not before:
            self._trail += mark
            self._keep()
        elif before != mark:
            self._ledger.halt(DIVERGED)
        self._cursor += 1
        return f"{self._prefix}{self._cursor}"

    def _wait(self, kind: WaitKind, **details: Any) -> NoReturn:
        self._ledger.proceed()
        timeout = self.plan.wait_timeout or next(iter(self._ledger.plans.values())).wait_timeout
        pending = Pending(
            kind=kind,
            session_id=self.session_id,
            task_id=self.task_id,
            turn_id=self.turn_id,
            agent=self._at.agent,
            expires_at=timeout and self._ledger.runtime.now() + timeout,
            **details,
        )
        self._ledger.halt(Ending(status="waiting", pending=pending))

    async def _decide(self, hint: Mistake | None, **own: Any) -> Decision:
        async with self._busy:
            key = self._next_key(own)
            self._ledger.attempts += 1
            work = Infer(at=self._at, key=key, allowance=self.remaining, hint=hint, **own)
            inferred, attempt = await steps.infer(self._ledger, self.plan, self._ceiling, work)
            steps.require(self._ledger, self._ceiling)
            self._state_version, self._echo = inferred.state, inferred.echo
            self._decision = {
                "decision_key": key,
                "request_key": f"{key}/request/{attempt}",
                "response_key": f"{key}/response/{attempt}",
            }
            assert inferred.decision is not None
            self._decided = inferred.decision
            return inferred.decision

    def _confirm(self, call_key: str | None = None) -> None:
        self._ledger.confirmed += 1
        body = {"order": self._ledger.confirmed, **self._decision, "call_key": call_key}
        self._ledger.note(Note(key=f"{self._decision['decision_key']}/step", kind="step_v1", body=body))

    async def _use(self, call: CallTool, *, wants_result: bool = False) -> Used:
        async with self._busy:
            # A call that the model chose is part of the same step.
            key = (
                self._next_key(call.name, call.arguments) if wants_result else self._decision["decision_key"]
            )
            plan = self.plan.tools.get(call.name)
            if plan is None:
                self.stop("denied", f"The agent has no tool {call.name[:64]!r}. Add it to its tools.")
            work = UseTool(
                at=self._at,
                key=key,
                tool=call.name,
                arguments=call.arguments,
                effect=plan.effect,
                wants_result=wants_result,
                echo=self._decision["response_key"] if self._echo and not wants_result else None,
            )
            used = await steps.use_tool(self._ledger, plan, self._ceiling, work)
            if used.state == "delegated" and plan.agent:
                used = await self._delegate(plan.agent, work)
            if used.held:
                self._wait("approval" if used.state == "approval" else "review", **vars(used.held))
            if not wants_result:
                self._confirm(key)
            steps.require(self._ledger, self._ceiling)
            return used

    async def _delegate(self, agent: str, call: UseTool) -> Used:
        ledger = self._ledger
        frame = ledger.frames.setdefault(
            call.key, Frame(message=call.arguments["message"], baseline=ledger.spent - ledger.granted)
        )
        ceiling = self._ceiling.capped(ledger.plans[agent].budget, above=frame.baseline + ledger.granted)
        at = self._at.model_copy(update={"agent": agent, "scope": call.key})
        answer = await self._enter(child := Turn(ledger, at, ceiling, self._enter))
        await child._check(answer)
        supply = Supply(**vars(call), answer=answer)
        used = await ledger.insist(supply, Placement(f"step {steps.step_of(call.key)}: {agent} answers"))
        if used.halt:
            ledger.halt(used.halt)
        del ledger.frames[call.key]
        return used

    async def _check(self, claim: Final) -> str | None:
        """The host's evidence for a claim of completion, if it has any."""
        key = self._next_key()
        if not (self.plan.checks_completion or self.plan.typed):
            return None
        work = Check(at=self._at, key=key, claim=claim, request_key=self._decision.get("request_key"))
        checked = await self._ledger.insist(work, Placement("completion check", timeout=60))
        if checked.halt:
            self._ledger.halt(checked.halt)
        return checked.evidence
