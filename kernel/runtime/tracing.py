"""OpenTelemetry spans, for programs that have set it up. Others never import it."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

_NOTHING = nullcontext()


def span(name: str, attributes: Mapping[str, str | int]) -> AbstractContextManager[Any]:
    """Gives the span, or None. Spans carry ids and names, never text, arguments or error messages."""
    trace = sys.modules.get("opentelemetry.trace")
    return _NOTHING if trace is None else _span(trace, name, attributes)


@contextmanager
def _span(trace: Any, name: str, attributes: Mapping[str, str | int]) -> Iterator[Any]:
    with trace.get_tracer("turn-kernel").start_as_current_span(
        name, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield current
        except Exception as error:
            current.set_attribute("error.type", type(error).__name__)
            current.set_status(trace.StatusCode.ERROR)
            raise
