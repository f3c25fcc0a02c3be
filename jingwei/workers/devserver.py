"""Temporal's development server, with its state in a folder, for as long as a `with` block lasts."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest, ListSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from jingwei.activities.telemetry import logger
from jingwei.client.core_logs import forward_core_logs
from jingwei.core.data import dumps
from jingwei.core.errors import ConfigError, Refused, Unavailable
from jingwei.journal import files
from jingwei.workers.temporal_cli import NO_VERSION_CHECK, find_temporal

_HOST = "127.0.0.1"
_DATABASE, _LOG, _NOTICE = "temporal.db", "server.log", "server.json"
_START_SECONDS = 60
_RESTART_WINDOW = 600
_TUNING = (
    "system.enableActivityEagerExecution=true",
    "history.transferProcessorMaxPollRPS=2000",
    # Otherwise a run that parks within a second of its start hears no signal until that second is over.
    'history.workflowIdReuseMinimalInterval="0s"',
)


@dataclass
class DevServer:
    address: str
    ui_url: str | None
    pid: int
    """It changes when the server is restarted."""


@asynccontextmanager
async def dev_server(
    folder: Path,
    *,
    port: int = 0,
    ui_port: int | None = None,
    tuned: bool = True,
    search_attributes: Sequence[str] = (),
    restarts: int = 0,
) -> AsyncIterator[DevServer]:
    """Run a server on loopback. A port of 0 is any free one; with no `ui_port` there is no Web UI.

    `folder/server.json` describes the server, and counts only while `folder/lock` is held.

    With `restarts`, a server that dies is started again, that many times in ten minutes. One more death
    ends the block with `Unavailable`.
    """
    forward_core_logs()
    folder = folder.absolute()
    with ExitStack() as stack:
        stack.callback((await _lock(folder)).release)
        (folder / _NOTICE).unlink(missing_ok=True)
        program = await find_temporal()
        with ExitStack() as held:
            port = _reserve(port, held)
            ui_port = None if ui_port is None else _reserve(ui_port, held)
        command = [str(program), *_arguments(port, ui_port, tuned)]
        process = _ServerProcess(folder, command, port, ui_port, search_attributes)
        stack.callback(process.stop)
        await process.start()
        async with _kept_alive(process, restarts) if restarts else nullcontext():
            yield process.server


class _ServerProcess:
    """The server under its watchdog. Each start has the same ports and the same database."""

    def __init__(
        self, folder: Path, command: list[str], port: int, ui_port: int | None, keywords: Sequence[str]
    ) -> None:
        self.server = DevServer(
            f"{_HOST}:{port}", None if ui_port is None else f"http://{_HOST}:{ui_port}", 0
        )
        self.log, self._notice = folder / _LOG, folder / _NOTICE
        self._command, self._port, self._keywords = command, port, keywords
        self._watchdog: subprocess.Popen[bytes] | None = None
        files.write_private(self.log, "")

    @property
    def is_running(self) -> bool:
        return self._watchdog is not None and self._watchdog.poll() is None

    async def start(self) -> None:
        self._end()
        with ExitStack() as held:  # Whatever else has taken the port must not be mistaken for our server.
            _reserve(self._port, held)
        self._watchdog = _spawn(self._command, self.log)
        try:
            await _until_ready(self._watchdog, self._port, self._keywords, self.log)
        except Unavailable:
            self._end()
            raise
        assert self._watchdog.stdout
        self.server.pid = int(self._watchdog.stdout.readline())
        draft = self._notice.with_suffix(".tmp")
        files.write_private(draft, dumps(asdict(self.server)))
        draft.replace(self._notice)

    def stop(self) -> None:
        self._notice.unlink(missing_ok=True)
        self._end()

    def _end(self) -> None:
        watchdog, self._watchdog = self._watchdog, None
        if watchdog:
            _stop(watchdog)


@asynccontextmanager
async def _kept_alive(process: _ServerProcess, restarts: int) -> AsyncIterator[None]:
    """Restart the server while the block lasts. If it will not stay up, interrupt the block and raise."""
    owner = asyncio.current_task()
    assert owner

    async def supervise() -> str:
        problem = await _restart_until_hopeless(process, restarts)
        owner.cancel()
        return problem

    supervisor = asyncio.create_task(supervise())
    try:
        yield
    finally:
        if supervisor.done() and not supervisor.cancelled():
            problem = supervisor.result()
            owner.uncancel()
            raise Unavailable(problem) from None
        supervisor.cancel()


async def _restart_until_hopeless(process: _ServerProcess, restarts: int) -> str:
    """Returns only once the server has used up its restarts, and says what is wrong."""
    recent: list[float] = []
    last_failure = f"See {process.log}."
    while True:
        await asyncio.sleep(0.2)
        if process.is_running:
            continue
        recent = [at for at in recent if time.monotonic() - at < _RESTART_WINDOW]
        if len(recent) >= restarts:
            return f"The Temporal server did not stay up after {restarts} restarts. {last_failure}"
        recent.append(time.monotonic())
        logger.warning("temporal.restarting", address=process.server.address, log=str(process.log))
        try:
            await process.start()
        except (Unavailable, OSError) as error:
            last_failure = str(error)


async def _lock(folder: Path) -> FileLock:
    """Take the folder. Temporal itself would let two servers share one database."""
    lock, owner = FileLock(folder / "lock", thread_local=False, mode=0o600), folder / "owner"
    try:
        is_new = not folder.exists()
        files.make_private_folder(folder)
        if is_new:
            files.keep_out_of_git(folder)
        # In a folder of the user's own, only our files are made private.
        for path in (*folder.glob(f"{_DATABASE}*"), folder / _LOG, owner):
            files.make_private(path)
        # A client that looks for a running server holds the lock for an instant.
        for _ in range(10):
            with suppress(Timeout):
                lock.acquire(blocking=False)
                files.write_private(owner, str(os.getpid()))
                return lock
            await asyncio.sleep(0.03)
    except OSError as error:
        raise ConfigError(
            f"Cannot keep state in {folder}: {error.strerror}. Choose another folder."
        ) from None
    holder = f"Process {owner.read_text()}" if owner.exists() else "Another process"
    raise Refused(
        "locked",
        f"{holder} already runs a server in {folder}. "
        "Connect to it (a command does without --app), stop it, or use another folder.",
    )


def _reserve(port: int, held: ExitStack) -> int:
    if not 0 <= port <= 65535:
        raise ConfigError(f"Port {port} does not exist. Choose one from 1 to 65535, or 0 for any free one.")
    try:
        return int(held.enter_context(socket.create_server((_HOST, port))).getsockname()[1])
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise Unavailable(f"Cannot listen on port {port}: {cause}. Free it, or choose another.") from None


def _arguments(port: int, ui_port: int | None, tuned: bool) -> list[str]:
    settings = [NO_VERSION_CHECK, *(_TUNING if tuned else ())]
    return [
        *("server", "start-dev", f"--ip={_HOST}", f"--port={port}"),
        "--headless" if ui_port is None else f"--ui-port={ui_port}",
        # Relative, because Temporal puts it in a URI unescaped, where a `#` or `?` would cut it short.
        f"--db-filename={_DATABASE}",
        "--sqlite-pragma=journal_mode=WAL",
        *(f"--dynamic-config-value={setting}" for setting in settings),
    ]


def _spawn(command: list[str], log: Path) -> subprocess.Popen[bytes]:
    # In a session of its own, Ctrl-C does not reach the server, which the worker needs while it drains.
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("watchdog.py")), *command],
            cwd=log.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,
            umask=-1 if sys.platform == "win32" else 0o077,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )


def _stop(watchdog: subprocess.Popen[bytes]) -> None:
    """Kill the server, whose every commit is already in its database.

    This blocks for an instant on purpose: a cancellation must not release the lock before the server is gone.
    """
    watchdog.communicate(b"\n")
    if sys.platform != "win32" and watchdog.returncode < 0:  # the watchdog was itself killed
        with suppress(ProcessLookupError):
            os.killpg(watchdog.pid, signal.SIGKILL)


async def _until_ready(
    watchdog: subprocess.Popen[bytes], port: int, keywords: Sequence[str], log: Path
) -> None:
    problem = "stopped as it started"
    try:
        async with asyncio.timeout(_START_SECONDS):
            while watchdog.poll() is None:
                if await _prepare(port, keywords):
                    return
                await asyncio.sleep(0.01)
    except TimeoutError:
        problem = f"was not ready after {_START_SECONDS} s"
    ending = log.read_text(errors="replace").strip().rpartition("\n")[2][:500]
    raise Unavailable(f"The Temporal server {problem}: {ending or 'it printed nothing'}. See {log}.")


async def _prepare(port: int, keywords: Sequence[str]) -> bool:
    """Register the search attributes, if the server is up. Its own flag does that only for a new database."""
    try:
        # A plain connection first: it is cheap, and the SDK would back off after a refused one.
        socket.create_connection((_HOST, port), timeout=1).close()
        operator = (await Client.connect(f"{_HOST}:{port}")).operator_service
        known = await operator.list_search_attributes(ListSearchAttributesRequest(namespace="default"))
        if missing := sorted(set(keywords) - set(known.custom_attributes)):
            types = dict.fromkeys(missing, IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD)
            request = AddSearchAttributesRequest(namespace="default", search_attributes=types)
            await operator.add_search_attributes(request)
    except RPCError as error:
        if error.status == RPCStatusCode.INVALID_ARGUMENT:
            raise ConfigError(f"Temporal refused the search attributes: {error.message}") from None
        return False
    except (OSError, RuntimeError):
        return False
    return True
