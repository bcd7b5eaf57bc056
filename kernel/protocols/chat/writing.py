"""What both protocols write in the same way."""

from datetime import UTC, datetime
from typing import Any

import orjson

from ...core.records import Ask, Usage
from ...core.values import Json

Fields = dict[str, Any]


def given(**fields: Json) -> Fields:
    """Neither protocol takes null for a field that has no value."""
    return {name: value for name, value in fields.items() if value is not None}


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def about(ask: Ask) -> Fields:
    """What a page needs in order to show an ask, beside its prompt."""
    expires = ask.expires_at and datetime.fromtimestamp(min(ask.expires_at, 2**37), UTC).isoformat()
    return given(expiresAt=expires, approver=ask.approver, purpose=ask.purpose, details=ask.details)


def tokens(usage: Usage) -> Fields:
    return given(
        inputTokens=usage.input_tokens,
        outputTokens=usage.output_tokens,
        cachedInputTokens=usage.cached_tokens,
    )
