"""Runs cases, and appends each outcome to a file, so that a run can resume."""

import json
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from scripts.real_model.serve import serve

from . import bfcl, tasks
from .cases import Problem
from .sides import SIDES

GROUPS = (*bfcl.SETS, "multi_step")

# For each model: its name in scripts.real_model, and what its server needs.
MODELS = {
    "SmolLM2-1.7B": ("1.7B", ("--chat-template-file", str(Path(__file__).with_name("smollm2.jinja")))),
    "SmolLM3-3B": ("thinking", ("--reasoning", "off")),
}
_FASTEST_ON_ONE_CORE = (
    "--threads",
    "1",
    "--no-repack",
    "--flash-attn",
    "off",
    "-ctk",
    "bf16",
    "-ctv",
    "bf16",
)


@dataclass(frozen=True)
class Run:
    model: str
    sides: Sequence[str]
    groups: Sequence[str]
    count: int
    """Cases from each group."""


@cache
def problems(group: str, half: str) -> list[Problem]:
    return list(tasks.problems(half)) if group == "multi_step" else bfcl.problems(group, half)


def read_rows(results: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in results.read_bytes().splitlines()] if results.exists() else []


async def complete(run: Run, half: str, results: Path, url: str | None) -> None:
    """One side at a time, so that the server can reuse the start of its last prompt."""
    setting = {"model": run.model, "half": half}
    done = {(row["side"], row["case"]) for row in read_rows(results) if setting.items() <= row.items()}
    wanted = [problem for group in run.groups for problem in problems(group, half)[: run.count]]
    left = [(side, problem) for side in run.sides for problem in wanted if (side, problem.id) not in done]
    if not left:
        return
    with _server(run.model, url) as base_url:
        for number, (side, problem) in enumerate(left, 1):
            trace = await SIDES[side](problem, base_url)
            row = {**setting, "side": side, "group": problem.group, "case": problem.id, **asdict(trace)}
            with results.open("a", encoding="utf-8") as file:
                file.write(json.dumps(row) + "\n")
            print(f"{run.model} {number}/{len(left)} {side} {problem.id}: {trace.ending}", file=sys.stderr)


def _server(model: str, url: str | None) -> AbstractContextManager[str]:
    if url:
        return nullcontext(url)
    size, flags = MODELS[model]
    return serve(size, server="llama.cpp", precision="Q4_K_M", flags=(*flags, *_FASTEST_ON_ONE_CORE))
