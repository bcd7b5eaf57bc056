"""Which sites' pages may use the server. A browser adds cookies to the requests of any site."""

import ipaddress
import re
from collections.abc import Iterable

from ...core.errors import InvalidInput
from .messages import Refusal, Request, Response


class Origins:
    def __init__(self, listed: Iterable[str], own_host: str = "localhost") -> None:
        if isinstance(listed, str):
            raise InvalidInput(f"origins must be a list, such as [{listed!r}]")
        self._listed = set(map(_as_origin, listed))
        self._own_names = {"localhost", own_host.lower()}

    def check(self, request: Request) -> None:
        origin = request.headers.get("origin")
        if origin is None:
            # A link, an image or a script tag on another site sends cookies, and no origin.
            if "cookie" in request.headers and request.headers.get("sec-fetch-site", "").endswith("-site"):
                raise Refusal(403, "pages from other sites may not make this request")
        elif origin.lower() not in self._listed and not self._is_own(origin.lower(), request):
            raise Refusal(403, f"pages from the origin {origin!r:.200} may not connect")

    def sharing(self, request: Request) -> dict[str, str]:
        """The CORS headers of any response to this request."""
        if (origin := request.headers.get("origin", "").lower()) not in self._listed:
            return {}
        return {
            "access-control-allow-origin": origin,
            "access-control-allow-credentials": "true",
            "vary": "Origin",
        }

    def _is_own(self, origin: str, request: Request) -> bool:
        # A stranger can point a name of theirs at this server, and their page then looks like our own.
        # So the name must be one that a certificate vouches for, or one that they cannot have.
        host = request.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        return origin == f"https://{host}" or (
            origin == f"http://{host}" and (name in self._own_names or _is_address(name))
        )


def preflight(request: Request, methods: str) -> Response:
    """For an origin that has passed its check, and may send whatever headers it likes."""
    asked = re.findall(r"[\w-]+", request.headers.get("access-control-request-headers", ""), re.ASCII)
    headers = {"access-control-allow-methods": methods, "access-control-max-age": "600"}
    return Response(204, headers=headers | {"access-control-allow-headers": ", ".join(asked)})


def _as_origin(text: str) -> str:
    """As a browser writes it. One that could never match is an error."""
    origin = str(text).lower().rstrip("/")
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[\w.:\[\]-]+", origin, re.ASCII):
        raise InvalidInput(f"{text!r} is not an origin, such as 'https://app.example.com'")
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
