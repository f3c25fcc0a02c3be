"""An MCP server's tools, on the host's terms."""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import urlsplit

from jingwei.core.data import JsonObject, digest
from jingwei.core.errors import ConfigError, Unavailable
from jingwei.core.protocol import RESERVED
from jingwei.host.mcp_schemas import mended
from jingwei.host.tools import Effect, Terms, Tool, is_duration

if TYPE_CHECKING:
    from jingwei.host.mcp_link import Link

_LOGGER = logging.getLogger("jingwei")
_LONGEST_NAME = 64
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class ServerOptions(Terms, total=False):
    """`Tool`'s options, which apply to each of the server's tools, and these."""

    effect: Effect | Mapping[str, Effect]
    """For all tools, or by the server's name for each. The default is `write`, whatever the server hints."""
    include: Sequence[str] | None
    """The tools to use, by the server's names. The default is all."""
    prefix: str
    """Put before each tool's name."""
    name: str
    """What errors call the server."""
    start_timeout: float


class MCPServer:
    """A toolset, made by `stdio` or `http`. A call that may have arrived is never resent."""

    def __init__(
        self,
        transport: Callable[[], AbstractAsyncContextManager[Any]],
        *,
        name: str,
        effect: Effect | Mapping[str, Effect] = "write",
        include: Sequence[str] | None = None,
        prefix: str = "",
        start_timeout: float = 15,
        **terms: Unpack[Terms],
    ) -> None:
        self.name = name
        self.pool = terms.get("pool")
        self._transport = transport
        self._effects = dict(effect) if isinstance(effect, Mapping) else {}
        self._effect: Effect = "write" if isinstance(effect, Mapping) else effect
        self._include = [include] if isinstance(include, str) else include
        self._prefix = prefix
        self._start_timeout = start_timeout
        self._terms = terms
        if not is_duration(start_timeout):
            raise ConfigError(
                f"MCP server {name!r}: start_timeout must be a finite number of seconds above 0."
            )
        # Wrong options fail here, where they were written, and not when a worker starts.
        for remote in ("tool", *self._effects):
            self._tool(f"{prefix}tool", remote, "", {}, dict)

    @classmethod
    def stdio(
        cls,
        command: str | Path,
        *args: str | Path,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        **options: Unpack[ServerOptions],
    ) -> "MCPServer":
        """A server that the worker runs. Its environment is `env` and a few basics, such as PATH."""
        words = [os.fspath(word) for word in args]

        def transport() -> AbstractAsyncContextManager[Any]:
            from jingwei.host.mcp_link import stdio

            return stdio(os.fspath(command), words, dict(env or {}), cwd)

        # The first word names the server, as in `python -m NAME`. An option or a URL may hold a secret.
        first = [word for word in words if word not in ("-m", "-y")][:1]
        plain = [word for word in first if not word.startswith("-") and "://" not in word]
        options.setdefault("name", " ".join(Path(word).name for word in (command, *plain)))
        return cls(transport, **options)

    @classmethod
    def http(
        cls, url: str, headers: Mapping[str, str] | None = None, **options: Unpack[ServerOptions]
    ) -> "MCPServer":
        """A server that is already running, over streamable HTTP."""
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ConfigError("An MCP server's URL starts with http:// or https:// and names a host.")

        def transport() -> AbstractAsyncContextManager[Any]:
            from jingwei.host.mcp_link import http

            return http(url, headers or {})

        options.setdefault("name", parts.netloc.rpartition("@")[2])
        return cls(transport, **options)

    def __repr__(self) -> str:
        return f"MCPServer({self.name!r})"

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[Tool]]:
        if find_spec("mcp") is None:
            raise ConfigError(
                f"MCP server {self.name!r} needs the mcp package. Install Jingwei's `mcp` extra."
            )
        from jingwei.host.mcp_link import Link

        link = Link(self.name, self._transport, self._start_timeout)
        try:
            yield await self._tools(link)
        finally:
            await link.close()

    async def _tools(self, link: "Link") -> list[Tool]:
        try:
            offered = await link.tools()
        except Unavailable as error:
            raise ConfigError(
                f"MCP server {self.name!r} did not start: {error}. Check its command or URL, "
                "and raise start_timeout if it is only slow."
            ) from None
        wanted = offered if self._include is None else dict.fromkeys(self._include)
        for name in (*wanted, *self._effects):
            if name not in offered:
                raise ConfigError(f"MCP server {self.name!r} has no tool {name!r}. It has {sorted(offered)}.")
        names = _local_names(self._prefix, offered)
        tools = []
        for remote in wanted:
            try:
                tools.append(self._listed_tool(names[remote], offered[remote], _caller(link, remote)))
            except ConfigError as error:
                if self._include is not None:  # the host asked for this one by name
                    raise
                _LOGGER.warning("mcp.tool_left_out %s", json.dumps({"cause": str(error)}))
        return tools

    def _listed_tool(self, name: str, listed: JsonObject, run: Callable[..., Any]) -> Tool:
        remote, description, hints = listed["name"], listed.get("description"), listed.get("annotations")
        try:
            schema = mended(listed.get("inputSchema"))
        except (ConfigError, RecursionError) as error:
            raise ConfigError(f"MCP server {self.name!r}: Tool {name!r}: {error}") from None
        made = self._tool(name, remote, description if isinstance(description, str) else "", schema, run)
        # A hint is not trusted with the effect. It only spares a harmless call from being held as a repeat.
        harmless = isinstance(hints, dict) and True in (
            hints.get("readOnlyHint"),
            hints.get("idempotentHint"),
        )
        if harmless and "repeatable" not in self._terms:
            made.repeatable = True
        return made

    def _tool(
        self, name: str, remote: str, description: str, schema: JsonObject, run: Callable[..., Any]
    ) -> Tool:
        effect = self._effects.get(remote, self._effect)
        try:
            made = Tool(
                name, description=description, parameters=schema, run=run, effect=effect, **self._terms
            )
        except ConfigError as error:
            raise ConfigError(f"MCP server {self.name!r}: {error}") from None
        # To stop waiting does not stop the server's work.
        made.interruptible = False
        return made


def _local_names(prefix: str, remotes: Iterable[str]) -> dict[str, str]:
    """The name that the model sees for each tool. MCP allows longer and odder names than model servers do.

    One that is too long, or would be taken for another, ends in a fingerprint of the server's name for it.
    """
    plain = {remote: prefix + _NOT_IN_A_NAME.sub("_", remote) for remote in remotes}
    uses = Counter(plain.values())
    names = {}
    for remote, name in plain.items():
        shared = uses[name] > 1 and name != prefix + remote
        if shared or name in RESERVED or not name.strip("_") or len(name) > _LONGEST_NAME:
            fingerprint = digest(remote)[:8]
            name = f"{name[: _LONGEST_NAME - len(fingerprint) - 1]}_{fingerprint}"
        names[remote] = name
    return names


def _caller(link: "Link", remote: str) -> Callable[..., Any]:
    async def run(**arguments: Any) -> Any:
        return await link.call(remote, arguments)

    return run
