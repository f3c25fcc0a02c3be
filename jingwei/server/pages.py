"""The console's files. They hold no data, so they need no token."""

from importlib.resources import files
from pathlib import PurePath

from starlette.requests import Request
from starlette.responses import Response

from jingwei.server import origins
from jingwei.server.gate import Site
from jingwei.server.problems import Problem, response_for

_MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "cache-control": "no-cache",
    "content-security-policy": _POLICY,
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",  # or a link that a model wrote would be looked up with no click
}


class Pages:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._files = {
            file.name: file.read_bytes()
            for file in files("jingwei.server").joinpath("console").iterdir()
            if PurePath(file.name).suffix in _MEDIA_TYPES
        }

    async def serve(self, request: Request) -> Response:
        name = request.path_params.get("file", "index.html")
        try:
            origins.check_host(request, self._site.hosts)
            if "origin" in request.headers:  # A link from another site sends none, and may lead here.
                origins.check_origin(request, self._site.origins)
            if name not in self._files:
                raise Problem("not_found", "The console has no such file.")
        except Problem as problem:
            return response_for(problem)
        return Response(self._files[name], headers=_HEADERS, media_type=_MEDIA_TYPES[PurePath(name).suffix])
