"""Requests through a client of the provider's SDK. Both SDKs have the same shape."""

from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

import httpx2

from ... import aio
from ...core.errors import describe
from ...core.values import Json
from .base import CONNECT_SECONDS, Reader, Response


class ThroughSdk:
    """A header whose value is None is removed."""

    def __init__(
        self, sdk: Any, client: Any, path: str, headers: Mapping[str, str | None], timeout: float
    ) -> None:
        self._sdk, self._client, self._path = sdk, client, path
        self._options = {
            "headers": {name: sdk.Omit() if value is None else value for name, value in headers.items()},
            "max_retries": 0,
            "timeout": sdk.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)),
        }

    async def post(self, body: Json, reader: Reader) -> None:
        try:
            # A client's connections belong to one event loop, and the program may use this one too.
            await aio.call(self._post, body, reader, side=aio.side_of(self._client))
        except (self._sdk.APITimeoutError, httpx2.TimeoutException):
            raise TimeoutError from None
        except (self._sdk.APIConnectionError, httpx2.RequestError) as error:
            raise ConnectionError(describe(error.__cause__ or error)) from None

    async def _post(self, body: Json, reader: Reader) -> None:
        try:
            events = await self._client.post(
                self._path,
                body=body,
                cast_to=object,
                options=self._options,
                stream=True,
                stream_cls=self._sdk.AsyncStream[object],
            )
            response = events.response
        except self._sdk.APIStatusError as error:
            response = error.response
        # The bytes, and not the SDK's events, which cost more and hide how the stream ended.
        async with aclosing(response), aclosing(response.aiter_bytes()) as chunks:
            await reader(Response(response.status_code, response.headers, lambda _: anext(chunks, b"")))
