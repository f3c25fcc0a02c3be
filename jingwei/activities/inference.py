"""One attempt at one model decision: count, reserve, record, send, record, read."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial

from pydantic import ValidationError

from jingwei.activities.deltas import Relay
from jingwei.activities.kit import Kit, Offer, describe, policy_error
from jingwei.activities.services import Services, identities, undisturbed
from jingwei.core.actions import CallTool, Decision, Final, Mistake, Said
from jingwei.core.budget import MODEL_CALL, Usage, settle
from jingwei.core.context import BuildReport, Entry, Group, fit
from jingwei.core.data import JsonObject, digest
from jingwei.core.generation import ModelError, Request, Response, TokenUsage
from jingwei.core.prompting import bad_output, own_prefix, read_own
from jingwei.core.protocol import read_action
from jingwei.core.report import DIVERGED, Halt, exhausted, stopped
from jingwei.core.work import Infer, Inferred
from jingwei.host.hooks import StepContext
from jingwei.journal.calls import charged
from jingwei.journal.closing import abandon_request, write_notes
from jingwei.journal.conversation import Conversation
from jingwei.journal.log import SessionLog

_RIVAL_SECONDS = 5
"""A worker that has been replaced finds that out within one workflow task timeout."""
_INTERRUPTED = Inferred(halt=stopped("model_error", "Inference was interrupted."), retry_after=0)


@dataclass
class _Built:
    offer: Offer
    request: Request
    report: BuildReport
    state: str | None
    reserved: Usage
    hard: bool


async def infer(services: Services, work: Infer) -> Inferred:
    return await _Attempt(services, work).run()


class _Attempt:
    def __init__(self, services: Services, work: Infer) -> None:
        self.services, self.work, self.kit = services, work, services.kit(work.at)
        self.cache, self.inherited = services.cache(work.at), services.inherit(work.at)
        self.request_key = f"{work.key}/request/{work.attempt}"
        self.response_key = f"{work.key}/response/{work.attempt}"
        self.digest = digest(work.hint and work.hint.category, work.prompt, work.output, work.history)[:16]
        self.built: _Built | None = None
        self.relay: Relay | None = None
        self.response: Response | None = None
        self.requested = False

    async def run(self) -> Inferred:
        work, model = self.work, self.kit.agent.model
        found = await self.services.transact(work.at, self._look, "read")
        if found is None:
            return await self._follow_rival()
        conversation, entries = found
        conversation.extend(entries)
        self.cache.conversations[work.at.scope] = conversation
        if resource := work.allowance.lacks(MODEL_CALL):
            raise Halt(exhausted(resource))

        seconds = min(model.timeout, work.allowance.active_seconds)
        deadline = asyncio.get_running_loop().time() + seconds
        try:
            async with asyncio.timeout_at(deadline):
                self.built = await self._build(conversation.groups)
            outcome = await self._send(self.built, deadline - asyncio.get_running_loop().time())
        except TimeoutError:
            outcome = self._failed(ModelError("timeout", f"The prompt was not ready within {seconds:.0f} s."))
        except ModelError as error:
            outcome = self._failed(error)
        except asyncio.CancelledError:
            outcome = _INTERRUPTED
        if outcome is None:
            return await self._follow_rival()
        return await undisturbed(self._finish(outcome))

    async def _follow_rival(self) -> Inferred:
        """Another run made this attempt. If both live, neither may give up the other's request at once."""

        def in_flight(log: SessionLog) -> bool:
            request = None if log.get(self.response_key) else log.get(self.request_key)
            return request is not None and abs(time.time() - request.at) < _RIVAL_SECONDS

        while await self.services.transact(self.work.at, in_flight, "read"):
            await asyncio.sleep(0.05)
        return await self.services.transact(self.work.at, self._recorded)

    def _look(self, log: SessionLog) -> tuple[Conversation, list[Entry]] | None:
        if log.get(self.response_key) or log.get(self.request_key):
            return None
        log.require(self.work.at.turn)
        self.cache.terms(log, self.work.at.turn)
        scope, inherited = self.work.at.scope, self.inherited
        conversation = self.cache.conversations.get(scope) or (
            inherited if inherited and inherited.continues(log) else None
        )
        conversation = conversation or Conversation(
            self.kit.protocol, scope, self.kit.agent.model.context_window
        )
        return conversation, conversation.read(log)

    async def _build(self, groups: list[Group]) -> _Built:
        work, kit, model = self.work, self.kit, self.kit.agent.model
        assert self.cache.opened is not None
        said, last = (groups[-1].entries[0].item, groups[-1].entries[-1].item) if groups else (None, None)
        context = StepContext(
            **identities(work.at),
            message=said.text if isinstance(said, Said) else "",
            values=self.cache.opened["values"],
        )
        state = await kit.state_version(context)
        if work.prompt is None:
            offer = kit.offer(await kit.visible(context))
        else:
            offer = Offer(
                own_prefix(kit.protocol, kit.agent.instructions, work.output, model.max_output_tokens)
            )
        request, report = await fit(
            groups if work.history else [],
            lambda messages: offer.prefix.request(messages, last, work.prompt, work.hint),
            kit.count,
            window=await kit.gateway.window(),
            reserve=model.max_output_tokens,
            margin=model.safety_margin,
        )
        hard = self.cache.opened["hard"] or kit.agent.budget.mode == "hard"
        if hard and not report.count.verified:
            raise policy_error(
                'A hard budget needs an exact counter, such as Model.llamacpp(counter="exact").'
            )
        reserved = Usage(input_tokens=report.count.tokens, output_tokens=model.max_output_tokens)
        if resource := work.allowance.lacks(reserved):
            left, needed = getattr(work.allowance, resource), getattr(reserved, resource)
            raise Halt(exhausted(resource, f"has {left} left, and the next request reserves {needed}"))
        return _Built(offer, request, report, state, reserved, hard)

    async def _send(self, built: _Built, seconds: float) -> Inferred | None:
        """None if another run of this attempt got there first."""
        async with self.kit.gateway.admit(timeout=max(seconds, 0.001)) as call:
            self.requested = True
            if not await self.services.transact(self.work.at, partial(self._record_request, built)):
                return None
            self.cache.prefixes.add(built.offer.key)
            self.relay = Relay(self.services, self.work, built.offer.prompt)
            try:
                self.response = await call.send(built.request, self.relay.put)
            except asyncio.CancelledError:
                self.response = call.partial
                raise
        usage = self.response.usage
        over = (usage.input_tokens or 0) > built.reserved.input_tokens
        if built.hard and (over or (usage.output_tokens or 0) > built.reserved.output_tokens):
            return Inferred(
                halt=stopped("model_error", "The server used more tokens than its verified bound.")
            )
        try:
            decision = _read(self.kit, built.offer, self.work, self.response)
        except Exception as error:  # The response is recorded and charged even if a validator is broken.
            return Inferred(halt=policy_error(f"A validator raised {describe(error)}").ending)
        state = digest(built.state)[:16] if built.state else ""
        return Inferred(decision=decision, state=state, echo=bool(_echo(self.response)))

    def _record_request(self, built: _Built, log: SessionLog) -> bool:
        work, turn = self.work, self.work.at.turn
        log.require(turn)
        write_notes(log, work)
        if built.offer.key not in self.cache.prefixes:
            log.put(built.offer.key, "prefix", turn, {"prefix": built.offer.prefix})
        body = {
            "digest": self.digest,
            "agent": work.at.agent,
            "prefix": built.offer.key,
            "options": self.kit.gateway.options,
            "tools": built.offer.tools,
            "context": built.report,
            "hint": work.hint,
            "prompt": work.prompt,
            "state": built.state,
            "reserved": {
                "input_tokens": built.reserved.input_tokens,
                "output_tokens": built.reserved.output_tokens,
            },
        }
        return log.put(self.request_key, "model_request", turn, body, scope=work.at.scope, charge=MODEL_CALL)

    def _failed(self, error: ModelError) -> Inferred:
        self.response = error.response
        if error.kind in ("timeout", "queue_timeout") and (
            self.work.allowance.active_seconds <= self.kit.agent.model.timeout
        ):
            return Inferred(halt=exhausted("active_seconds"), retry_after=0)
        halt = stopped("context_overflow" if error.kind == "context_overflow" else "model_error", str(error))
        return Inferred(halt=halt, retry_after=(error.retry_after or 0.01) if error.transient else None)

    async def _finish(self, outcome: Inferred) -> Inferred:
        if self.relay:
            await self.relay.stop()
        return await self.services.transact(self.work.at, partial(self._record_response, outcome))

    def _record_response(self, outcome: Inferred, log: SessionLog) -> Inferred:
        work, response = self.work, self.response
        tokens = None
        if self.built and self.requested and (self.relay or log.get(self.request_key)):
            usage = response.usage if response else TokenUsage()
            tokens = settle(self.built.reserved, usage.input_tokens, usage.output_tokens)
        else:
            log.require(work.at.turn)
        body: JsonObject = {"digest": self.digest, "outcome": outcome, "response": response}
        body |= {"echo": _echo(response)} if response and outcome.echo else {}
        if self.relay:
            body["shown"] = self.relay.write_rest(log)
        if log.put(
            self.response_key, "model_response", work.at.turn, body, scope=work.at.scope, charge=tokens
        ):
            return outcome.model_copy(update={"charge": MODEL_CALL + tokens}) if tokens else outcome
        if (
            log.read(self.response_key)["response"] is None
        ):  # It was given up for lost, and has been paid for.
            log.put(f"{work.key}/late_response/{work.attempt}", "model_late", work.at.turn, body)
        return self._recorded(log)

    def _recorded(self, log: SessionLog) -> Inferred:
        """The outcome of an attempt that was made before."""
        turn = self.work.at.turn
        write_notes(log, self.work)
        if log.get(self.response_key) is None:
            abandon_request(log, self.request_key)
        response = log.get(self.response_key)
        assert response is not None
        if response.body["digest"] != self.digest:
            raise Halt(DIVERGED)
        charge = charged(turn, log.get(self.request_key), response)
        return Inferred(**response.body["outcome"] | {"charge": charge, "earlier": response.turn != turn})


def _read(kit: Kit, offer: Offer, work: Infer, response: Response) -> Decision:
    if offer.prompt is None:
        return read_own(work.output, response)
    decision = read_action(offer.prompt, response)
    if isinstance(decision, CallTool) and (problem := kit.tools[decision.name].problem(decision.arguments)):
        return Mistake(category="bad_arguments", detail=problem)
    if isinstance(decision, Final) and kit.agent.output_type:
        try:
            kit.agent.output_type.validate_json(decision.text)
        except ValidationError as error:
            return bad_output(error)
    return decision


def _echo(response: Response) -> JsonObject:
    call = response.tool_calls[0].provider_fields if response.tool_calls else {}
    fields = {"message_fields": response.provider_fields, "call_fields": call}
    return {name: value for name, value in fields.items() if value}
