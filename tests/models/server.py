"""A loopback HTTP server that sends exactly the bytes that a test gives it."""

import asyncio
import json
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass, field

from jingwei.core.generation import Message, NativeTools, Request, Text, ToolDefinition

CHAT = "/v1/chat/completions"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = NativeTools(tools=tuple(ToolDefinition(name=name, parameters=CITY) for name in ("weather", "time")))
HANG, DROP = object(), object()


@dataclass
class Reply:
    """Each part is a chunk of the body, an event to wait for, HANG or DROP."""

    parts: object
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "application/json"})


def plain(value, status=200, **headers):
    return Reply([json.dumps(value).encode()], status, {k.replace("_", "-"): v for k, v in headers.items()})


def answer(content="hi", finish="stop", usage=None, fingerprint=None, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish}
    return plain({"choices": [choice], "usage": usage, "system_fingerprint": fingerprint})


def call(name="weather", arguments='{"city":"Oslo"}', **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


def event(finish=None, **delta):
    chunk = {"choices": [{"delta": delta, "finish_reason": finish}]}
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode()


def events(parts):
    return Reply(parts, headers={"content-type": "text/event-stream"})


DONE = b"data: [DONE]\n\n"


def ask(text="Hello", constraint=None, **fields):
    return Request(messages=(Message(role="user", content=text),), constraint=constraint or Text(), **fields)


def png(width=2, height=2, colour=(255, 0, 0)):
    """A picture of one colour."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    rows = zlib.compress((b"\0" + bytes(colour) * width) * height)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


class Onlooker:
    """A witness that notes what it is told."""

    def __init__(self):
        self.told = []

    async def sending(self):
        self.told.append("sending")

    async def ended(self, response, error):
        self.response, self.error = response, error
        self.told.append(error.kind if error else "ended")


class Server:
    def __init__(self):
        self.routes = {CHAT: answer()}
        self.requests = []
        self.headers = []
        self.connections = 0
        self.hung = asyncio.Event()
        self.hung_up = asyncio.Event()
        self._tasks = set()

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.root = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.url = f"{self.root}/v1"

    async def stop(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def says(self, reply):
        self.routes[CHAT] = reply

    def bodies(self, path=CHAT):
        return [body for where, body in self.requests if where == path]

    async def _serve(self, reader, writer):
        self.connections += 1
        self._tasks.add(asyncio.current_task())
        try:
            while await self._exchange(reader, writer):
                pass
        except (OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            pass
        finally:
            writer.close()

    async def _exchange(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        body = json.loads(await reader.readexactly(int(headers.get("content-length", 0))) or "null")
        path = first.split()[1]
        self.requests.append((path, body))
        self.headers.append(headers)
        reply = self.routes.get(path.partition("?")[0], Reply([b"404 page not found"], 404))
        reply = reply(body) if callable(reply) else reply
        if reply is DROP:
            return False
        head = "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items())
        if reply.parts != [HANG]:
            writer.write(f"HTTP/1.1 {reply.status} X\r\ntransfer-encoding: chunked\r\n{head}\r\n".encode())
        for part in reply.parts:
            if part is HANG:
                self.hung.set()
                with suppress(ConnectionResetError):  # the client left with some of the reply unread
                    await reader.read()
                self.hung_up.set()
            if part is HANG or part is DROP:
                return False
            if isinstance(part, asyncio.Event):
                await part.wait()
            else:
                writer.write(b"%x\r\n%b\r\n" % (len(part), part))
                await writer.drain()
                await asyncio.sleep(0)
        writer.write(b"0\r\n\r\n")
        return True
