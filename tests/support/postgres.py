"""A real, throwaway PostgreSQL on loopback."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from jingwei.workers.temporal_cli import from_conda_forge

IS_ROOT = os.geteuid() == 0
AS_NOBODY = {"user": "nobody", "group": pwd.getpwnam("nobody").pw_gid, "extra_groups": []} if IS_ROOT else {}
"""Options for `Popen`. Neither PostgreSQL nor PgBouncer will run as root."""


def find_postgres():
    """The folder of PostgreSQL's programs: from PATH, else where Debian keeps them, else from conda-forge."""
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/postgres"), key=lambda path: float(path.parts[-3])
    )
    found = shutil.which("postgres") or (debian and debian[-1])
    # Root runs the server as another user, who cannot read root's own cache.
    found = found or from_conda_forge(
        "postgresql", "postgres", Path("/var/cache/jingwei") if IS_ROOT else None
    )
    if not found:
        raise RuntimeError("The tests need a PostgreSQL server. Install it, or micromamba, and try again.")
    return Path(found).resolve().parent


class Postgres:
    """Inside `with Postgres() as server`, it runs at `server.url`. A restart keeps the port."""

    def __init__(self, **settings):
        # Tests crash the server and never the machine, so by default nothing has to reach the disk.
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": "off",
        } | settings
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.password = secrets.token_hex(16)
        self.url = self._url("postgres")
        self._process = None

    def __enter__(self):
        self._programs = find_postgres()
        self._folder = Path(tempfile.mkdtemp(prefix="jingwei-postgres-"))
        self._log = self._folder / "log"
        try:
            self._initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(immediate=True)
        shutil.rmtree(self._folder)

    def new_database(self, port=None):
        """Create an empty database, and return its URL. `port` is that of a proxy in front of the server."""
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name, port)

    def start(self):
        """Return once the server takes connections."""
        if self._process:
            return
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        self._process = self._spawn("postgres", f"--port={self.port}", "--max_connections=200", *settings)
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return psycopg.connect(self.url, connect_timeout=5).close()
            except psycopg.OperationalError:
                time.sleep(0.02)
        self.stop(immediate=True)
        raise RuntimeError(f"PostgreSQL did not start:\n{self._log.read_text()}")

    def stop(self, immediate=False):
        """An immediate stop is a crash: the next start recovers from the write-ahead log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if immediate else signal.SIGINT)
            self._process.wait()
            self._process = None

    def restart(self, immediate=True):
        self.stop(immediate)
        self.start()

    @contextmanager
    def frozen(self):
        """The server's processes stand still, and its connections stay open."""
        server = psutil.Process(self._process.pid)
        server.suspend()  # first, so that it starts no more
        processes = [server, *server.children(recursive=True)]
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def _url(self, database, port=None):
        return f"postgresql://jingwei:{self.password}@127.0.0.1:{port or self.port}/{database}"

    def _initialise(self):
        (self._folder / "password").write_text(self.password)
        if IS_ROOT:
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, "nobody")
        access = ["--username=jingwei", "--pwfile=password", "--auth=scram-sha-256"]
        if self._spawn("initdb", "--no-sync", "--encoding=UTF8", "--locale=C", *access).wait():
            raise RuntimeError(f"initdb failed:\n{self._log.read_text()}")

    def _spawn(self, program, *arguments):
        with self._log.open("ab") as log:
            return subprocess.Popen(
                [self._programs / program, "-D", "data", *arguments],
                cwd=self._folder,
                env={**os.environ, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **AS_NOBODY,
            )
