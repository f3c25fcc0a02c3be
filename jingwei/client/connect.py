"""Connecting to Temporal and to the journal."""

import os
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from temporalio.client import Client as TemporalClient
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime
from temporalio.service import GrpcCompression

from jingwei.client.client import Client
from jingwei.client.codec import data_converter
from jingwei.client.core_logs import forward_core_logs
from jingwei.client.temporal import TemporalTransport, unreachable
from jingwei.core.errors import ConfigError
from jingwei.host import settings
from jingwei.journal.journal import Journal

FORKED = (
    "This process was forked from one that had already connected, and a connection to Temporal does not "
    "survive a fork. Connect only after the fork: on first use, and not when a module is imported."
)
_PROCESS_OF: WeakKeyDictionary[Runtime, int] = WeakKeyDictionary()
"""Where each of the SDK's runtimes was first used. A fork lacks its threads, and would wait for ever."""


async def connect(
    address: str | TemporalClient | None = None,
    *,
    store: str | None = None,
    folder: str | Path = settings.FOLDER,
    create: bool = True,
    **options: Any,
) -> Client:
    """Connect to a running Temporal. `options` go to `temporalio.client.Client.connect`.

    The address is the first of: `address`, Temporal's own configuration, the embedded server running
    in `folder`, and localhost:7233. Given a Temporal client, it uses that connection.
    """
    cipher, folder = settings.cipher(), Path(folder)
    if isinstance(address, TemporalClient):
        config: dict[str, Any] = dict(address.config())
        if cipher and not address.data_converter.payload_codec:
            config["data_converter"] = data_converter(cipher)
        # Its plugins have already shaped this configuration, and must not take over our workers.
        temporal = TemporalClient(**{**config, "plugins": []})
    else:
        temporal = await connect_temporal(address, folder, **options)
    journal = await Journal.open(settings.store_url(store, folder), cipher, create=create)
    return Client(TemporalTransport(temporal, journal), journal)


async def connect_temporal(
    address: str | None = None, folder: Path = settings.FOLDER, **options: Any
) -> TemporalClient:
    forward_core_logs()
    runtime = options.get("runtime") or Runtime.default()
    if _PROCESS_OF.setdefault(runtime, os.getpid()) != os.getpid():
        raise ConfigError(FORKED)
    configured = _configuration()
    configured.pop("target_host", None)
    host = address or configured_address(folder) or "localhost:7233"
    # History holds references and not conversations, so compressing it costs more than it saves.
    ours = {"data_converter": data_converter(settings.cipher()), "grpc_compression": GrpcCompression.NONE}
    try:
        return await TemporalClient.connect(host, **{**configured, **ours, **options})
    except (RuntimeError, ValueError) as error:
        raise unreachable(host, _cause(str(error))) from None


def configured_address(folder: Path = settings.FOLDER) -> str | None:
    """The address in Temporal's configuration, or else that of the embedded server running in `folder`."""
    return _configuration().get("target_host") or settings.embedded_address(folder)


def _configuration() -> dict[str, Any]:
    try:
        return dict(ClientConfig.load_client_connect_config())
    except RuntimeError as error:
        raise ConfigError(f"Temporal's client configuration is not valid: {error}") from None


def _cause(message: str) -> str:
    return "nothing is listening there" if "refused" in message.lower() else message[:300]
