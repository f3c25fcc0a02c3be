"""A model that says what you tell it to, in process or over HTTP."""

import base64
import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from pydantic_core import to_jsonable_python

from jingwei.core.actions import ActionProtocol
from jingwei.core.data import Json, JsonObject, dumps
from jingwei.core.images import Image
from jingwei.core.protocol import wording
from jingwei.core.protocol.prompt import ASK_USER, FINAL_ANSWER
from jingwei.host.tools import Tool
from jingwei.models.model import Model

Step = Callable[[JsonObject], "Step | str | Reply"]
_PIECE = 8


@dataclass(frozen=True)
class Reply:
    """One response. Make one with `call`, `ask`, `answer`, `raw` or `fail`."""

    actions: tuple[JsonObject, ...] = ()
    text: str | None = None
    finish_reason: str = "stop"
    status: int = 200
    usage: tuple[int, int] | None = (10, 5)
    reasoning: str | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None

    def __add__(self, other: "Reply") -> "Reply":
        """One response that holds both: several calls, or `raw` text beside calls."""
        text = None if self.text is None and other.text is None else (self.text or "") + (other.text or "")
        reasoning = self.reasoning or other.reasoning
        return replace(self, actions=self.actions + other.actions, text=text, reasoning=reasoning)

    def thinking(self, reasoning: str) -> "Reply":
        """The same response, from a model that reasons first."""
        return replace(self, reasoning=reasoning)

    def using(
        self, input: int, output: int, *, cached: int | None = None, reasoning: int | None = None
    ) -> "Reply":
        """The same response, for which the server reports these numbers of tokens."""
        return replace(self, usage=(input, output), cached_tokens=cached, reasoning_tokens=reasoning)

    def message(self, request: JsonObject) -> JsonObject:
        """The assistant message, in whichever protocol the request uses."""
        thought = {} if self.reasoning is None else {"reasoning_content": self.reasoning}
        if not self.actions:
            return {**thought, "content": self.text}
        if "tools" not in request:
            return {**thought, "content": (self.text or "") + dumps(_as_one(self.actions))}
        if len(self.actions) == 1 and "text" in self.actions[0]:
            return {**thought, "content": (self.text or "") + self.actions[0]["text"]}
        calls = (
            {"id": f"call_{index}", "index": index, "type": "function", "function": _native(action)}
            for index, action in enumerate(self.actions)
        )
        return {**thought, "content": self.text, "tool_calls": list(calls)}

    def reported_usage(self) -> JsonObject | None:
        if self.usage is None:
            return None
        usage: JsonObject = {"prompt_tokens": self.usage[0], "completion_tokens": self.usage[1]}
        if self.cached_tokens is not None:
            usage["prompt_tokens_details"] = {"cached_tokens": self.cached_tokens}
        if self.reasoning_tokens is not None:
            usage["completion_tokens_details"] = {"reasoning_tokens": self.reasoning_tokens}
        return usage


def call(tool: str | Tool, /, **arguments: Json) -> Reply:
    name = tool if isinstance(tool, str) else tool.name
    return Reply(({"action": "call_tool", "name": name, "arguments": to_jsonable_python(arguments)},))


def ask(question: str) -> Reply:
    return Reply(({"action": "ask_user", "question": question},))


def answer(value: Json) -> Reply:
    """A final answer: text, or the JSON value of typed output. A plain string in a script means this."""
    return Reply(
        ({"action": "final", "text" if isinstance(value, str) else "output": to_jsonable_python(value)},)
    )


def raw(text: str, finish_reason: str = "stop") -> Reply:
    """Exactly this content: a malformed action, or the answer to a custom agent's own prompt."""
    return Reply(text=text, finish_reason=finish_reason)


def fail(status: int, message: str = "scripted failure") -> Reply:
    return Reply(text=message, status=status)


def last_result(request: JsonObject) -> Json:
    """The latest tool result in a request, as the model sees it. For a step that depends on it."""
    before, _, after = wording.result("@", "").partition("@")
    label = re.compile(f"^{re.escape(before)}[^ ]+{re.escape(after)}", re.MULTILINE)
    for message in reversed(request["messages"]):
        text = "".join(part.get("text", "") for part in _parts(message))
        starts = [found.end() for found in label.finditer(text)] if label.match(text) else []
        if starts:
            return json.JSONDecoder().raw_decode(text, starts[-1])[0]
    raise LookupError("The request holds no tool result.")


