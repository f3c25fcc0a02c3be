"""One lap: an entrant on a workload, with a Temporal server and a model server that nobody has used."""

import asyncio
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

from platformdirs import user_cache_path
from temporalio.client import Client

from benchmarks.race.model import Order, model_server
from benchmarks.race.plan import OURS, Entrant, Setup, Workload
from benchmarks.race.proxy import delaying_proxy
from jingwei.workers.devserver import dev_server
from tests.support.postgres import Postgres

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
    """The size of all histories but the warm-up's, once the server's index has this many closed workflows."""
    async with asyncio.timeout(60):
        while True:
            runs = [run async for run in temporal.list_workflows()]
            if len(runs) >= workflows and all(run.close_time for run in runs):
                runs.sort(key=lambda run: run.start_time)
                return sum(run.raw_info.history_size_bytes for run in runs[1:])
            await asyncio.sleep(0.1)


async def run_lap(
    entrant: Entrant, workload: Workload, setup: Setup, postgres: Postgres | None
) -> dict[str, float]:
    async with AsyncExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="jingwei-race-"))
        server = await stack.enter_async_context(dev_server(Path(scratch, "temporal"), tuned=setup.tuned))
        job = {
            "file": str(entrant.file),
            "warm_up": _errand(workload.warm_up),
            "errand": _errand(workload.order),
            "pace": {"turns": workload.turns, "at_once": workload.at_once, "seconds": workload.seconds},
            "server_pid": server.pid,
            "server_settled": time.time() + 2,  # It starts workers of its own after it first answers.
            "trips_file": None,
        }
        model = await stack.enter_async_context(model_server())
        places = {"LAP_MODEL_URL": model.url, "LAP_TEMPORAL": server.address, "LAP_SCRATCH": scratch}
        if setup.distance:
            port = int(server.address.rpartition(":")[2])
            to_temporal = stack.enter_context(delaying_proxy(port, setup.distance))
            places["LAP_TEMPORAL"] = f"127.0.0.1:{to_temporal.port}"
        if setup.distance and entrant is OURS:
            to_journal = stack.enter_context(delaying_proxy(postgres.port, setup.distance))
            places["LAP_STORE"] = postgres.new_database(port=to_journal.port)
            job["trips_file"] = str(to_journal.count_file)

        await _drive(entrant, job, places)
        figures = json.loads(Path(scratch, "figures.json").read_text())
        turns, requests = figures["turns"], (await model.tally()).requests
        due = (workload.warm_up.steps + 1) + turns * (workload.order.steps + 1)
        if requests != due:
            raise SystemExit(f"{entrant.name} made {requests} model requests where {due} were due.")
        if entrant.on_temporal:
            history = await history_bytes(await Client.connect(server.address), turns + 1)
            figures["history_kb"] = history / turns / 1000
    return figures | {"steps": workload.order.steps}


def _errand(order: Order) -> dict[str, object]:
    return {"prompt": str(order), "answer": order.answer, "steps": order.steps}


async def _drive(entrant: Entrant, job: dict[str, object], places: dict[str, str]) -> None:
    # The user's own settings must not change an entrant, nor send its traces anywhere.
    foreign = ("JINGWEI_", "TEMPORAL_", "LAP_", "OPENAI_", "LANGSMITH_", "LANGCHAIN_", "OTEL_")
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
