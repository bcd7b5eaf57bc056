"""A call's result that holds more than the tool's value. A server reads it without loading any adapter."""

from ..core.values import Json

ENVELOPE = "adapter_outcome"


def is_envelope(value: Json) -> bool:
    return isinstance(value, dict) and ENVELOPE in value


def as_shown(status: str, result: Json) -> tuple[str, Json]:
    """A call's status and result for a chat, without what only a replay needs."""
    if not is_envelope(result):
        return status, result
    if (kind := result[ENVELOPE]) == "paused":
        return "skipped", "it stopped to ask a person"
    return status if kind == "completed" else "failed", result.get("value")
