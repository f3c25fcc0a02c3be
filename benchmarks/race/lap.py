"""One lap: an entrant on a workload, with a Temporal server and a model server that nobody has used."""

import asyncio
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from platformdirs import user_cache_path
from temporalio.client import Client

from benchmarks.race.model import model_server
from benchmarks.race.plan import Entrant, Workload
from jingwei.workers.devserver import dev_server

ROOT = Path(__file__).parents[2]
_LAP_SECONDS = 600


def interpreter(entrant: Entrant) -> Path:
    """The entrant's Python. A peer's is made once, in the user's cache, at the version of this one."""
    if not entrant.pins:
        return Path(sys.executable)
    key = hashlib.sha256(repr((sys.version, entrant.pins)).encode()).hexdigest()[:12]
    folder = user_cache_path("jingwei") / "race" / key
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        if not shutil.which("uv"):
            raise SystemExit("The race installs its peers with uv. Install uv, and run this again.")
        print(f"Installing {entrant.label} in {folder}", file=sys.stderr)
        subprocess.run(["uv", "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
        install = ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", python]
        subprocess.run([*install, "psutil", *entrant.pins], check=True)
        ready.touch()
    return python


async def history_bytes(temporal: Client, workflows: int) -> int:
    """The size of all histories, once the server's index has caught up with this many closed workflows."""
    async with asyncio.timeout(60):
        while True:
            runs = [run async for run in temporal.list_workflows()]
            if len(runs) >= workflows and all(run.close_time for run in runs):
                return sum(run.raw_info.history_size_bytes for run in runs)
            await asyncio.sleep(0.1)


async def run_lap(entrant: Entrant, workload: Workload, *, stock: bool) -> dict[str, float]:
    order, turns = workload.order, workload.turns + 1  # with the warm-up
    with tempfile.TemporaryDirectory(prefix="jingwei-race-") as scratch:
        async with model_server() as model, dev_server(Path(scratch, "temporal"), tuned=not stock) as server:
            await asyncio.sleep(1)  # The server starts workers of its own after it first answers.
            job = {
                "file": str(entrant.file),
                "prompt": str(order),
                "answer": order.answer,
                "steps": order.steps,
                "turns": workload.turns,
                "at_once": workload.at_once,
                "server_pid": server.pid,
            }
            places = {"LAP_MODEL_URL": model.url, "LAP_TEMPORAL": server.address, "LAP_SCRATCH": scratch}
            await _drive(entrant, job, places)
            figures = json.loads(Path(scratch, "figures.json").read_text())
            requests, due = (await model.tally()).requests, turns * (order.steps + 1)
            if requests != due:
                raise SystemExit(f"{entrant.name} made {requests} model requests where {due} were due.")
            history = await history_bytes(await Client.connect(server.address), turns * entrant.on_temporal)
    return figures | {"history_kb": history / turns / 1000}


async def _drive(entrant: Entrant, job: dict[str, object], places: dict[str, str]) -> None:
    # The user's own settings must not change an entrant, nor send its traces anywhere.
    foreign = ("JINGWEI_", "TEMPORAL_", "RACE_", "OPENAI_", "LANGSMITH_", "LANGCHAIN_", "OTEL_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    # With no bytecode cache, the sandbox would compile a peer's workflow again at every run.
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    process = await asyncio.create_subprocess_exec(
        *(interpreter(entrant), "-m", "benchmarks.race.driver", json.dumps(job)),
        cwd=ROOT,
        env=inherited | places | {"OPENAI_AGENTS_DISABLE_TRACING": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(), _LAP_SECONDS)
    except TimeoutError:
        raise SystemExit(f"{entrant.name} did not finish its lap in {_LAP_SECONDS} s.") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise SystemExit(f"{entrant.name} failed its lap:\n{output[-4000:].decode(errors='replace')}")
