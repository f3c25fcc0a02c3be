"""Three sets of the Berkeley Function Calling Leaderboard, read from its wheel and judged by its checker.

BFCL is the work of the Gorilla team at UC Berkeley, under the Apache 2.0 licence.
"""

import json
import random
import sys
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from scripts.real_model.fetch import packages

from .cases import Attempt, Case, Function, Score

VERSION = "2026.3.23"
SETS = ("simple_python", "multiple", "irrelevance")
SEED = 7

_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def cases(group: str, half: str) -> list[Case]:
    """One half of a set, in a seeded order, so that any prefix of it is a random sample."""
    rows = _read(f"BFCL_v4_{group}.json")
    truths = [] if group == "irrelevance" else _read(f"possible_answer/BFCL_v4_{group}.json")
    expected = {truth["id"]: truth["ground_truth"][0] for truth in truths}
    random.Random(SEED).shuffle(rows)
    middle = len(rows) // 2
    chosen = rows[:middle] if half == "tune" else rows[middle:]
    return [_case(group, row, expected.get(row["id"])) for row in chosen]


def _case(group: str, row: dict[str, Any], truth: dict[str, Any] | None) -> Case:
    described = {_plain(f["name"]): {**f, "name": _plain(f["name"])} for f in row["function"]}
    functions = [Function(name, f["description"], _schema(f["parameters"])) for name, f in described.items()]
    message = "\n".join(turn["content"] for turn in row["question"][0])
    return Case(row["id"], group, message, tuple(functions), partial(_score, described, truth), one_call=True)


def _score(described: dict[str, Any], truth: dict[str, Any] | None, attempt: Attempt) -> Score:
    if truth is None:
        return Score(not attempt.calls, len(attempt.calls))
    ((name, accepted),) = truth.items()
    name = _plain(name)
    right = any(
        _checker()(described[name], {called: arguments}, {name: accepted})["valid"]
        for called, arguments in attempt.calls
    )
    return Score(right and len(attempt.calls) == 1, len(attempt.calls) - right)


def _plain(name: str) -> str:
    """Chat Completions allows no dot in a name. BFCL makes the same change."""
    return name.replace(".", "_")


def _schema(node: dict[str, Any]) -> dict[str, Any]:
    """BFCL writes Python's type names, and an `optional` key that repeats `required`."""
    schema = {key: value for key, value in node.items() if key != "optional"}
    if "type" in node:
        schema["type"] = _TYPES.get(node["type"], node["type"])
    if "properties" in node:
        schema["properties"] = {name: _schema(child) for name, child in node["properties"].items()}
    if "items" in node:
        schema["items"] = _schema(node["items"])
    return schema


@cache
def _wheel() -> Path:
    return packages(f"bfcl-{VERSION}", "--no-deps", f"bfcl-eval=={VERSION}")


def _read(name: str) -> list[dict[str, Any]]:
    with (_wheel() / "bfcl_eval" / "data" / name).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


@cache
def _checker() -> Any:
    sys.path.append(str(_wheel()))
    # The table of models imports every vendor's SDK. The checker reads it only for names with a dot.
    sys.modules["bfcl_eval.constants.model_config"] = SimpleNamespace(MODEL_CONFIG_MAPPING={})
    from bfcl_eval.constants.enums import Language
    from bfcl_eval.eval_checker.ast_eval.ast_checker import simple_function_checker

    return partial(simple_function_checker, language=Language.PYTHON, model_name="")
