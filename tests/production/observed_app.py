"""A whole process for the tests to listen to: it runs a Task for each message, and prints the reports.

observed_app.py AGENT MODEL_URL LOGGING MESSAGE...
"""

import asyncio
import os
import sys

import jingwei
from jingwei.workers.observe import configure_logging, observed


@jingwei.tool(pool="desk")
def note(text: str) -> str:
    if text.endswith("!"):
        raise ValueError(f"Cannot note {text}")
    return f"noted {text}"


async def main(name, url, logging, *messages):
    if logging != "none":
        configure_logging("debug", logging == "json")
    model = jingwei.Model("scripted", base_url=url, native_tools=True, api_key=os.environ["MODEL_KEY"])
    async with await jingwei.connect() as client:
        worker = jingwei.Worker(
            client, [jingwei.Agent(name, model=model, tools=[note])], pools=["desk"], turns=True
        )
        async with observed(worker), worker:
            for index, message in enumerate(messages):
                report = await client.run(name, message, session=f"{name}-{index}")
                if report.pending:
                    report = await client.reply(report, message)
                print(report.model_dump_json())
    print(sorted({"structlog", "opentelemetry", "prometheus_client"} & sys.modules.keys()))


asyncio.run(main(*sys.argv[1:]))
