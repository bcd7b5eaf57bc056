"""Whether a kernel is running, and the nursery that holds its tasks."""

import contextvars
from collections.abc import Awaitable, Callable

import trio

from ..core.errors import BrokenInvariant, KernelClosed, KernelError, leaves
from .error_log import ErrorLog, log


class Lifecycle:
    nursery: trio.Nursery

    def __init__(self, errors: ErrorLog) -> None:
        self.stopping = False
        self.closed: KernelError | None = None
        self.failure: BaseException | None = None
        self.on_close: list[Callable[[KernelError], None]] = []
        # Around the user's `async with` block, which a failure cuts short.
        self.body = trio.CancelScope()
        self._errors = errors
        self._context = contextvars.copy_context()

    def spawn(self, task: Callable[..., Awaitable[object]], name: str, *args: object) -> None:
        """Start a task that inherits nothing from whichever caller or turn happened to cause it."""
        self._context.run(lambda: self.nursery.start_soon(task, *args, name=name))

    def spawn_duty(self, duty: Callable[[], Awaitable[object]], name: str) -> None:
        """Start a task without which the kernel cannot go on."""
        self.spawn(self._guard, name, duty)

    @trio.lowlevel.enable_ki_protection
    async def _guard(self, duty: Callable[[], Awaitable[object]]) -> None:
        try:
            await duty()
        except Exception as error:
            if self.closed is None:
                self.fail(error)

    def check_open(self) -> None:
        if self.closed is not None:
            raise type(self.closed)(str(self.closed))

    def check_accepting(self) -> None:
        self.check_open()
        if self.stopping:
            raise KernelClosed("the kernel is stopping")

    def caused(self, error: BaseException) -> bool:
        """Whether `error` is only the kernel's stop, as an agent or a tool meets it."""
        return self.stopping and any(isinstance(leaf, KernelClosed) for leaf in leaves(error))

    def interrupt(self, error: BaseException) -> None:
        """Stop the kernel in good order, and raise `error` from its `async with` block."""
        self.failure = self.failure or error
        self.body.cancel()

    def fail(self, error: Exception) -> None:
        """Stop at once: nothing more is acknowledged, and nothing more runs."""
        reason = leaves(error)[0]
        if not isinstance(reason, KernelError):
            reason = BrokenInvariant(self._errors.report(error, "the kernel"))
        log.critical("the kernel is stopping: %s", reason)
        self.interrupt(reason)
        self.close(reason)

    def close(self, reason: KernelError) -> None:
        """Let go of every session without writing."""
        self.stopping = True
        if self.closed is None:
            self.closed = reason
            for callback in self.on_close:
                callback(reason)
