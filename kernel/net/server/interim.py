"""Stands in for names that the runtime does not have yet. It goes when it has them."""

from typing import Any

from ...runtime.kernel import LocalKernel
from ..errors import log


def _report(self: Any, error: Exception, doing: str) -> str:
    log.error("failed while %s", doing, exc_info=error)
    return type(error).__name__


def _without(name: str, *dropped: str) -> None:
    real = getattr(LocalKernel, name)
    setattr(LocalKernel, name, lambda *a, **k: real(*a, **{n: v for n, v in k.items() if n not in dropped}))


if not hasattr(LocalKernel, "asks"):
    for _name, _value in (("report", _report), ("agents", ()), ("roots", ())):
        setattr(LocalKernel, _name, _value)
    _without("session", "roles", "agent")
    _without("sessions", "status")
