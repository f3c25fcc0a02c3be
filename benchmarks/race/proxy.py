"""Puts a server on loopback some distance away, and counts the round trips made to it.

Only what the server sends is held back, for the whole round trip. No client can tell that from half the
delay each way, and it takes half the timers. The proxy has a process of its own.
"""

import asyncio
import mmap
import selectors
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_COUNT = struct.Struct("Q")


def read_count(file: str | Path) -> int:
    return _COUNT.unpack(Path(file).read_bytes())[0]


@dataclass(frozen=True)
class Proxy:
    port: int
    count_file: Path

    @property
    def round_trips(self) -> int:
        """How often a client has begun to send, on a new connection or after the server had answered."""
        return read_count(self.count_file)


@contextmanager
def delaying_proxy(server_port: int, seconds: float) -> Iterator[Proxy]:
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        count_file = Path(folder, "count")
        count_file.write_bytes(_COUNT.pack(0))
        arguments = map(str, (listener.fileno(), server_port, seconds, count_file))
        command = [sys.executable, "-I", __file__, *arguments]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield Proxy(listener.getsockname()[1], count_file)
            finally:
                process.kill()


class _ClientSide(asyncio.Protocol):
    def __init__(self, server_port: int, seconds: float, count: mmap.mmap) -> None:
        self.server_port, self.seconds, self.count = server_port, seconds, count
        self.server: asyncio.Transport | None = None
        self.answered = True

    def connection_made(self, transport) -> None:
        self.transport = transport
        # Without this, the kernel would hold small replies back for far longer than we do.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport.pause_reading()
        self.connecting = asyncio.create_task(self.connect())

    async def connect(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            self.server, _ = await loop.create_connection(
                lambda: _ServerSide(self), "127.0.0.1", self.server_port
            )
        except OSError:
            self.transport.close()
        else:
            self.transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if self.answered:
            self.answered = False
            _COUNT.pack_into(self.count, 0, _COUNT.unpack(self.count)[0] + 1)
        self.server.write(data)

    def deliver(self, data: bytes) -> None:
        self.answered = True
        if not self.transport.is_closing():
            self.transport.write(data)

    def connection_lost(self, error) -> None:
        if self.server:
            self.server.close()


class _ServerSide(asyncio.Protocol):
    def __init__(self, client: _ClientSide) -> None:
        self.client, self.later = client, asyncio.get_running_loop().call_later

    def data_received(self, data: bytes) -> None:
        self.later(self.client.seconds, self.client.deliver, data)

    def connection_lost(self, error) -> None:
        self.later(self.client.seconds, self.client.transport.close)


async def _serve(listener: str, server_port: str, seconds: str, count_file: str) -> None:
    with open(count_file, "r+b") as file, mmap.mmap(file.fileno(), _COUNT.size) as count:
        server = await asyncio.get_running_loop().create_server(
            lambda: _ClientSide(int(server_port), float(seconds), count),
            sock=socket.socket(fileno=int(listener)),
        )
        await server.serve_forever()


if __name__ == "__main__":
    # select() wakes to the microsecond. The default, epoll, rounds each wait up to a millisecond.
    asyncio.SelectorEventLoop(selectors.SelectSelector()).run_until_complete(_serve(*sys.argv[1:]))
