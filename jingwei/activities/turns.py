"""Opening, checking and closing a Turn."""

from functools import partial
from typing import Any

from pydantic import ValidationError

from jingwei.activities.kit import ask_host, policy_error, short_text
from jingwei.activities.services import Services, identities
from jingwei.core.actions import Final, Said
from jingwei.core.budget import Usage
from jingwei.core.data import clip, dumps, well_formed
from jingwei.core.errors import Refused
from jingwei.core.prompting import bad_output
from jingwei.core.report import SUPERSEDED, Halt, TurnReport, stopped
from jingwei.core.schema import compile_schema
from jingwei.core.work import Check, Checked, Close, Closed, Open, Opened, Outcome, Record, Supply, Used
from jingwei.host.agent import Agent
from jingwei.host.hooks import Claim, Rejected, Verified
from jingwei.journal import calls, closing, opening
from jingwei.journal.log import SessionLog


async def open_turn(services: Services, work: Open) -> Opened:
    agent, host = services.kit(work.at).agent, services.budget
    terms = opening.Terms(
        task=Usage.of(agent.budget).capped(host.stated() if host else {}),
        turn=agent.turn_budget.stated() if agent.turn_budget else {},
        hard=any(budget and budget.mode == "hard" for budget in (agent.budget, agent.turn_budget, host)),
    )
    services.forget(work.at)
    try:
        # An answer is on disk before its sender hears that it was accepted.
        opened = await services.journal.transact(
            work.at.session,
            partial(opening.open_turn, work=work, terms=terms),
            "write" if work.at.turn.endswith(".1") else "durable",
            create=True,
        )
    except Refused as refusal:
        return Opened(refusal=(refusal.reason, str(refusal)))
    plans = {name: services.kits[name].plan for name in services.families[agent.name]}
    return opened.model_copy(
        update={"journal": services.journal.id, "plans": plans, "indexed": services.indexed}
    )


async def close_turn(services: Services, work: Close) -> Closed:
    def close(log: SessionLog) -> TurnReport:
        if log.head.turn != work.at.turn:
            raise Halt(SUPERSEDED)
        if log.head.state != "running":
            return TurnReport.model_validate(log.read(f"{work.at.turn}/close")["report"])
        closing.write_notes(log, work)
        return closing.close_turn(log, work.ending, work.spent, work.frames, work.asking, typed=typed)

    typed = services.kit(work.at).agent.output_schema is not None
    services.forget(work.at)
    return Closed(report=await services.transact(work.at, close, "durable"))


async def record(services: Services, work: Record) -> Outcome:
    await services.transact(work.at, partial(closing.write_notes, work=work))
    return Outcome()


async def supply(services: Services, work: Supply) -> Used:
    def finish(log: SessionLog) -> Used:
        turn, answer = work.at.turn, work.answer
        log.require(turn)
        closing.write_notes(log, work)
        said = Said(role="answer", text=answer.text, typed=answer.output is not None)
        log.put(f"{work.key}/answer", "said", turn, {"said": said}, scope=work.key)
        calls.finish(log, work.key, work.attempt, turn, answer.text, said.typed)
        used = calls.standing(log, work, claim_charged=True)
        assert used is not None
        return used

    return await services.transact(work.at, finish)


def _misfit(agent: Agent[Any], claim: Final) -> str | None:
    problem = compile_schema(agent.output_schema).problem(claim.output) if agent.output_schema else None
    try:
        if agent.output_type and not problem:
            agent.output_type.validate_json(dumps(claim.output))
    except ValidationError as error:
        return bad_output(error).detail
    return problem


async def check_completion(services: Services, work: Check) -> Checked:
    agent, key = services.kit(work.at).agent, f"{work.key}/check"

    def look(log: SessionLog) -> tuple[Any, str | None]:
        closing.write_notes(log, work)
        return log.get(key), log.read(work.request_key)["state"] if work.request_key else None

    def keep(log: SessionLog) -> Checked:
        log.require(work.at.turn)
        log.put(key, "completion", work.at.turn, {"outcome": checked}, scope=work.at.scope)
        return Checked(**log.read(key)["outcome"])

    recorded, state = await services.transact(work.at, look)
    if recorded:
        return Checked(**recorded.body["outcome"])
    if problem := _misfit(agent, work.claim):
        raise Halt(stopped("agent_error", f"The agent's answer does not fit its output type: {problem}."))
    if agent.completion_check is None:
        return Checked()
    claim = Claim(**identities(work.at), text=work.claim.text, output=work.claim.output, state_version=state)
    match await ask_host("completion check", agent.completion_check, claim):
        case None:
            checked = Checked()
        case Verified(evidence=evidence):
            checked = Checked(evidence=short_text("A completion check's evidence", evidence))
        case Rejected(reason=reason):
            message = f"The completion check rejected the answer: {clip(well_formed(str(reason)), 500)}"
            checked = Checked(halt=stopped("completion_rejected", message))
        case _:
            raise policy_error("A completion check must return Verified(...), Rejected(...) or None.")
    return await services.transact(work.at, keep)
