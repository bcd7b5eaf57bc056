"""An ask, as questions answered one line at a time."""

import re
from typing import NamedTuple

import orjson

from ..core.records import Ask, CallRecord
from ..core.values import Json, loads
from .terminal import one_line

DECLINE = "/decline"
_WORDS = {"y": True, "yes": True, "n": False, "no": False}


class Reply(NamedTuple):
    value: Json
    reason: str | None = None
    always: bool = False


class Form:
    def __init__(self, ask: Ask, call: CallRecord | None) -> None:
        self.ask = ask
        self._call = call
        self._fields: list[tuple[str, Json]] = list(ask.schema.get("properties", {}).items())
        self._whole = not self._fields
        self._values: dict[str, Json] = {}
        self._at = 0

    def heading(self) -> str:
        role = f" (for the role {one_line(self.ask.approver)})" if self.ask.approver else ""
        if self.ask.kind == "interaction":
            return f"? {one_line(self.ask.prompt)}{role} ({DECLINE} to decline)"
        # The prompt leaves out long arguments, and nobody should approve what they have not seen.
        arguments = (
            orjson.dumps(self._call.args).decode() if self._call and self._call.status == "pending" else ""
        )
        unseen = "" if arguments in self.ask.prompt else f"\n  {one_line(arguments)}"
        return f"? {one_line(self.ask.prompt)}{role}{unseen}"

    def question(self) -> str:
        if self.ask.kind == "confirmation":
            return "  approve? [y/N] "
        if self._whole:
            return f"  answer{_hint(self.ask.schema)}: "
        name, schema = self._fields[self._at]
        optional = "" if name in self.ask.schema.get("required", ()) else " (optional)"
        return f"  {one_line(name)}{_hint(schema)}{optional}: "

    def take(self, line: str) -> Reply | None:
        """The answer, once it is whole."""
        if self.ask.kind == "confirmation":
            return _decision(line.strip())
        if line.strip().partition(" ")[0] == DECLINE:
            return Reply(None, line.strip().partition(" ")[2].strip() or None)
        if self._whole:
            return Reply(read_value(line, self.ask.schema))
        name, schema = self._fields[self._at]
        if line.strip():
            self._values[name] = read_value(line, schema)
        self._at += 1
        if self._at < len(self._fields):
            return None
        values, self._values, self._at = self._values, {}, 0
        return Reply(values)


def _decision(line: str) -> Reply:
    """Only a plain yes approves. Any other words deny, and are the reason."""
    if line.lower() == "always":
        return Reply(True, always=True)
    if _WORDS.get(line.lower()):
        return Reply(True)
    return Reply(False, re.sub(r"(?i)^no?($|[,.:]\s*|\s+(?=because))|^n\s+", "", line) or None)


def _types(schema: Json) -> list[str]:
    if not isinstance(schema, dict):
        return []
    own = schema.get("type", [])
    inner = [name for option in schema.get("anyOf", ()) for name in _types(option)]
    return [own, *inner] if isinstance(own, str) else [*own, *inner]


def _hint(schema: Json) -> str:
    if not isinstance(schema, dict):
        return ""
    types = [name for name in _types(schema) if name not in ("null", "string")]
    choices = " / ".join(one_line(choice) for choice in schema.get("enum", ()))
    shape = choices or ("y/n" if types == ["boolean"] else " or ".join(types))
    notes = [one_line(note) for note in (schema.get("description"), shape) if note]
    return f" ({', '.join(notes)})" if notes else ""


def read_value(line: str, schema: Json) -> Json:
    """Text that does not fit is sent as it is, and the server says what is wrong with it."""
    types = _types(schema)
    if "string" in types:
        return line
    if "boolean" in types and line.strip().lower() in _WORDS:
        return _WORDS[line.strip().lower()]
    try:
        return loads(line)
    except orjson.JSONDecodeError:
        return line