def _parts(message: JsonObject) -> list[JsonObject]:
    content = message["content"]
    return content if isinstance(content, list) else [{"type": "text", "text": content or ""}]


def _as_one(actions: tuple[JsonObject, ...]) -> Json:
    """Several calls have a form of their own. Any other mixture is a list, which no agent accepts."""
    if len(actions) == 1:
        return actions[0]
    if all(action["action"] == "call_tool" for action in actions):
        calls = [{"name": action["name"], "arguments": action["arguments"]} for action in actions]
        return {"action": "call_tools", "calls": calls}
    return actions


def _native(action: JsonObject) -> JsonObject:
    match action:
        case {"question": question}:
            name, arguments = ASK_USER, {"question": question}
        case {"output": output}:
            name, arguments = FINAL_ANSWER, output if isinstance(output, dict) else {"output": output}
        case _:
            name, arguments = action["name"], action["arguments"]
    return {"name": name, "arguments": dumps(arguments)}


def model_at(url: str, protocol: ActionProtocol, /, **settings: Any) -> Model:
    capability = {"native_tools" if protocol == "native" else "json_schema": True}
    return Model("scripted", **{"base_url": url, **capability, **settings})


class ScriptedModel:
    """A Chat Completions server on loopback that gives `steps` in order. Use it in a `with` block.

    A step is a `Reply`, a string, or a function of the request's JSON that returns one. A function
    in last place answers every further request. It runs on the server's thread, so it may block.
    """

    def __init__(
        self, *steps: Reply | str | Step, protocol: ActionProtocol = "native", port: int = 0
    ) -> None:
        self.steps = list(steps)
        self.requests: list[JsonObject] = []
        self.protocol = protocol
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.script = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self) -> "ScriptedModel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def model(self, **settings: Any) -> Model:
        """A `Model` that talks to this script."""
        return model_at(self.url, self.protocol, **settings)

    @property
    def images(self) -> list[Image]:
        """The images in the latest request, in order."""
        parts = [part for request in self.requests[-1:] for m in request["messages"] for part in _parts(m)]
        urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
        return [Image(base64.b64decode(url.partition(",")[2])) for url in urls]

    def _next(self, request: JsonObject) -> Reply:
        with self._lock:
            self.requests.append(request)
            if not self.steps:
                return fail(400, "The script has no more steps.")
            step = self.steps[0] if len(self.steps) == 1 and callable(self.steps[0]) else self.steps.pop(0)
        while callable(step):
            try:
                step = step(request)
            except Exception as error:
                return fail(400, f"The script raised {error!r}")
        if isinstance(step, str):
            return answer(step) if "tools" in request or "response_format" in request else raw(step)
        return (
            step
            if isinstance(step, Reply)
            else fail(400, f"A {type(step).__name__} is not a step. Use answer().")
        )


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False
    script: ScriptedModel


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # a cancelled Turn, or a killed worker
            super().handle()

    def do_POST(self) -> None:
        data = self.rfile.read(length := int(self.headers["content-length"]))
        if len(data) < length:
            raise ConnectionError
        if not self.path.endswith("/chat/completions"):
            return self._send(404, "application/json", "{}")
        request = json.loads(data)
        reply = self.server.script._next(request)
        if reply.status != 200:
            return self._send(reply.status, "application/json", dumps({"error": {"message": reply.text}}))
        message = {"role": "assistant", **reply.message(request)}
        ending = {
            "index": 0,
            "finish_reason": "tool_calls" if "tool_calls" in message else reply.finish_reason,
        }
        usage = reply.reported_usage()
        if not request.get("stream"):
            whole = {"choices": [{**ending, "message": message}], "usage": usage}
            return self._send(200, "application/json", json.dumps(whole))
        deltas: list[JsonObject] = [{"role": message.pop("role")}]
        for field in ("reasoning_content", "content"):
            text = message.pop(field, None) or ""
            deltas += ({field: text[at : at + _PIECE]} for at in range(0, len(text), _PIECE))
        deltas += [message] if message else []
        chunks: list[Json] = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks += [{"choices": [{**ending, "delta": {}}]}, {"choices": [], "usage": usage}]
        events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
        return self._send(200, "text/event-stream", events + "data: [DONE]\n\n")

    def log_message(self, format: str, *args: Any) -> None:
        """A test's output is no place for an access log."""

    def _send(self, status: int, kind: str, body: str) -> None:
        data = body.encode()
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
