"""What a provider's error means: its reason, and whether asking again can help."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from ..core.values import Json
from .base import ModelError, seldom_passing

_PASSING_STATUSES = (408, 409, 429)
# Not 500, with which local servers refuse content, nor 403, 502 or 504, with which routers pass that on.
_UNRELATED_STATUSES = (401, 402, 405, 407, 408, 409, 429, 503, 529)
_BUSY = {"overloaded_error", "rate_limit_error", "rate_limit_exceeded"}
_SERVERS_FAULT = {*_BUSY, "api_error", "server_error", "timeout_error"}
# Some providers answer a bad key with 400. Only the start counts, since a refusal may quote the conversation.
_BAD_KEY = re.compile(r"(invalid|incorrect) api key|api key (not valid|expired)", re.IGNORECASE)
# Errors inside a stream have no status of their own, and a 429 for lack of credit never passes.
_NO_ACCESS = {
    "authentication_error",
    "billing_error",
    "insufficient_quota",
    "invalid_api_key",
    "model_not_found",
    "not_found_error",
    "permission_error",
}
# Only a short cut: an overflow in any other words is found by the Assistant's search.
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window|limit)|(prompt|input) is too long|request[_ ]too[_ ]large"
    r"|maximum (prompt|input|model|allowed) length|maximum number of tokens allowed|model token limit"
    r"|range of input length|tokens exceed the configured limit",
    re.IGNORECASE,
)


def failure(body: Json, status: int | None, headers: Mapping[str, str]) -> ModelError:
    """`body` is the error, as JSON or as text. It has no HTTP `status` if it came inside a stream."""
    if isinstance(body, list) and body:
        body = body[0]
    body = body.get("error") or body if isinstance(body, dict) else body
    details = body if isinstance(body, dict) else {"message": body}
    reason = str(details.get("message") or body or "no reason was given")
    if isinstance(metadata := details.get("metadata"), dict) and metadata.get("raw"):
        reason += f" ({metadata['raw']})"  # A router's own message says only that its provider failed.
    if status is None and type(details.get("code")) is int and 400 <= details["code"] < 600:
        status = details["code"]
    kinds = {str(details.get("type")), str(details.get("code"))}
    if status is None:
        retryable = not kinds & {*_NO_ACCESS, "invalid_request_error", "invalid_prompt"}
    else:
        retryable = (status >= 500 or status in _PASSING_STATUSES) and "insufficient_quota" not in kinds
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    # This comes as a 429 when one request is over a whole minute's allowance, and no wait helps then.
    too_long = status == 413 or bool(_TOO_LONG.search(f"{kinds} {reason}"))
    no_access = bool(kinds & _NO_ACCESS) or details.get("param") == "model" or bool(_BAD_KEY.match(reason))
    error = ModelError(
        f"HTTP {status}: {reason}" if status else reason,
        retryable=retryable and not too_long,
        retry_after=_retry_after(headers),
        too_long=too_long,
        unrelated=not too_long and (no_access or status in _UNRELATED_STATUSES or bool(kinds & _BUSY)),
        status=status,
    )
    return error if status or kinds & _SERVERS_FAULT else seldom_passing(error)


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
