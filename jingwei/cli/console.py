"""The console that `serve` and `dev` open: its port, its token and its link."""

import os
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jingwei.client.client import Client
from jingwei.core.errors import ConfigError, Unavailable
from jingwei.host import settings
from jingwei.host.agent import Agent
from jingwei.journal import files
from jingwei.server import create_app
from jingwei.server.listening import bind, listening
from jingwei.server.origins import LOOPBACK_HOSTS
from jingwei.server.people import Authenticate

_USUAL_PORT = 8321
_SHORTEST_EXPOSED_TOKEN = 16


@dataclass(frozen=True, kw_only=True)
class Console:
    host: str = "127.0.0.1"
    port: int | None = None
    """None is the usual port, or any other if that is taken."""
    authenticate: Authenticate | None = None
    hosts: Sequence[str] = ()
    origins: Sequence[str] = ()
    temporal_ui: str | None = None
    folder: Path = settings.FOLDER

    @asynccontextmanager
    async def open(
        self, client: Client, agents: Sequence[Agent[Any]], temporal_ui: str | None = None
    ) -> AsyncIterator[str]:
        """Serve for as long as the block lasts, and give the link. It holds the token only if we made it."""
        given = os.environ.get("JINGWEI_TOKEN", "").strip()
        made = None if self.authenticate or given else _kept_token(self.folder)
        exposed = self.host not in LOOPBACK_HOSTS or self.hosts
        if exposed and not self.authenticate and 0 < len(given) < _SHORTEST_EXPOSED_TOKEN:
            raise ConfigError(
                "JINGWEI_TOKEN is short enough to guess, and other machines can reach this server. "
                f"Use {_SHORTEST_EXPOSED_TOKEN} random characters or more."
            )
        host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        host = f"[{host}]" if ":" in host else host
        app = create_app(
            *agents,
            client=client,
            authenticate=self.authenticate,
            token=made,
            hosts=[host, *self.hosts],
            origins=self.origins,
            temporal_ui=self.temporal_ui or temporal_ui,
        )
        try:
            listener = bind(self.host, _USUAL_PORT if self.port is None else self.port)
        except Unavailable:
            if self.port is not None:
                raise
            listener = bind(self.host, 0)
        async with listening(app, listener):
            yield f"http://{host}:{listener.getsockname()[1]}/" + (f"#token={made}" if made else "")


def _kept_token(folder: Path) -> str:
    """A token that lasts across restarts, so that an open page goes on working."""
    path = folder / "token"
    try:
        files.make_private_folder(folder)
        if not path.exists():
            files.write_private(path, secrets.token_urlsafe(32))
        return path.read_text().strip()
    except OSError as error:
        raise ConfigError(f"Cannot keep a token in {path}: {error.strerror}. Set JINGWEI_TOKEN.") from None
