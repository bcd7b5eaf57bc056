"""What a provider's error means: its reason, and whether asking again can help."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from .base import ModelError

_PASSING_STATUSES = (408, 409, 429)
# Errors inside a stream have no status of their own, and a 429 for lack of credit never passes.
_LASTING = {
    "authentication_error",
    "billing_error",
    "insufficient_quota",
    "invalid_request_error",
    "not_found_error",
    "permission_error",
}
# Providers share no code for this.
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window|limit)|(prompt|input) is too long|request[_ ]too[_ ]large"
    r"|maximum (prompt|input|model|allowed) length|maximum number of tokens allowed|model token limit"
    r"|range of input length|tokens exceed the configured limit",
    re.IGNORECASE,
)


def failure(error: Any, status: int | None) -> ModelError:
    """`error` is either SDK's `APIError`, and `status` is its HTTP status, unless it came inside a stream."""
    body = error.body.get("error", error.body) if isinstance(error.body, dict) else error.body
    details = body if isinstance(body, dict) else {"message": body}
    reason = str(details.get("message") or error.message)
    if isinstance(metadata := details.get("metadata"), dict) and metadata.get("raw"):
        reason += f" ({metadata['raw']})"  # A router's own message says only that its provider failed.
    if status is None and type(details.get("code")) is int and 400 <= details["code"] < 600:
        status = details["code"]
    kinds = {str(details.get("type")), str(details.get("code"))}
    headers = error.response.headers if hasattr(error, "response") else {}
    if status is None:
        retryable = not kinds & _LASTING
    else:
        retryable = (status >= 500 or status in _PASSING_STATUSES) and "insufficient_quota" not in kinds
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    # This comes as a 429 when one request is over a whole minute's allowance, and no wait helps then.
    too_long = status == 413 or bool(_TOO_LONG.search(f"{kinds} {reason}"))
    return ModelError(
        f"HTTP {status}: {reason}" if status else reason,
        retryable=retryable and not too_long,
        retry_after=_retry_after(headers),
        too_long=too_long,
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    text = headers.get("retry-after", "")
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        else:
            seconds = parsedate_to_datetime(text).timestamp() - time.time() if ":" in text else float(text)
    except ValueError:
        return None
    return max(0.0, seconds) if math.isfinite(seconds) else None
