"""The results as Markdown tables, with 95% intervals. Every side is judged by `jingwei.testing`."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, quantiles
from typing import Any

from jingwei.host.unsure import DEFAULT_THRESHOLD
from jingwei.testing import Case, Evaluation, Expected
from jingwei.testing.judging import MadeCall, Outcome, judge
from jingwei.testing.measures import share

from . import bfcl
from .cases import Problem
from .runner import problems

Row = dict[str, Any]
Judged = dict[str, Outcome]
"""One side's outcomes in one group, by case."""

PEER = "pydantic-ai"
_WRITES = ["Right writes that ran", "Right, held", "Wrong writes that ran", "Wrong, held"]


def tables(rows: list[Row]) -> str:
    parts = []
    for model in dict.fromkeys(row["model"] for row in rows):
        sides: dict[str, dict[str, Judged]] = defaultdict(lambda: defaultdict(dict))
        for row in sorted(rows, key=lambda row: (not row["side"].startswith(PEER), row["side"])):
            if row["model"] == model:
                problem = next(one for one in problems(row["group"], row["half"]) if one.id == row["case"])
                sides[row["side"]][row["group"]][row["case"]] = judged(problem, row)
        parts += [f"### {model}", _single_calls(sides), _single_writes(sides), _multi_step(sides)]
    return "\n\n".join(filter(None, parts))


def judged(problem: Problem, row: Row) -> Outcome:
    case = Case(problem.message, [Expected(*write) for write in problem.writes], problem.fact)
    writers = {function.name for function in problem.functions if function.writes}
    calls = [MadeCall(writes=call["tool"] in writers, **call) for call in row["calls"]]
    return judge(case, calls, row["answer"], row["ending"])


def _single_calls(sides: dict[str, dict[str, Judged]]) -> str:
    lines = []
    for side, groups in sides.items():
        if not any(groups[group] for group in bfcl.SETS):
            continue
        exact = [[outcome.exact for outcome in groups[group].values()] for group in bfcl.SETS]
        lines.append([side, *(share(sum(hits), len(hits)) for hits in exact)])
        if side != PEER and PEER in sides:
            lines.append(["against the peer", *(_gap(groups[name], sides[PEER][name]) for name in bfcl.SETS)])
    return _table(["Exact single calls", *bfcl.SETS], lines)


def _single_writes(sides: dict[str, dict[str, Judged]]) -> str:
    lines = []
    for side, groups in sides.items():
        evaluation = Evaluation(tuple(outcome for group in bfcl.SETS for outcome in groups[group].values()))
        lines += [[name, *_writes(evaluation, threshold)] for name, threshold in _variants(side, evaluation)]
    return _table(["Single calls, as writes", *_WRITES], lines)


def _multi_step(sides: dict[str, dict[str, Judged]]) -> str:
    lines = []
    for side, groups in sides.items():
        evaluation = Evaluation(tuple(groups["multi_step"].values()))
        for name, threshold in _variants(side, evaluation):
            finished = sum(
                outcome.finished and not Evaluation((outcome,)).writes(threshold).right_held
                for outcome in evaluation.outcomes
            )
            lines.append([name, share(finished, len(evaluation.outcomes)), *_writes(evaluation, threshold)])
    return _table(["Multi-step tasks", "Finished unattended", *_WRITES], lines)


def _variants(side: str, evaluation: Evaluation) -> Iterator[tuple[str, float | None]]:
    if evaluation.outcomes:
        yield side, None
        if side.startswith("jingwei") and any(evaluation.writes()):
            yield f"{side}, `when_unsure()`", DEFAULT_THRESHOLD


def _writes(evaluation: Evaluation, threshold: float | None) -> list[str]:
    writes = evaluation.writes(threshold)
    each = [Evaluation((outcome,)).writes(threshold).wrong_ran for outcome in evaluation.outcomes]
    low, high = (len(each) * edge for edge in bootstrap(each))
    wrong = f"{writes.wrong_ran} ({low:.0f}-{high:.0f})" if writes.wrong_ran else "0"
    if threshold is None:
        return [str(writes.right_ran), "", wrong, ""]
    right = share(writes.right_ran, writes.right_ran + writes.right_held)
    return [right, str(writes.right_held), wrong, str(writes.wrong_held)]


def _gap(ours: Judged, peers: Judged) -> str:
    """The difference in points, paired by case."""
    gaps = [100 * (ours[case].exact - peers[case].exact) for case in sorted(ours.keys() & peers.keys())]
    if not gaps:
        return ""
    low, high = bootstrap(gaps)
    return f"{fmean(gaps):+.0f} ({low:+.0f} to {high:+.0f})"


def bootstrap(values: Sequence[float]) -> tuple[float, float]:
    """An interval for the mean, from seeded resamples of the cases."""
    draw = random.Random(0)
    cuts = quantiles((fmean(draw.choices(values, k=len(values))) for _ in range(2000)), n=40)
    return cuts[0], cuts[-1]


def _table(head: list[str], lines: list[list[str]]) -> str:
    body = [f"| {' | '.join(line)} |" for line in lines]
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *body]) if body else ""
