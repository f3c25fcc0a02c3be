"""What a Session waits for, and the exact commands that move it on."""

import shlex
from typing import TYPE_CHECKING

from jingwei.cli.terminal import exact

if TYPE_CHECKING:
    from jingwei.core.report import Pending, TurnReport

_ANSWERS: dict[str, list[tuple[str, ...]]] = {
    "question": [("reply", "YOUR ANSWER")],
    "approval": [("approve",), ("deny",)],
    "checkpoint": [("continue",)],
    "review": [("resolve", "--executed", "ITS RESULT"), ("resolve", "--not-executed")],
}


def request(pending: "Pending") -> str:
    """A call's arguments are never shortened: they are what the person decides on."""
    call = f"{pending.tool} {exact(pending.arguments)}"
    match pending.kind:
        case "question":
            return pending.question or ""
        case "approval" if pending.repeat:
            return f"Approval needed for a repeat. This same call has been made, and would run again: {call}"
        case "approval" if pending.confidence is not None:
            return f"Approval needed (the model's confidence is {pending.confidence:.2f}): {call}"
        case "approval":
            return f"Approval needed: {call}"
        case "review":
            return f"Review needed. Nobody knows whether this call took effect: {call}"
        case "checkpoint":
            return "Paused at a checkpoint."


def spell(verb: str, name: str, *words: str, app: str | None = None) -> str:
    """A command to paste. `name` is its first argument, and `words` follow it."""
    tail = ["--app", app] if app else []
    if not name.startswith("-"):
        return shlex.join(["jingwei", verb, name, *words, *tail])
    texts = 1 if verb in ("reply", "run") else 0  # `--` keeps the name from being read as an option
    return shlex.join(["jingwei", verb, *words[texts:], *tail, "--", name, *words[:texts]])


def answers_to(pending: "Pending", app: str | None) -> list[str]:
    return [
        spell(verb, pending.session_id, *words, "--to", pending.turn_id, app=app)
        for verb, *words in _ANSWERS[pending.kind]
    ]


def next_commands(report: "TurnReport", app: str | None, *, unresolved: bool = False) -> list[str]:
    session = report.session_id
    if report.pending:
        return answers_to(report.pending, app)
    if report.status == "running":
        return [spell("cancel", session, app=app)]
    if unresolved:
        return [spell(verb, session, *words, app=app) for verb, *words in _ANSWERS["review"]]
    if report.stop_reason == "budget_exhausted":
        return [spell("grant", session, *_top_up(report), "--why", "YOUR REASON", app=app)]
    if report.resumable:
        return [spell("continue", session, "--to", report.turn_id, app=app)]
    return [spell("run", report.agent, "YOUR MESSAGE", "--session", session, app=app)]


def _top_up(report: "TurnReport") -> list[str]:
    """As much again of the resource that the stop names."""
    from jingwei.core.budget import Budget

    name = report.resource or "steps"
    if name == "cost":
        return ["--cost", f"{report.limits.cost or 1:g}"]
    amount = getattr(report.limits, name) or getattr(Budget(), name)
    return [f"--{name.replace('_', '-')}", str(max(round(amount), 1))]
