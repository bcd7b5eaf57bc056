"""The console's files."""

import functools
import hashlib
from pathlib import Path

from .messages import Request, Response

CONSOLE = Path(__file__).parent.with_name("console")

_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
    ".txt": "text/plain; charset=utf-8",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def find_page(request: Request) -> Response | None:
    page = _console().get(request.path)
    if page and page.headers["etag"] in request.headers.get("if-none-match", ""):
        return Response(304, headers=page.headers)
    return page


@functools.cache
def _console() -> dict[str, Response]:
    """Every file that can be served, by path. No part of a request ever reaches the file system."""
    pages = {}
    for file in CONSOLE.rglob("*"):
        if file.suffix in _MEDIA_TYPES:
            path, body = (
                "/" + file.relative_to(CONSOLE).as_posix().removesuffix("index.html"),
                file.read_bytes(),
            )
            headers = {
                "cache-control": "no-cache",
                "content-security-policy": _POLICY,
                "etag": f'"{hashlib.blake2b(body, digest_size=12).hexdigest()}"',
                "referrer-policy": "no-referrer",
            }
            # A page on another site may import a module only if told so. Connecting is judged apart.
            if path.startswith(("/client.js", "/client/")):
                headers["access-control-allow-origin"] = "*"
            pages[path] = Response(200, body, _MEDIA_TYPES[file.suffix], headers)
    return pages
