"""A console and an HTTP API for agents, as an ASGI app. It needs the extra `serve`."""

from jingwei.core.errors import ConfigError

try:
    from jingwei.server.app import create_app
    from jingwei.server.limits import Limits
    from jingwei.server.people import Person
except ModuleNotFoundError as error:
    raise ConfigError(
        f'The server needs the package {error.name}. In a clone of Jingwei, run: pip install ".[serve]"'
    ) from None

__all__ = ["Limits", "Person", "create_app"]
