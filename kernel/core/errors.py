"""Every error the kernel raises. The base class says whose fault it was."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

_BY_CODE: dict[str, type[KernelError]] = {}


class KernelError(Exception):
    """`code` is stable. `recoverable` says whether the kernel or connection is still usable."""

    code: ClassVar[str] = "kernel_error"
    recoverable: ClassVar[bool] = True

    def __init_subclass__(cls, code: str | None = None) -> None:
        if code is not None:
            cls.code = code
            _BY_CODE[code] = cls

    def to_json(self) -> dict[str, Any]:
        return {"code": self.code, "message": str(self), "recoverable": self.recoverable}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> KernelError:
        if data["code"] == InvalidAnswer.code:
            return InvalidAnswer(data["errors"])
        return _BY_CODE.get(data["code"], KernelError)(data["message"])


class CallerError(KernelError):
    """The request was refused, and nothing changed."""


class InvalidInput(CallerError, code="invalid_input"):
    """A value has the wrong type or cannot be stored."""


class LimitExceeded(CallerError, code="limit_exceeded"):
    """A value, queue or rate is past one of the `Limits`."""


class SessionBusy(CallerError, code="session_busy"):
    """The session has an unfinished turn."""


class SessionExists(CallerError, code="session_exists"):
    """The name for a new session is taken."""


class UnknownSession(CallerError, code="unknown_session"):
    """No session has this name."""


class UnknownTurn(CallerError, code="unknown_turn"):
    """The session has no such turn."""


class UnknownCall(CallerError, code="unknown_call"):
    """The session has no such call."""


class UnknownAgent(CallerError, code="unknown_agent"):
    """The kernel has no agent of this name."""


class NoRunningTurn(CallerError, code="no_running_turn"):
    """The session has no turn that could take the signal."""


class InvalidCursor(CallerError, code="invalid_cursor"):
    """The store never issued this position."""


class KeyConflict(CallerError, code="key_conflict"):
    """The key already stands for something else."""


class StaleAsk(CallerError, code="stale_ask"):
    """The ask is unknown, or was settled otherwise."""


class InvalidAnswer(CallerError, code="invalid_answer"):
    """The ask is still open. `errors` maps each field ("" for the whole value) to what is wrong."""

    def __init__(self, errors: Mapping[str, str]) -> None:
        self.errors = dict(errors)
        super().__init__(describe_fields(errors))

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"errors": self.errors}


class DirectoryNotAllowed(CallerError, code="directory_not_allowed"):
    """The path is not a directory under the kernel's roots."""


class NotAuthorized(CallerError, code="not_authorized"):
    """The token was refused, or its principal may not do this."""


class AgentError(KernelError):
    """Raised inside an agent, which may handle it. Unhandled, it fails that turn alone."""


class ToolDenied(AgentError, code="tool_denied"):
    """Nobody approved the call, so it did not run."""


class ToolFailed(AgentError, code="tool_failed"):
    """The arguments were invalid, or the tool raised."""


class OutcomeUnknown(AgentError, code="outcome_unknown"):
    """The call was cut off while it ran, and may have taken effect."""


class AskDeclined(AgentError, code="ask_declined"):
    """The person chose not to answer."""


class AskExpired(AgentError, code="ask_expired"):
    """Nobody answered in time."""


class WaitExpired(AgentError, code="wait_expired"):
    """The signal did not come in time."""


class ProcessFailed(AgentError, code="process_failed"):
    """A child process or a server could not be started, failed, or broke its protocol."""


class TurnClosed(AgentError, code="turn_closed"):
    """The turn is sealed, so it can do nothing more."""


class FatalError(KernelError):
    """This kernel or connection cannot go on."""

    recoverable = False


class KernelClosed(FatalError, code="kernel_closed"):
    """The kernel has stopped, or is stopping."""


class StoreError(FatalError, code="store_error"):
    """The store cannot be opened, read or written."""


class MissingExtra(FatalError, code="missing_extra"):
    """An optional dependency is not installed."""

    @classmethod
    def named(cls, extra: str) -> MissingExtra:
        return cls(
            f"this needs the {extra!r} extra: in the turn-kernel checkout, run pip install '.[{extra}]'"
        )


class BrokenInvariant(FatalError, code="broken_invariant"):
    """A bug in the kernel."""


def describe_fields(errors: Mapping[str, str]) -> str:
    return "; ".join(f"{field}: {problem}" if field else problem for field, problem in errors.items())


def leaves(error: BaseException) -> list[BaseException]:
    """The errors inside any nesting of exception groups."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in leaves(inner)]
    return [error]


def describe(error: BaseException) -> str:
    """Name an error in text that can always be stored, with no traceback."""
    lines = []
    for leaf in leaves(error):
        try:
            message = str(leaf)
        except Exception:
            message = ""
        lines.append(type(leaf).__name__ + (f": {message}" if message else ""))
    return storable("; ".join(lines))


def storable(message: str) -> str:
    """An error may quote bad input, which need be neither short nor valid Unicode."""
    return message[:4000].encode(errors="backslashreplace").decode()
