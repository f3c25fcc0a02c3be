"""What follows an agent's answer: the host's check of it, and handing a sub-agent's to its parent."""

from typing import Any

from pydantic import ValidationError

from jingwei.activities.host_hooks import ask_host, identities, policy_error, short_text
from jingwei.activities.services import Services
from jingwei.core import keys
from jingwei.core import records as kinds
from jingwei.core.actions import Final
from jingwei.core.data import clip, dumps, well_formed
from jingwei.core.messages import Said
from jingwei.core.prompting import bad_output
from jingwei.core.protocol import accounts
from jingwei.core.records import CheckOutcome
from jingwei.core.report import Halt, stopped
from jingwei.core.schema import compile_schema
from jingwei.core.work import Check, Checked, Supply, Used
from jingwei.host.agent import Agent
from jingwei.host.hooks import Claim, Rejected, Verified
from jingwei.journal import calls, outcomes
from jingwei.journal.log import SessionLog
from jingwei.journal.notes import write_notes
from jingwei.journal.results import Returned


async def check(services: Services, work: Check) -> Checked:
    agent, key = services.agent(work.at.agent).agent, keys.completion_check(work.key)

    def look(log: SessionLog) -> tuple[CheckOutcome | None, str | None]:
        write_notes(log, work)
        recorded = log.find(key, kinds.CompletionChecked)
        state = log.read(work.request_key, kinds.ModelRequest).data.state if work.request_key else None
        return recorded.data.outcome if recorded else None, state

    def keep(log: SessionLog) -> CheckOutcome:
        log.require(work.at.turn)
        checked = kinds.CompletionChecked(outcome=verdict, request_key=work.request_key)
        log.put(key, work.at.turn, checked, scope=work.at.scope)
        return log.read(key, kinds.CompletionChecked).data.outcome

    recorded, state = await services.transact(work, look)
    if recorded:
        return Checked(**vars(recorded))
    if problem := _misfit(agent, work.claim):
        raise Halt(stopped("agent_error", f"The agent's answer does not fit its output type: {problem}."))
    if agent.completion_check is None:
        return Checked()
    claim = Claim(**identities(work.at), text=work.claim.text, output=work.claim.output, state_version=state)
    verdict = _read_verdict(await ask_host("completion check", agent.completion_check, claim))
    return Checked(**vars(await services.transact(work, keep)))


async def supply(services: Services, work: Supply) -> Used:
    def finish(log: SessionLog) -> Used:
        turn, ending = work.at.turn, work.ending
        if not log.has(keys.outcome(work.key)):
            log.require(turn)
            write_notes(log, work)
            claim_key = keys.claim(work.key, calls.current_attempt(log, work).number)
            if ending.status == "completed":
                said = Said(role="answer", text=ending.text or "", typed=ending.output is not None)
                log.put(keys.answer(work.key), turn, kinds.Spoke(said=said), scope=work.key)
                outcomes.record(
                    log, claim_key, turn, Returned(said.text, said.typed, shown_whole=shown_whole)
                )
            else:
                account = accounts.sub_agent_stop(ending.stop_reason)
                failure = kinds.ToolFailure(
                    tool=work.tool, cause="sub_agent_stopped", message=account, traceback=ending.message or ""
                )
                outcomes.record(log, claim_key, turn, failure)
        used = calls.outcome_of(log, work)
        assert used is not None
        return used

    shown_whole = services.agent(work.at.agent).shown_whole
    return await services.transact(work, finish)


def _read_verdict(verdict: object) -> CheckOutcome:
    match verdict:
        case None:
            return CheckOutcome()
        case Verified(evidence=evidence):
            return CheckOutcome(evidence=short_text("A completion check's evidence", evidence))
        case Rejected(reason=reason, retry=retry):
            why = clip(well_formed(str(reason)), 500)
            if retry:
                return CheckOutcome(try_again=why)
            return CheckOutcome(
                halt=stopped("completion_rejected", f"The completion check rejected the answer: {why}")
            )
    raise policy_error("A completion check must return Verified(...), Rejected(...) or None.")


def _misfit(agent: Agent[Any], claim: Final) -> str | None:
    problem = compile_schema(agent.output_schema).problem(claim.output) if agent.output_schema else None
    try:
        if agent.output_type and not problem:
            agent.output_type.validate_json(dumps(claim.output))
    except ValidationError as error:
        return bad_output(error).detail
    return problem
