"""What the two ends of the native protocol agree on."""

import ssl

from ..core.errors import InvalidInput

VERSION = 1
# The server sends no message longer than this. What would be longer goes in parts.
WHOLE_BYTES = 256 * 1024
# The limits that `hello` states, so that a client can refuse a value without sending it.
STATED_LIMITS = ("input_bytes", "image_bytes", "argument_bytes", "note_bytes", "message_bytes")


def check_token(token: object) -> str:
    """It has to fit in a header. The error never repeats it."""
    if not (isinstance(token, str) and token and token.isprintable() and token == token.strip()):
        raise InvalidInput("a token must be printable text, not empty, with no space at either end")
    return token


def check_tls(tls: object, *, server: bool) -> None:
    other_end = ssl.PROTOCOL_TLS_CLIENT if server else ssl.PROTOCOL_TLS_SERVER
    if tls is not None and (not isinstance(tls, ssl.SSLContext) or tls.protocol == other_end):
        example = f"ssl.create_default_context({'ssl.Purpose.CLIENT_AUTH' if server else ''})"
        raise InvalidInput(f"tls must be an ssl.SSLContext for this end, as from {example}")
