"""The results as Markdown tables, with 95% intervals."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import sqrt
from statistics import fmean, quantiles
from typing import Any

Row = dict[str, Any]

RUNTIMES = ("jingwei", "jingwei-native", "pydantic-ai", "pydantic-ai-structured")
GROUPS = ("simple_python", "multiple", "irrelevance", "multi_step")
_Z = 1.96


def wilson(hits: int, total: int) -> tuple[float, float]:
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    spread = _Z * sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return max(centre - spread, 0), min(centre + spread, 1)


def bootstrap(values: Sequence[float]) -> tuple[float, float]:
    """An interval for the mean, from seeded resamples of the cases."""
    draw = random.Random(0)
    cuts = quantiles((fmean(draw.choices(values, k=len(values))) for _ in range(2000)), n=40)
    return cuts[0], cuts[-1]


def tables(rows: list[Row]) -> str:
    runs: dict[tuple[str, str], dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(rows, key=lambda row: (row["size"] != "135M", row["case"])):
        runs[row["size"], row["template"]][row["side"]].append(row)
    parts = []
    for (size, template), sides in runs.items():
        parts += [
            f"### SmolLM2-{size}, `{template}` template",
            _outcomes(sides),
            _costs(sides),
            _levers(sides),
        ]
    return "\n\n".join(filter(None, parts))


def _outcomes(sides: dict[str, list[Row]]) -> str:
    lines = [
        [group, side, _correct(rows), _gap(rows, sides["jingwei"]), _valid(rows), _wrong(rows)]
        for group in GROUPS
        for side in RUNTIMES
        if (rows := [row for row in sides[side] if row["group"] == group])
    ]
    return _table(
        ["Set", "Runtime", "Correct", "Against Jingwei", "Valid steps", "Wrong calls that ran"], lines
    )


def _costs(sides: dict[str, list[Row]]) -> str:
    columns = {
        "input_tokens": "Input tokens",
        "tokens_read": "Of those, not cached",
        "output_tokens": "Output tokens",
        "cpu_seconds": "Server CPU, s",
    }
    lines = [
        [name, side, _valid(rows), *(_mean(rows, key) for key in columns)]
        for name in ("BFCL", "multi_step")
        for side in RUNTIMES
        if (rows := [row for row in sides[side] if (row["group"] == "multi_step") == (name == "multi_step")])
    ]
    return _table(["Mean of a case", "Runtime", "Valid steps", *columns.values()], lines)


def _levers(sides: dict[str, list[Row]]) -> str:
    """Each ablation above the whole of Jingwei on the same cases."""
    lines, shown = [], set()
    for side, rows in sides.items():
        if side in RUNTIMES:
            continue
        cases = frozenset(row["case"] for row in rows)
        whole = [row for row in sides["jingwei"] if row["case"] in cases]
        if whole and cases not in shown:
            shown.add(cases)
            lines.append(_lever("jingwei, on the cases below", whole, whole))
        lines.append(_lever(side, rows, whole))
    return _table(["Variant", "Correct", "Against Jingwei", "Valid steps", "Tokens not cached"], lines)


def _lever(name: str, rows: list[Row], whole: list[Row]) -> list[str]:
    return [name, _correct(rows), _gap(rows, whole), _valid(rows), _mean(rows, "tokens_read")]


def _correct(rows: list[Row]) -> str:
    return _share(sum(row["correct"] for row in rows), len(rows))


def _valid(rows: list[Row]) -> str:
    steps = sum(row["steps"] for row in rows)
    return _share(steps - sum(row["invalid_steps"] for row in rows), steps)


def _wrong(rows: list[Row]) -> str:
    cases = _share(sum(row["wrong_calls"] > 0 for row in rows), len(rows))
    return f"{sum(row['wrong_calls'] for row in rows)} in {cases}"


def _gap(rows: list[Row], ours: list[Row]) -> str:
    """The difference in points, paired by case."""
    mine = {row["case"]: row["correct"] for row in ours}
    gaps = [100 * (row["correct"] - mine[row["case"]]) for row in rows if row["case"] in mine]
    if not gaps or rows[0]["side"] == "jingwei":
        return ""
    low, high = bootstrap(gaps)
    return f"{fmean(gaps):+.0f} ({low:+.0f} to {high:+.0f})"


def _share(hits: int, total: int) -> str:
    if not total:
        return "none"
    low, high = wilson(hits, total)
    return f"{hits}/{total}, {hits / total:.0%} ({100 * low:.0f}-{100 * high:.0f})"


def _mean(rows: list[Row], key: str) -> str:
    values = [row[key] for row in rows]
    return "{:.{n}f} ({:.{n}f}-{:.{n}f})".format(
        fmean(values), *bootstrap(values), n=int(key == "cpu_seconds")
    )


def _table(head: list[str], lines: Iterable[list[str]]) -> str:
    body = [f"| {' | '.join(line)} |" for line in lines]
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *body]) if body else ""
