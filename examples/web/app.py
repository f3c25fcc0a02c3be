"""A FastAPI service that streams each Turn to a web page, and takes replies and approvals from it.

    pip install fastapi uvicorn
    python examples/web/app.py        # then open http://127.0.0.1:8321

MODEL and MODEL_URL choose the Ollama model, and PORT the port. There is no login, so it listens on
loopback only. Before you expose it, check that each Session belongs to the person who names it.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Literal

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from jingwei import Agent, Client, Event, JingweiError, Model, Refused, embedded, tool

NOTES = Path("notes.txt")


@tool(effect="read_only")
def read_notes() -> str:
    """Read the notebook."""
    return NOTES.read_text(encoding="utf-8") if NOTES.exists() else "The notebook is empty."


@tool(approval=True)
def add_note(text: str) -> str:
    """Add a line to the notebook."""
    with NOTES.open("a", encoding="utf-8") as notes:
        print(text, file=notes)
    return "Added."


notebook = Agent(
    "notebook",
    model=Model.ollama(
        os.environ.get("MODEL", "qwen3:1.7b"), base_url=os.environ.get("MODEL_URL"), max_output_tokens=2048
    ),
    instructions="Keep the user's notebook, and answer questions from it.",
    tools=[read_notes, add_note],
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Client]]:
    async with embedded(notebook) as client:
        yield {"client": client}


def client_of(request: Request) -> Client:
    client: Client = request.state.client
    return client


Jingwei = Annotated[Client, Depends(client_of)]
app = FastAPI(lifespan=lifespan, openapi_url=None)
app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])


class Message(BaseModel):
    text: str


class Answer(BaseModel):
    to: str
    """The waiting Turn that the page showed, so that an old tab cannot approve a newer call."""
    kind: Literal["reply", "approve", "deny", "executed", "not_executed"]
    text: str | None = None


def stream(events: AsyncIterator[Event]) -> StreamingResponse:
    """One event a line. A browser that goes away cancels nothing."""
    lines = (event.model_dump_json() + "\n" async for event in events)
    return StreamingResponse(lines, media_type="application/x-ndjson")


@app.post("/sessions/{session}/messages")
async def send(session: str, message: Message, client: Jingwei) -> StreamingResponse:
    return stream((await client.start(notebook, message.text, session=session)).watch())


@app.post("/sessions/{session}/answers")
async def answer(session: str, given: Answer, client: Jingwei) -> StreamingResponse:
    result = "Done." if given.kind == "executed" else None
    turn = await client.answer(session, given.kind, to=given.to, text=given.text, result=result, by="web")
    return stream(turn.watch())


@app.get("/sessions/{session}/events")
async def latest(session: str, client: Jingwei) -> StreamingResponse:
    await client.report(session)  # An unknown Session is refused here, before the stream has begun.
    return stream(client.watch(session))


@app.exception_handler(JingweiError)
async def explain(request: Request, error: JingweiError) -> JSONResponse:
    statuses = {"invalid": 400, "unknown_session": 404}
    status = statuses.get(error.reason, 409) if isinstance(error, Refused) else 503
    return JSONResponse({"detail": str(error)}, status)


app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", "8321")))
