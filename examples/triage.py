"""A custom agent that is not a loop: the code fixes the order, and the model fills in two blanks.

    jingwei chat triage --app examples/triage.py
    > Export to PDF crashes every time.

MODEL and MODEL_URL choose the Ollama model. Tickets are written to TICKETS; the default is ./tickets.
"""

import json
import os
from hashlib import sha256
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from jingwei import Agent, Budget, Model, ToolContext, Turn, tool


class Reading(BaseModel):
    kind: Literal["bug", "billing", "other"]
    title: str


class Filed(BaseModel):
    ticket: str
    reply: str


@tool(effect="idempotent")
def file_ticket(kind: str, title: str, body: str, context: ToolContext) -> str:
    """Write a ticket. Its name comes from the call's key, so a second attempt writes the same file."""
    folder = Path(os.environ.get("TICKETS", "tickets"))
    folder.mkdir(exist_ok=True)
    ticket = sha256(context.call_key.encode()).hexdigest()[:12]
    (folder / f"{ticket}.json").write_text(json.dumps({"kind": kind, "title": title, "body": body}))
    return ticket


async def sort_and_file(turn: Turn) -> Filed:
    """This is workflow code, so all of its I/O goes through `turn`. After a wait it starts from the top."""
    if turn.state is None:
        reading = await turn.generate(
            f"Classify this message, and give it a title.\n\n{turn.message}", Reading
        )
        if reading.kind == "bug":
            turn.ask("Which version are you using?", state=reading.model_dump())
        body = turn.message
    else:
        reading = Reading.model_validate(turn.state)
        body = f"{turn.message}\n\nVersion: {turn.reply}"

    ticket = await turn.call("file_ticket", kind=reading.kind, title=reading.title, body=body)
    reply = await turn.generate(f"In one sentence, tell the customer that we have logged: {reading.title}")
    return Filed(ticket=ticket.value, reply=reply)


triage = Agent(
    "triage",
    model=Model.ollama(os.environ.get("MODEL", "qwen3:1.7b"), base_url=os.environ.get("MODEL_URL")),
    instructions="You sort a software company's incoming mail.",
    tools=[file_ticket],
    function=sort_and_file,
    output=Filed,
    budget=Budget(model_requests=8, tool_calls=3),
)
