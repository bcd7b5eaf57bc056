"""Where a model's requests go, with which credentials, and by which transport."""

import inspect
import ipaddress
import os
import re
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import httpx2

from ..core.errors import InvalidInput
from ..core.values import Json
from .transport.base import Reader, Transport
from .transport.direct import Direct, Unusual
from .transport.sdk import ThroughSdk

_HOMES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_CLIENTS = {"openai": "AsyncOpenAI", "anthropic": "AsyncAnthropic"}
# The SDKs insist on a key. A gateway that takes its key in another header would refuse this one.
_PLACEHOLDER = "Bearer none"
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[ -~]*", re.ASCII)
_SECRET_HEADER = re.compile(r"auth|key|token|secret", re.IGNORECASE)


class Endpoint:
    """`secrets` must never be shown. `advice` is what a 401 adds, if a key was held back."""

    def __init__(
        self,
        sdk: Any,
        path: str,
        *,
        base_url: str | None,
        api_key: str | None,
        client: Any,
        headers: Mapping[str, str],
        timeout: float,
    ) -> None:
        sent: dict[str, str | None] = dict(_checked(headers))
        self.advice = ""
        self._direct: Direct | None = None
        if own := client is None:
            client, withheld = self._own_client(sdk, base_url, api_key, sent)
            sent = {**withheld, **sent}
        elif base_url is not None or api_key is not None:
            raise InvalidInput("a client has its own base_url and api_key, so pass neither with it")
        elif not (hasattr(client, "with_options") and inspect.iscoroutinefunction(client.post)):
            raise InvalidInput(
                f"client must be an async client, such as {sdk.__name__}.{_CLIENTS[sdk.__name__]}"
            )
        base = client.base_url
        stem, _, query = base.raw_path.partition(b"?")
        url = base.copy_with(
            raw_path=stem.rstrip(b"/") + path.encode() + (query and b"?" + query.rstrip(b"/"))
        )
        self.host: str = url.host
        self.address = f"{url.scheme}://{url.netloc.decode()}{url.path}"  # Without a password or a query.
        keys = [getattr(client, "api_key", None), getattr(client, "auth_token", None)]
        keys += [value.split()[-1] for name, value in sent.items() if value and _SECRET_HEADER.search(name)]
        self.secrets = list(dict.fromkeys(key for key in keys if isinstance(key, str) and key != "none"))
        self._sdk: Transport = ThroughSdk(sdk, client, path, sent, timeout)
        proxy = _proxy_for(url)
        if own and (proxy is None or proxy.scheme == "http"):
            usual = {
                name.lower(): value for name, value in (client.auth_headers | client.default_headers).items()
            }
            fields = {name: value for name, value in (usual | sent).items() if isinstance(value, str)}
            if fields.get("authorization") == _PLACEHOLDER:
                del fields["authorization"]
            self._direct = Direct(url, fields, proxy, timeout)

    def _own_client(
        self, sdk: Any, base_url: str | None, api_key: str | None, headers: Mapping[str, object]
    ) -> tuple[Any, Mapping[str, str | None]]:
        """The client, and what overrides the headers that it took from the environment."""
        prefix, home = sdk.__name__.upper(), _HOMES[sdk.__name__]
        usual = os.environ.get(f"{prefix}_BASE_URL") or home
        url = _url(base_url or usual)
        trusted = _is_within(url, _url(usual)) or _is_within(url, _url(home).copy_with(path="/"))
        if api_key is None:
            api_key = os.environ.get(f"{prefix}_API_KEY", "")
            if not trusted:
                self.advice = (
                    f"No key was sent: {prefix}_API_KEY goes only to the provider or to {prefix}_BASE_URL. "
                    "For another base URL, pass api_key (to serve, --api-key-env)."
                )
                api_key = ""
        if not (isinstance(api_key, str) and (key := api_key.strip()).isascii() and key.isprintable()):
            raise InvalidInput("the API key has characters that cannot go in a header")
        if not (key or headers or base_url or usual != home):
            raise InvalidInput(f"set {prefix}_API_KEY or pass api_key, or give a local server's base_url")
        http = sdk.DefaultAsyncHttpxClient(event_hooks={"request": [partial(_guard_keys, url, set(headers))]})
        client = getattr(sdk, _CLIENTS[sdk.__name__])(api_key=key or "none", base_url=url, http_client=http)
        if trusted:
            return client, {}
        lines = os.environ.get(f"{prefix}_CUSTOM_HEADERS", "").split("\n")
        names = [line.partition(":")[0].strip() for line in lines if ":" in line]
        withheld = dict.fromkeys(name.lower() for name in [*names, "OpenAI-Organization", "OpenAI-Project"])
        return client, withheld | {"authorization": f"Bearer {client.api_key}"}

    async def post(self, body: Json, reader: Reader) -> None:
        if self._direct is not None:
            try:
                return await self._direct.post(body, reader)
            except Unusual:
                self._direct = None
        await self._sdk.post(body, reader)


async def _guard_keys(home: httpx2.URL, given: set[str], request: httpx2.Request) -> None:
    """On a redirect to another server, the HTTP library holds back only `Authorization`."""
    url, headers = request.url, request.headers
    if headers.get("authorization") == _PLACEHOLDER:
        del headers["authorization"]
    if (url.host, url.port) != (home.host, home.port) or url.scheme not in (home.scheme, "https"):
        for name in [name for name in headers if name in given - {"host"} or _SECRET_HEADER.search(name)]:
            del headers[name]


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise InvalidInput("headers must be a dict of names and values")
    for name, value in headers.items():
        if not (
            isinstance(value, str) and ":" not in str(name) and _HEADER.fullmatch(f"{name}:{value.strip()}")
        ):
            raise InvalidInput(f"the header {name!r} needs a name and a value in printable ASCII")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise InvalidInput(f"the header {name!r} is set for each request")
    return {name.lower(): value.strip() for name, value in headers.items()}


def _url(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
        if url.scheme in ("http", "https") and url.host and (url.port is None or 0 < url.port < 2**16):
            return url
    except (httpx2.InvalidURL, TypeError):
        pass
    raise InvalidInput("the base URL needs http:// or https://, and a valid host and port")


def _is_within(url: httpx2.URL, base: httpx2.URL) -> bool:
    """A gateway may route each path to another company, so the path counts too."""
    same_server = (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port)
    return same_server and base.path.rstrip("/") in (url.path.rstrip("/"), "")


def _proxy_for(url: httpx2.URL) -> httpx2.URL | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()) or urllib.request.proxy_bypass(url.host):
        return None
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):  # urllib does not know ranges of addresses.
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip(), strict=False):
                return None
    return httpx2.URL(proxy if "://" in proxy else f"http://{proxy}")
