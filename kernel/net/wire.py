"""What the two ends of the native protocol agree on."""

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
