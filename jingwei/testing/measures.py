"""The figures of an evaluation: what was finished, and what a threshold would have held for a person."""

from collections import Counter
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

from jingwei.host.unsure import when_unsure
from jingwei.testing.judging import Outcome

_THRESHOLDS = [step / 20 for step in range(1, 20)]
_Z = 1.96


class Writes(NamedTuple):
    """The writes of an evaluation. One that its tool refused is neither right nor wrong."""

    right_ran: int
    right_held: int
    wrong_ran: int
    wrong_held: int


@dataclass(frozen=True)
class Evaluation:
    outcomes: tuple[Outcome, ...]

    @property
    def finished(self) -> int:
        return sum(outcome.finished for outcome in self.outcomes)

    def writes(self, threshold: float | None = None) -> Writes:
        """What `when_unsure(threshold)` would have made of the writes. With None, nothing is held."""
        counts = Counter(
            (verdict, threshold is not None and when_unsure(threshold).holds(call.confidence))
            for outcome in self.outcomes
            for call, verdict in zip(outcome.calls, outcome.verdicts, strict=True)
            if call.writes
        )
        return Writes(
            counts["right", False], counts["right", True], counts["wrong", False], counts["wrong", True]
        )

    def suggest_threshold(self, unattended: float = 0.8) -> float | None:
        """The threshold that holds the most wrong writes, while this share of the right ones still run.

        Of equally good ones it is the lowest. It is None if none holds a wrong write on those terms.
        """
        best, fewest_wrong = None, self.writes().wrong_ran
        right = self.writes().right_ran
        for threshold in _THRESHOLDS:
            writes = self.writes(threshold)
            if right and writes.right_ran / right >= unattended and writes.wrong_ran < fewest_wrong:
                best, fewest_wrong = threshold, writes.wrong_ran
        return best

    def __str__(self) -> str:
        right, _, wrong, _ = self.writes()
        lines = [
            f"Finished: {share(self.finished, len(self.outcomes))}",
            f"Writes: {right} right, {wrong} wrong",
        ]
        if (threshold := self.suggest_threshold()) is not None:
            writes = self.writes(threshold)
            lines.append(
                f"when_unsure({threshold}) would hold {writes.wrong_held} of the wrong ones "
                f"and {writes.right_held} of the right ones"
            )
        elif wrong:
            lines.append("No threshold tells the wrong ones from the right ones. Use approval=True.")
        lines += [
            f"Not finished: {one.case.message!r}: {_why(one)}" for one in self.outcomes if not one.finished
        ]
        return "\n".join(lines)


def wilson(hits: int, total: int) -> tuple[float, float]:
    """The 95% interval of a share."""
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    spread = _Z * sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return max(centre - spread, 0), min(centre + spread, 1)


def share(hits: int, total: int) -> str:
    """Such as `8/10, 80% (49-94)`."""
    if not total:
        return "0/0"
    low, high = wilson(hits, total)
    return f"{hits}/{total}, {hits / total:.0%} ({100 * low:.0f}-{100 * high:.0f})"


def _why(outcome: Outcome) -> str:
    judged = zip(outcome.calls, outcome.verdicts, strict=True)
    reasons = [f"wrong {call.tool} {call.arguments!r}" for call, verdict in judged if verdict == "wrong"]
    reasons += [f"missing {expected.tool}" for expected in outcome.missing]
    if outcome.answer is None:
        reasons.append(f"ended with {outcome.ending}")
    return ", ".join(reasons) or f"the answer lacks {outcome.case.mentions!r}"
