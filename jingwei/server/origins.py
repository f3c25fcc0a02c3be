"""Which names the server answers to, and which pages may call it.

A page on another site can make a browser send requests here, cookies and all. It cannot forge `Origin`
or `Sec-Fetch-Site`. If it points its own name at this address, `Host` gives it away.
"""

from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.requests import Request

from jingwei.core.errors import ConfigError
from jingwei.server.problems import Problem

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def host_name(address: str) -> str | None:
    """The name in `Example.com:8321` or `https://example.com/`, in its plain form."""
    try:
        name = urlsplit(address if "://" in address else f"//{address}").hostname
    except ValueError:
        return None
    return name.rstrip(".") if name else None


def origin_of(url: str) -> str | None:
    """A URL's origin, spelled as a browser sends it."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
        return None
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    return f"{parts.scheme}://{host}" + ("" if port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{port}")


def allowed_hosts(given: Iterable[str]) -> frozenset[str]:
    names = set(LOOPBACK_HOSTS)
    for address in given:
        name = host_name(address)
        if name is None or "*" in name:
            raise ConfigError(f"{address!r} is not a host. Write each one out, as in agents.example.com.")
        names.add(name)
    return frozenset(names)


def allowed_origins(given: Iterable[str]) -> frozenset[str]:
    origins = set()
    for url in given:
        origin = origin_of(url)
        if origin is None or "*" in origin:
            raise ConfigError(f"{url!r} is not an origin. Write each one out, as in https://app.example.com.")
        origins.add(origin)
    return frozenset(origins)


def check_host(request: Request, allowed: frozenset[str]) -> None:
    if host_name(request.headers.get("host", "")) not in allowed:
        raise Problem(
            "wrong_host", "The server does not answer to this name. Add it with --allow-host, or `hosts`."
        )


def check_origin(request: Request, allowed: frozenset[str]) -> None:
    origin = request.headers.get("origin")
    if origin is None:
        # A program sends neither header. An <img> or a link on another site sends only this one.
        trusted = request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    else:
        # Behind a proxy that ends TLS, the server cannot tell which scheme the browser used.
        own = (origin_of(f"{scheme}://{request.headers['host']}") for scheme in _DEFAULT_PORTS)
        trusted = origin in allowed or origin in own
    if not trusted:
        raise Problem(
            "wrong_origin",
            "Pages on that site may not call this server. Add it with --allow-origin, or `origins`.",
        )
