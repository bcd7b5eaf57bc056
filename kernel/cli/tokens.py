"""The token that `serve` makes is kept beside its SQLite store, so that clients outlast a restart."""

import os
import secrets
from pathlib import Path
from urllib.parse import urlsplit

VARIABLE = "TURN_KERNEL_TOKEN"


def given_token() -> str | None:
    return os.environ.get(VARIABLE) or None


def kept_token(store: str) -> str | None:
    """The store's token, made on first use. None if the store is not a file."""
    if (path := _path(store)) is None:
        return None
    if not (path.exists() and path.read_text().strip()):
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_urlsafe(24))
    return path.read_text().strip()


def client_token(url: str, store: str) -> str | None:
    """A kept token is only ever sent to this machine."""
    path = _path(store)
    if given_token() or path is None or not path.exists():
        return given_token()
    try:
        local = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
    except ValueError:
        return None
    return path.read_text().strip() if local else None


def _path(store: str) -> Path | None:
    return None if store == ":memory:" or "://" in store else Path(f"{store}-token").expanduser()
