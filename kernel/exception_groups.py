"""Giving callers their own exceptions back."""

import trio


class plain_errors:
    """Undo the wrapping that one nursery puts around a lone exception.

    A class, because `contextmanager` keeps the group in a frame of the error's traceback, which is a cycle.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, group: BaseException | None, traceback: object) -> None:
        if not isinstance(group, BaseExceptionGroup):
            return
        # A cancel that is still in force is raised again at the next checkpoint, so an error may outrank it.
        error, *others = (group.split(trio.Cancelled)[1] or group).exceptions
        if others:
            return
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context
            del error, context, group, traceback
