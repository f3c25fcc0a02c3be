"""Who is asking: a person whom the host's `authenticate` names, or whoever holds the token."""

import hmac
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import Response

from jingwei.core.data import Json
from jingwei.core.errors import ConfigError
from jingwei.server.problems import Problem


@dataclass(frozen=True, kw_only=True)
class Person:
    name: str
    """Recorded as `by` on each of their answers and grants."""
    labels: Mapping[str, str]
    """They reach only the Sessions that have all of these, and their new Sessions get them.

    There is no default, because `{}` reaches every Session.
    """
    values: Mapping[str, Json] = field(default_factory=dict, repr=False)
    """Given to the tools of each Task that they start. The model never sees them."""
    may_approve: bool = False
    """Without it they can chat, reply and cancel, but not decide on a call, grant or read prompts."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise ConfigError("A Person needs a name.")
        # A label that is None because a lookup failed must not pass for "no label".
        if not isinstance(self.labels, Mapping) or not all(isinstance(v, str) for v in self.labels.values()):
            raise ConfigError("A Person's labels must be a dict of text.")
        if not isinstance(self.may_approve, bool):
            raise ConfigError("A Person's may_approve must be True or False.")

    @property
    def is_operator(self) -> bool:
        """Whether they may see everything, in every Session."""
        return self.may_approve and not self.labels


Authenticate = Callable[[Request], Awaitable[Person | None] | Person | None]
"""Returns None to refuse the request. A plain function runs on a thread, so it may block."""

_CODEC_COOKIE = "jingwei_codec"


class TokenHolder:
    """Stands in for `authenticate` on a server that has one token. Its holder may do everything."""

    def __init__(self, token: str) -> None:
        if not token or not token.isascii() or not token.isprintable() or " " in token:
            raise ConfigError("The token must be printable ASCII, with no spaces.")
        self._token = token
        self._person = Person(name="operator", labels={}, may_approve=True)
        self._codec_pass = hmac.new(token.encode(), b"codec", "sha256").hexdigest()
        """Temporal's Web UI can send a cookie, but not our token. Browsers share a host's cookies among
        all of its ports, so the cookie holds this, which opens nothing but the codec endpoint."""

    def identify(self, request: Request, *, for_codec: bool) -> Person:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _same(token.strip(), self._token):
            return self._person
        if for_codec and _same(request.cookies.get(_CODEC_COOKIE, ""), self._codec_pass):
            return self._person
        raise Problem(
            "unauthenticated",
            "Send the server's token, in the header `Authorization: Bearer TOKEN`.",
            headers={"www-authenticate": "Bearer"},
        )

    def give_codec_pass(self, request: Request, response: Response) -> None:
        response.set_cookie(
            _CODEC_COOKIE,
            self._codec_pass,
            path=f"{request.scope.get('root_path', '')}/codec",
            secure=request.url.scheme == "https",
            httponly=True,
            samesite="strict",
        )


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())
