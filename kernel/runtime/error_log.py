"""An unexpected error's text often holds a secret, so it goes to Python's logging and nowhere else."""

import logging
from collections.abc import Callable

from ..core.errors import KernelError, describe, leaves, storable

log = logging.getLogger("kernel")


class ErrorLog:
    def __init__(self, show: bool, new_id: Callable[[], str]) -> None:
        self._show = show
        self._new_id = new_id

    def report(self, error: BaseException, doing: str, expected_level: int = logging.ERROR) -> str:
        """Log an error from `doing`, and give the text that the store, clients and models may have.

        The kernel's own errors are written to be shown, and are logged at `expected_level`.
        """
        if all(isinstance(leaf, KernelError) for leaf in leaves(error)):
            log.log(expected_level, "%s raised", doing, exc_info=error)
            return describe(error)
        reference = self._new_id()[:8]
        log.error("%s raised (error %s)", doing, reference, exc_info=error)
        if self._show:
            return describe(error)
        shown = (
            describe(leaf) if isinstance(leaf, KernelError) else type(leaf).__name__ for leaf in leaves(error)
        )
        return f"{storable('; '.join(shown))} (see error {reference} in the log)"
