"""How much of a long Session's prompts llama.cpp takes from its cache, once the window is full.

    python -m benchmarks.long_session

SmolLM2-135M answers 200 Turns in one Session. The counts are the server's own, read by a relay that
changes nothing. The answers are typed, so that they stay short. Whether they are right is not judged.
"""

import argparse
import asyncio
import random
from typing import Literal

from pydantic import BaseModel

from benchmarks.prompt_cache import Step, relay
from benchmarks.race.markdown import table
from jingwei import Agent, Model
from jingwei.testing import local
from scripts.real_model.fetch import SetupError
from scripts.real_model.serve import NAME, serve

LEAST_SHARE = 0.8
SERVICES = ("billing", "search", "mail", "login", "checkout", "reports")
SYMPTOMS = ("is slow", "returns errors", "has restarted twice", "is short of disk", "has recovered")


class Verdict(BaseModel):
    urgency: Literal["low", "high"]


def shares(name: str, steps: list[Step]) -> tuple[object, ...]:
    prompt, cached = sum(step.prompt for step in steps), sum(step.cached for step in steps)
    return name, len(steps), prompt, prompt - cached, f"{cached / prompt:.1%}"


async def main(upstream: str, turns: int, window: int) -> None:
    steps: list[Step] = []
    trimmed_at: list[int] = []
    alerts = random.Random(0)
    async with relay(upstream, steps) as url:
        model = Model.llamacpp(NAME, base_url=url, context_window=window, max_output_tokens=64)
        agent = Agent("on-call", model=model, instructions="Rate each alert.", output=Verdict, can_ask=False)
        async with local(agent) as client:
            for number in range(1, turns + 1):
                first_step = len(steps)
                alert = f"Alert {number}: the {alerts.choice(SERVICES)} service {alerts.choice(SYMPTOMS)}."
                turn = await client.run(agent, alert, session="night")
                if turn.status != "completed":
                    raise SystemExit(f"Turn {number} did not complete: {turn.message}")
                if turn.notices:
                    trimmed_at.append(first_step)
            (total,) = await client.usage()

    if len(trimmed_at) < 2:
        raise SystemExit("The window did not stay full. Give more Turns, or a smaller window.")
    full = steps[trimmed_at[0] :]
    rows = [shares("All", steps), shares("From the first trim on", full)]
    print(table(("Turns", "Requests", "Prompt tokens", "Evaluated", "From the cache"), rows, labels=1))
    print(f"\n{len(trimmed_at)} trims. The longest prompt took {max(s.prompt for s in steps)} of {window}.")
    counted = sum(step.prompt for step in steps), sum(step.cached for step in steps)
    if counted != (total.usage.input_tokens, total.usage.cached_tokens):
        raise SystemExit("The server's counts do not add up to the Session's usage.")
    if sum(step.cached for step in full) < LEAST_SHARE * sum(step.prompt for step in full):
        raise SystemExit(f"Less than {LEAST_SHARE:.0%} of the prompt tokens came from the cache.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--window", type=int, default=2048, help="in tokens; at most 4096")
    options = parser.parse_args()
    try:
        with serve("135M", server="llama.cpp", flags=["--threads", "1", "--no-repack"]) as base_url:
            asyncio.run(main(base_url, options.turns, options.window))
    except SetupError as error:
        raise SystemExit(str(error)) from None
