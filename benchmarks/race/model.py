"""A Chat Completions server that follows orders, in a process of its own, so that only runtimes are timed.

The user's message is an `Order`. The server keeps no state about a Turn: it reads its place from the
conversation, so a runtime that loses or reorders a result gets the wrong answer.
"""

import asyncio
import json
import socket
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from aiohttp import web
from pydantic import BaseModel


class Order(BaseModel, frozen=True):
    steps: int = 0
    """Calls of `tool` before the ending."""
    size: int = 0
    tool: str = "record"
    last_tool: str | None = None
    delegate: bool = False
    """The tool is a sub-agent."""
    delay: float = 0
    """Seconds for each inference."""
    say: str = "finished"
    ask: bool = False
    items: int = 0
    """End with typed output: a list this long."""
    words: int = 0
    """End with this many streamed words, `gap` seconds apart. Each is the time at which it was sent."""
    gap: float = 0

    def __str__(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    @property
    def answer(self) -> str:
        return f"{self.say} after {self.steps} steps"


class Tally(BaseModel):
    requests: int = 0
    request_bytes: int = 0


def next_message(order: Order, results: list[str]) -> dict:
    done = len(results)
    if done and f"receipt {done} " not in results[-1]:
        return {"content": f"result {done} is missing"}
    if done < order.steps and order.delegate:
        name, arguments = order.tool, {"message": str(Order(say=f"receipt {done + 1}"))}
    elif done < order.steps:
        name = order.last_tool if order.last_tool and done + 1 == order.steps else order.tool
        arguments = {"n": done + 1, "size": order.size}
    elif order.ask:
        name, arguments = "ask_user", {"question": "Shall I go on?"}
    elif order.items:
        items = [{"n": n, "name": f"item {n}"} for n in range(order.items)]
        name, arguments = "final_answer", {"items": items}
    else:
        return {"content": order.answer}
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": 0, "id": f"step{done}", "type": "function", "function": function}]}


async def chat(request: web.Request) -> web.StreamResponse:
    data = await request.read()
    tally = request.app[TALLY]
    tally.requests += 1
    tally.request_bytes += len(data)
    asked = json.loads(data)
    messages = asked["messages"]
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    order = Order.model_validate_json(messages[start]["content"])
    results = [message["content"] for message in messages[start:] if message["role"] == "tool"]
    message = {"role": "assistant", "content": None} | next_message(order, results)
    await asyncio.sleep(order.delay)

    tokens = len(data) // 4
    usage = {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10}
    about = {"id": f"chat{tally.requests}", "model": asked["model"], "created": int(time.time())}
    ending = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    if not asked.get("stream"):
        choices = [ending | {"message": message}]
        return web.json_response(about | {"object": "chat.completion", "choices": choices, "usage": usage})

    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)

    async def send(choice: dict, **more: object) -> None:
        chunk = about | {"object": "chat.completion.chunk", "choices": [{"index": 0} | choice], **more}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

    for _ in range(order.words if message["content"] else 0):
        await asyncio.sleep(order.gap)
        await send({"delta": {"content": f"{time.time():.3f} "}})
    await send({"delta": message})
    await send(ending | {"delta": {}}, usage=usage)
    await response.write_eof(b"data: [DONE]\n\n")
    return response


async def report(request: web.Request) -> web.Response:
    return web.json_response(request.app[TALLY].model_dump())


TALLY = web.AppKey("tally", Tally)


@dataclass(frozen=True)
class ModelServer:
    url: str
    http: httpx.AsyncClient

    async def tally(self) -> Tally:
        return Tally.model_validate_json((await self.http.get(f"{self.url}/tally")).content)


@asynccontextmanager
async def model_server() -> AsyncIterator[ModelServer]:
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}/v1", listener.fileno()
        command = [sys.executable, "-P", Path(__file__), str(descriptor)]
        process = await asyncio.create_subprocess_exec(*command, pass_fds=[descriptor])
    try:
        async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
            server = ModelServer(url, http)
            await server.tally()  # The socket already listens, so this waits for the process to start.
            yield server
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


if __name__ == "__main__":
    app = web.Application(client_max_size=2**30)
    app[TALLY] = Tally()
    app.router.add_post("/v1/chat/completions", chat)
    app.router.add_get("/v1/tally", report)
    web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), backlog=1024, access_log=None, print=None)
