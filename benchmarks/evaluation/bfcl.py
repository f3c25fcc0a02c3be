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

from .cases import Arguments, Function, Problem

VERSION = "2026.3.23"
SETS = ("simple_python", "multiple", "irrelevance")
SEED = 7
SEEN = 34
"""The report half starts with this many cases that have informed the prompt. They are left out."""

_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def problems(group: str, half: str) -> list[Problem]:
    """One half of a set, in a seeded order, so that any stretch of it is a random sample."""
    rows = _read(f"BFCL_v4_{group}.json")
    truths = [] if group == "irrelevance" else _read(f"possible_answer/BFCL_v4_{group}.json")
    expected = {truth["id"]: truth["ground_truth"][0] for truth in truths}
    random.Random(SEED).shuffle(rows)
    middle = len(rows) // 2
    chosen = rows[:middle] if half == "tune" else rows[middle + SEEN :]
    return [_problem(group, row, expected.get(row["id"], {})) for row in chosen]


def _problem(group: str, row: dict[str, Any], truth: dict[str, Any]) -> Problem:
    described = {_plain(f["name"]): {**f, "name": _plain(f["name"])} for f in row["function"]}
    functions = [Function(name, f["description"], _schema(f["parameters"])) for name, f in described.items()]
    message = "\n".join(turn["content"] for turn in row["question"][0])
    writes = [
        (_plain(name), partial(_accepts, described[_plain(name)], values)) for name, values in truth.items()
    ]
    return Problem(row["id"], group, message, tuple(functions), tuple(writes), one_call=True)


def _accepts(function: dict[str, Any], accepted: dict[str, Any], arguments: Arguments) -> bool:
    name = function["name"]
    return _checker()(function, {name: arguments}, {name: accepted})["valid"]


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
