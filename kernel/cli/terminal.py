"""Writing other people's text to a terminal, where it must stay text."""

import re

import orjson

# Control codes, and the marks that reorder text: either could make an approval show something else.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(value: object, width: int | None = None) -> str:
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    if width is not None and len(text) > width:
        text = text[: width - 1] + "…"
    return plain(text).replace("\n", "\\n").replace("\t", "\\t")


def print_json(value: object) -> None:
    # Outside its strings JSON has none of these, and inside them this is the same value.
    print(_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", orjson.dumps(value).decode()))
