"""One attempt at one model decision: look in the journal, build, record, send, record."""

import asyncio
import os
import time
from functools import partial

from jingwei.activities import decisions, holders
from jingwei.activities.deltas import Relay
from jingwei.activities.requests import Built, build_request
from jingwei.activities.services import Services, undisturbed
from jingwei.core import keys
from jingwei.core import records as kinds
from jingwei.core.actions import Final
from jingwei.core.budget import MODEL_CALL, NOTHING, Usage, shortfall
from jingwei.core.data import clip, digest
from jingwei.core.generation import ModelError, Response, TokenUsage
from jingwei.core.records import ModelOutcome, Record
from jingwei.core.report import CANCELLED, DIVERGED, Halt, exhausted
from jingwei.core.work import Infer, Inferred
from jingwei.journal.closing import abandon_request
from jingwei.journal.log import SessionLog
from jingwei.journal.notes import write_notes

_LOOK_AGAIN_SECONDS = 0.1


async def infer(services: Services, work: Infer) -> Inferred:
    attempt, was_made = await services.transact(work, partial(_find_attempt, work), "read")
    if was_made:  # Memory may be of an earlier Session of this name.
        attempt, was_made = await services.transact(work, partial(_find_attempt, work), "read", fresh=True)
    if attempt != work.attempt:
        work = work.model_copy(update={"attempt": attempt})
    inferred = None
    if not was_made:
        with services.holders.holding(work.at.session, keys.model_request(work.key, attempt)):
            inferred = await _Attempt(services, work).make()
    return inferred or await _follow(services, work)


def _find_attempt(work: Infer, log: SessionLog) -> tuple[int, bool]:
    """Its number, and whether it has been made. A failure that an earlier Turn stopped on is passed over."""
    attempt = work.attempt
    while response := log.find(keys.model_response(work.key, attempt), kinds.ModelResponse):
        if response.turn == work.at.turn or response.data.outcome.halt is None:
            return attempt, True
        attempt += 1
    if log.has(keys.model_request(work.key, attempt)):
        return attempt, True
    log.require(work.at.turn)
    if resource := shortfall(work.ceiling, log.tally.spent, work.active_seconds, MODEL_CALL):
        raise Halt(exhausted(resource))
    return attempt, False


async def _follow(services: Services, work: Infer) -> Inferred:
    """Another run made this attempt. While that run is at work, its response is waited for."""
    request_key = keys.model_request(work.key, work.attempt)

    def unanswered(log: SessionLog) -> Record[kinds.ModelRequest] | None:
        is_over = log.has(keys.response_to(request_key)) or log.head.cancelling
        return None if is_over else log.find(request_key, kinds.ModelRequest)

    def settle(log: SessionLog) -> Inferred:
        write_notes(log, work)
        if not log.has(keys.response_to(request_key)):
            abandon_request(log, request_key)
        return _recorded(log, work)

    deadline = time.monotonic() + _seconds_left(work, services.agent(work.at.agent).plan.model_timeout)
    while request := await services.transact(work, unanswered, "read", fresh=True):
        if time.monotonic() > deadline or not await services.holders.is_at_work(work.at.session, request):
            break
        await asyncio.sleep(_LOOK_AGAIN_SECONDS)
    return await services.transact(work, settle)


def _recorded(log: SessionLog, work: Infer) -> Inferred:
    response = log.read(keys.model_response(work.key, work.attempt), kinds.ModelResponse).data
    if response.digest != _digest(work):
        raise Halt(DIVERGED)
    if response.outcome.halt and log.head.cancelling:
        return Inferred(halt=CANCELLED)
    return Inferred(
        **vars(response.outcome), attempt=work.attempt, corrected=log.has(keys.correction(work.key))
    )


def _digest(work: Infer) -> str:
    return digest(work.hint and work.hint.category, work.prompt, work.output, work.history)[:16]


def _seconds_left(work: Infer, model_timeout: float) -> float:
    return min(model_timeout, work.ceiling.active_seconds - work.active_seconds)


