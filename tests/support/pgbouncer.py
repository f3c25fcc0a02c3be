"""A real PgBouncer on loopback, in transaction mode and otherwise as it comes."""

import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.postgres import AS_NOBODY

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

_SETTINGS = """
[databases]
* = host=127.0.0.1 port={server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
default_pool_size = 2
"""


@contextmanager
def pgbouncer(postgres):
    """Gives the URL of a new database, whose clients all share two connections to the server."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = postgres.new_database(port)
    with tempfile.TemporaryDirectory(prefix="jingwei-pgbouncer-") as name:
        folder = Path(name)
        if AS_NOBODY:
            shutil.chown(folder, "nobody")
        (folder / "users.txt").write_text(f'"jingwei" "{postgres.password}"\n')
        (folder / "pgbouncer.ini").write_text(_SETTINGS.format(server=postgres.port, port=port))
        with subprocess.Popen([PGBOUNCER, "--quiet", "pgbouncer.ini"], cwd=folder, **AS_NOBODY) as process:
            try:
                _until_ready(process, url)
                yield url
            finally:
                process.kill()


def _until_ready(process, url):
    deadline = time.monotonic() + 30
    while True:
        try:
            return psycopg.connect(url, connect_timeout=5).close()
        except psycopg.OperationalError:
            if process.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
