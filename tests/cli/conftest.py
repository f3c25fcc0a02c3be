import socket
from uuid import uuid4

import pytest

from tests.cli.support import APP, Cli


@pytest.fixture(scope="session")
def desk():
    return f"desk{uuid4().hex[:8]}"


@pytest.fixture(scope="package")
def cli(temporal, desk, tmp_path_factory):
    """The command line, with a real worker process behind it."""
    folder = tmp_path_factory.mktemp("cli")
    cli = Cli(folder, TEMPORAL_ADDRESS=temporal.address, JINGWEI_STORE=f"sqlite:///{folder}/j.db", DESK=desk)
    with cli.serving("worker", APP):
        yield cli


@pytest.fixture
def dead_address():
    """A port that is ours, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def alone(tmp_path, monkeypatch, dead_address):
    """The command line in an empty folder, with no Temporal."""
    monkeypatch.chdir(tmp_path)
    return Cli(tmp_path, TEMPORAL_ADDRESS=dead_address)
