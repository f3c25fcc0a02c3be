"""How much of each step's prompt llama.cpp has to evaluate, in one real Turn of SmolLM2-135M.

    python -m benchmarks.prompt_cache

The counts are the server's own, read by a relay that changes nothing. A grammar leaves the model
little room for mistakes, so the tool's argument check refuses the second call, to cause a correction.
"""

import argparse
import asyncio
import json
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import httpx
from aiohttp import web
from pydantic import AfterValidator

import jingwei
from benchmarks.race.markdown import table
from jingwei import Agent, Model, tool
from scripts.real_model.fetch import SetupError
from scripts.real_model.serve import NAME, WINDOW, serve

MESSAGE = "Track the parcel P-1, then P-2, then P-3, then P-4."
LEAST_REUSE = 0.9
"""Of the step before's prompt. A hint is shown once, so a little of that prompt can be gone."""


@dataclass(frozen=True)
class Step:
    cached: int
    evaluated: int

    @property
    def prompt(self) -> int:
        return self.cached + self.evaluated


@asynccontextmanager
async def relay(upstream: str, steps: list[Step]) -> AsyncIterator[str]:
    async def forward(request: web.Request) -> web.Response:
        headers = {"content-type": request.content_type}
        reply = await http.request(
            request.method, request.path_qs, content=await request.read(), headers=headers
        )
        for line in reply.iter_lines():
            if line.startswith("data: {") and (counts := json.loads(line[6:]).get("timings")):
                steps.append(Step(counts["cache_n"], counts["prompt_n"]))
        headers = {"content-type": reply.headers["content-type"]}
        return web.Response(status=reply.status_code, body=reply.content, headers=headers)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", forward)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    try:
        async with httpx.AsyncClient(
            base_url=upstream.removesuffix("/v1"), timeout=600, trust_env=False
        ) as http:
            await web.SockSite(runner, listener).start()
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    finally:
        await runner.cleanup()


def courier(url: str, steps: list[Step], most_steps: int) -> Agent:
    def refuse_at_step_two(parcel: str) -> str:
        if len(steps) == 2:
            raise ValueError("give the parcel again")
        return parcel

    @tool(effect="read_only", repeat_limit=most_steps)
    def track(parcel: Annotated[str, AfterValidator(refuse_at_step_two)]) -> str:
        """Track a parcel."""
        return f"{parcel} was repacked. Track the parcel P-{len(steps) + 1} next."

    model = Model.llamacpp(NAME, base_url=url, context_window=WINDOW, max_output_tokens=128)
    return Agent("courier", model=model, tools=[track], max_steps=most_steps)


async def main(upstream: str, most_steps: int) -> None:
    steps: list[Step] = []
    follows = ["the message"]
    with tempfile.TemporaryDirectory(prefix="jingwei-cache-") as folder:
        async with (
            relay(upstream, steps) as url,
            jingwei.embedded(courier(url, steps, most_steps), folder=folder) as client,
        ):
            turn = await client.run("courier", MESSAGE)
            causes = {"tool_result": "a tool result", "correction": "a correction"}
            follows += [
                causes[event.kind] async for event in client.watch(turn.session_id) if event.kind in causes
            ]

    rows = [
        (number, cause, step.prompt, step.evaluated, f"{step.cached / step.prompt:.0%}")
        for number, (cause, step) in enumerate(zip(follows, steps, strict=False), 1)
    ]
    print(table(("Step", "Follows", "Prompt tokens", "Evaluated", "From the cache"), rows, labels=2))
    if "a correction" not in follows[: len(steps) - 1]:
        raise SystemExit(f"The Turn was too short to show a correction and a step after it: {turn!r}")
    if sum(step.prompt for step in steps) != turn.usage.input_tokens:
        raise SystemExit("The server's counts do not add up to the Turn's input tokens.")
    if any(step.cached < LEAST_REUSE * before.prompt for before, step in pairwise(steps)):
        raise SystemExit("A step did not reuse the prompt of the step before it.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=0, help="for llama.cpp; default: any free one")
    parser.add_argument("--quick", action="store_true", help="at most 4 steps, not 8")
    options = parser.parse_args()
    try:
        with serve("135M", port=options.port, server="llama.cpp", flags=["--threads", "1"]) as base_url:
            asyncio.run(main(base_url, 4 if options.quick else 8))
    except SetupError as error:
        raise SystemExit(str(error)) from None
