"""Runs cases on a server of its own, and appends each outcome to a file, so that a run can resume."""

import json
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import httpx
import psutil

from scripts.real_model.serve import WINDOW, serve

from . import bfcl, tasks
from .cases import Case
from .sides import SIDES

PRECISION = {"135M": "Q8_0", "1.7B": "Q4_K_M"}


@dataclass(frozen=True)
class Run:
    size: str
    sides: Sequence[str]
    groups: Sequence[str]
    count: int
    """Cases from each group."""
    template: str = "list"


def read_rows(results: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in results.read_bytes().splitlines()] if results.exists() else []


async def evaluate(run: Run, half: str, results: Path, port: int) -> None:
    """The sides take turns at each case, so that they meet the same load on the machine."""
    setting = {"half": half, "size": run.size, "template": run.template}
    done = {(row["side"], row["case"]) for row in read_rows(results) if setting.items() <= row.items()}
    left = [(side, case) for case in _cases(run, half) for side in run.sides if (side, case.id) not in done]
    if not left:
        return
    with serve(
        run.size, port=port, server="llama.cpp", precision=PRECISION[run.size], flags=_flags(run)
    ) as url:
        for number, (side, case) in enumerate(left, 1):
            before = _meters(url)
            attempt = await SIDES[side].attempt(case, url, run.sides.index(side))
            cost = {name: round(value - before[name], 2) for name, value in _meters(url).items()}
            score = case.score(attempt)
            row = {**setting, "side": side, "group": case.group, "case": case.id}
            with results.open("a", encoding="utf-8") as file:
                print(json.dumps({**row, **asdict(score), **cost, **asdict(attempt)}), file=file)
            print(f"{run.size} {number}/{len(left)} {side} {case.id}: {score.correct}", file=sys.stderr)


def _cases(run: Run, half: str) -> list[Case]:
    """The groups in rotation, so that a run that is cut short is still balanced."""
    groups = [tasks.cases(half) if name == "multi_step" else bfcl.cases(name, half) for name in run.groups]
    return [case for case in chain(*zip_longest(*(group[: run.count] for group in groups))) if case]


def _flags(run: Run) -> list[str]:
    """One thread, so that CPU seconds are work and not waiting. Repacking slows prompts down at 4 bits."""
    template = Path(__file__).with_name("templates") / f"{run.template}.jinja"
    slots = ["--parallel", str(len(run.sides)), "--ctx-size", str(WINDOW * len(run.sides))]
    return [
        *slots,
        "--chat-template-file",
        str(template),
        "--threads",
        "1",
        "--no-repack",
        "--cache-ram",
        "0",
        "--metrics",
    ]


def _meters(base_url: str) -> dict[str, float]:
    metrics = httpx.get(base_url.removesuffix("v1") + "metrics", trust_env=False, timeout=600).text
    return {
        "tokens_read": float(re.search(r"^llamacpp:prompt_tokens_total (\S+)", metrics, re.MULTILINE)[1]),
        "cpu_seconds": sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children()),
        "seconds": time.monotonic(),
    }
