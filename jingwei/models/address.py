"""A model server's URL, taken apart once so that its secrets stay out of messages."""

import ipaddress
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from jingwei.core.errors import ConfigError


@dataclass(frozen=True)
class Address:
    base: str
    """Where the API lives. It holds no credentials or query, so it is safe to show."""
    host: str
    query: str = field(repr=False)
    login: tuple[str, str] | None = field(repr=False)

    @classmethod
    def parse(cls, url: str, default_path: str = "") -> "Address":
        try:
            parts = urlsplit(url.strip())
            valid = parts.scheme in ("http", "https") and parts.port != 0 and " " not in parts.netloc
        except (ValueError, AttributeError):
            valid = False
        if not valid or not parts.hostname:
            raise ConfigError("base_url must be an http or https URL, such as http://127.0.0.1:8000/v1.")
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or default_path
        login = (unquote(parts.username or ""), unquote(parts.password or ""))
        base = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        return cls(base, parts.hostname, parts.query, login if any(login) else None)

    @property
    def root(self) -> str:
        """Where a server keeps its own endpoints."""
        return self.base.removesuffix("/v1")

    @property
    def is_openai(self) -> bool:
        return self.host == "api.openai.com"

    @property
    def is_hosted(self) -> bool:
        """Whether this is a preset's own service, which is sure to want a key."""
        return self.host in ("api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com")

    @property
    def is_local(self) -> bool:
        try:
            address = ipaddress.ip_address(self.host)
        except ValueError:
            return f".{self.host}".endswith(".localhost")
        return address.is_loopback or address.is_unspecified