class _MadeByAnother(Exception):
    """Another run recorded this attempt's request first."""


class _Attempt:
    """It is also the gateway's witness of the call."""

    def __init__(self, services: Services, work: Infer) -> None:
        self._services, self._work = services, work
        self._compiled = services.agent(work.at.agent)
        self._gateway = self._compiled.gateway(work.fallback)
        self._request_key = keys.model_request(work.key, work.attempt)
        self._response_key = keys.model_response(work.key, work.attempt)
        self._nonce = os.urandom(8).hex()
        self._built: Built | None = None
        self._relay: Relay | None = None
        self._is_recorded = self._never_left = False
        self._response: Response | None = None

    async def make(self) -> Inferred | None:
        """None if another run got there first."""
        work, model, task = self._work, self._gateway.model, asyncio.current_task()
        assert task is not None
        seconds = _seconds_left(work, model.timeout)
        failed = partial(decisions.outcome_of_failure, work=work, time_ran_out=seconds < model.timeout)
        deadline = asyncio.get_running_loop().time() + seconds
        try:
            with self._services.cancels.calling(work.at.session, task.cancel):
                async with asyncio.timeout_at(deadline):
                    built = self._built = await build_request(
                        self._services, self._compiled, self._gateway, work
                    )
                if built.report.dropped and self._compiled.agent.summarise:
                    await self._services.transact(work, partial(write_notes, work=work))
                    return Inferred(summarise_before=built.report.first_seq)
                outcome = await self._send(built, deadline - asyncio.get_running_loop().time())
        except _MadeByAnother:
            return None
        except TimeoutError:
            outcome = failed(
                ModelError("timeout", f"The prompt was not ready within {seconds:.0f} s."), built=None
            )
        except ModelError as error:
            outcome = failed(error, built=self._built)
        except asyncio.CancelledError:
            outcome = decisions.INTERRUPTED
        return await undisturbed(self._finish(outcome))

    async def _send(self, built: Built, seconds: float) -> ModelOutcome:
        work = self._work
        if self._gateway.model.streams and work.summarise_before is None:
            self._relay = Relay(self._services, work, built.offer.prompt)
        on_delta = self._relay.put if self._relay else None
        response = await self._gateway.call(
            built.request, self, timeout=max(seconds, 0.001), on_delta=on_delta, wait=True
        )
        return decisions.outcome_of_response(self._compiled, work, built, response)

    async def sending(self) -> None:
        if not await self._services.transact(self._work, self._record_request):
            raise _MadeByAnother
        self._is_recorded = True

    async def ended(self, response: Response | None, error: ModelError | None) -> None:
        self._response, self._never_left = response, error is not None and error.unsent

    def _record_request(self, log: SessionLog) -> bool:
        work, built, turn = self._work, self._built, self._work.at.turn
        assert built is not None
        if log.has(self._response_key):
            return False
        if log.has(self._request_key):  # A commit whose answer was lost is run again, and finds its own.
            return log.read(self._request_key, kinds.ModelRequest).data.nonce == self._nonce
        log.require(turn)
        write_notes(log, work)
        spent, reserved = log.tally.spent, Usage(**vars(built.reserved))
        if resource := shortfall(work.ceiling, spent, work.active_seconds, reserved):
            left, needed = getattr(work.ceiling - spent, resource), getattr(reserved, resource)
            raise Halt(
                exhausted(resource, f"has {left:.10g} left, and the next request reserves {needed:.10g}")
            )
        if not log.has(built.offer.key):
            log.put(built.offer.key, turn, kinds.StoredPrefix(prefix=built.offer.prefix))
        if built.report.dropped:
            self._record_trim(log, built, built.report.first_seq, None)
        if built.report.shrunk or built.report.previewed:
            text = "Some of this Task's results were cut to fit the model's window. Raise context_window."
            log.put(keys.notice(turn, "shrunk"), turn, kinds.Notice(text=text))
        if built.last_summary and built.report.kept and not built.report.summary:
            text = "The summary of earlier messages did not fit the model's window, and was left out."
            log.put(keys.notice(turn, "no-summary"), turn, kinds.Notice(text=text))
        request = kinds.ModelRequest(
            digest=_digest(work),
            agent=work.at.agent,
            prefix=built.offer.key,
            options=self._gateway.options,
            tools=built.offer.tools,
            context=built.report,
            hint=work.hint,
            prompt=built.prompt,
            state=built.state,
            reserved=built.reserved,
            nonce=self._nonce,
            worker=self._services.holders.worker,
            machine=holders.machine(),
            pid=os.getpid(),
        )
        model = self._gateway.model.name
        return log.put(self._request_key, turn, request, scope=work.at.scope, charge=MODEL_CALL, model=model)

    def _record_trim(self, log: SessionLog, built: Built, start: int, new_summary: str | None) -> None:
        at, window = self._work.at, built.report.window
        trim = kinds.Trim(
            agent=at.agent, window=window, start=start, summary=new_summary or built.last_summary
        )
        log.put(keys.trim(self._work.key, start), at.turn, trim, scope=at.scope)
        fate = "summarised" if new_summary else "dropped from the prompt"
        text = f"Earlier messages no longer fit the model's window, and were {fate}."
        log.put(
            keys.notice(at.turn, "summarised" if new_summary else "dropped"), at.turn, kinds.Notice(text=text)
        )

    async def _finish(self, outcome: ModelOutcome) -> Inferred | None:
        deltas = await self._relay.stop() if self._relay else {}
        return await self._services.transact(self._work, partial(self._record_response, outcome, deltas))

    def _record_response(
        self, outcome: ModelOutcome, deltas: dict[str, kinds.Streamed], log: SessionLog
    ) -> Inferred | None:
        work, at, model = self._work, self._work.at, self._gateway.model.name
        if not self._is_recorded:
            if log.has(self._request_key):
                return None
            log.require(at.turn)
        if self._relay:
            self._relay.write(deltas, log)
        shown = self._relay is not None and self._relay.has_shown_text
        fields = {"digest": _digest(work), "outcome": outcome, "response": self._response, "shown": shown}
        tokens = self._tokens()
        response = kinds.ModelResponse.model_validate(fields)
        if not log.put(self._response_key, at.turn, response, scope=at.scope, charge=tokens, model=model):
            if (
                log.read(self._response_key, kinds.ModelResponse).data != response
            ):  # It was given up for lost.
                late = kinds.LateModelResponse.model_validate(fields)
                log.put(keys.late_response(work.key, work.attempt), at.turn, late, model=model)
            return _recorded(log, work)
        if work.summarise_before is not None and outcome.decision and self._built:
            # A summary that filled the window would leave no room for the conversation.
            most_bytes = self._built.report.window // 2
            summary = clip(outcome.decision.text, most_bytes) if isinstance(outcome.decision, Final) else None
            self._record_trim(log, self._built, work.summarise_before, summary)
        return _recorded(log, work).model_copy(update={"tokens": tokens})

    def _tokens(self) -> Usage:
        """What the server reported, or the reservation where it reported nothing."""
        if self._built is None or not self._is_recorded or self._never_left:
            return NOTHING
        reserved, prices = self._built.reserved, self._gateway.model.prices
        usage = self._response.usage if self._response else TokenUsage()
        read = reserved.input_tokens if usage.input_tokens is None else usage.input_tokens
        written = reserved.output_tokens if usage.output_tokens is None else usage.output_tokens
        return Usage(
            input_tokens=read,
            output_tokens=written,
            cached_tokens=usage.cached_tokens or 0,
            reasoning_tokens=usage.reasoning_tokens or 0,
            cost=prices.cost(read, written, usage.cached_tokens or 0) if prices else 0,
            unknown_usage=int(usage.input_tokens is None or usage.output_tokens is None),
        )
