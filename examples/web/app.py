"""A FastAPI service that mounts Jingwei's console and API behind a sign-in of its own.

    pip install ".[serve]" fastapi
    python examples/web/app.py        # then open one of the links that it prints

A customer sees only their own conversations. The manager sees the whole shop's, and approves refunds.
MODEL and MODEL_URL choose the Ollama model, and PORT the port.
"""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import RedirectResponse

from jingwei import Agent, Model, ToolContext, embedded, tool
from jingwei.server import Person, create_app


@tool(approval=True)
def refund(order_id: str, cents: int, context: ToolContext) -> str:
    """Refund an order."""
    return f"Refunded {cents} cents on order {order_id} to account {context.values['account']}."


model = Model.ollama(os.environ.get("MODEL", "qwen3:1.7b"), base_url=os.environ.get("MODEL_URL"))
support = Agent("support", model=model, instructions="Help with orders.", tools=[refund])

# These stand in for your own users and their login sessions.
PEOPLE = [
    Person(name="customer", labels={"shop": "tea", "account": "7"}, values={"account": "7"}),
    Person(name="manager", labels={"shop": "tea"}, values={"account": "1"}, may_approve=True),
]
LOGINS = {secrets.token_urlsafe(): person for person in PEOPLE}


async def authenticate(request: Request) -> Person | None:
    return LOGINS.get(request.cookies.get("login", ""))


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with embedded(support) as client:
        app.mount("/support", create_app(support, client=client, authenticate=authenticate))
        yield


app = FastAPI(lifespan=lifespan, openapi_url=None)


@app.get("/login")
async def login(key: str) -> RedirectResponse:
    response = RedirectResponse("/support/")
    response.set_cookie("login", key, httponly=True)
    return response


if __name__ == "__main__":
    port = int(os.environ.get("PORT", "8321"))
    for key, person in LOGINS.items():
        print(f"{person.name}: http://127.0.0.1:{port}/login?key={key}", flush=True)
    uvicorn.run(app, host="127.0.0.1", port=port, access_log=False)
