"""Keeps the API key, and text that cannot be stored, out of whatever a provider sends back."""

from ..core.values import Json

# A shorter key is a placeholder such as "ollama", which a reply may well mention.
SHORTEST_KEY = 12
# Streamed text is held back only after it has matched this much of the key, so other text is never late.
SHOWN = 3


def scrub(value: Json, key: str) -> Json:
    """The same JSON, without the key and with surrogates paired up or replaced."""
    if isinstance(value, list):
        return [scrub(item, key) for item in value]
    if isinstance(value, dict):
        return {name: scrub(item, key) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    if not value.isascii():
        value = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value.replace(key, f"{key[:SHOWN]}[hidden]") if len(key) > SHOWN else value


class Scrubber:
    """Scrubs text whose pieces may split the key, or a surrogate pair."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._written = self._held = ""

    def add(self, piece: str) -> str:
        """What may be shown now."""
        text, half = self._written + self._held + piece, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, half = text[:-1], text[-1]
        text = scrub(text, self._key)
        end = self._safe_end(text)
        ready = text[len(self._written) : end]
        self._written, self._held = text[:end][-SHOWN:], text[end:] + half
        return str(ready)

    def finish(self) -> str:
        return str(scrub(self._held, self._key))

    def _safe_end(self, text: str) -> int:
        start = max(0, len(text) - len(self._key))
        while self._key and (start := text.find(self._key[: SHOWN + 1], start)) >= 0:
            if self._key.startswith(text[start:]):
                return start + SHOWN
            start += 1
        return len(text)
