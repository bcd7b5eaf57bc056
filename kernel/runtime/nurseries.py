"""Giving callers their own exceptions back."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio


@contextmanager
def plain_errors() -> Iterator[None]:
    """Undo the wrapping that one nursery puts around a lone exception."""
    try:
        yield
    except BaseExceptionGroup as group:
        # A cancel that is still in force is raised again at the next checkpoint, so an error may outrank it.
        errors = (group.split(trio.Cancelled)[1] or group).exceptions
        if len(errors) > 1:
            raise
        error = errors[0]
    else:
        return
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context
