"""OpenTelemetry spans, by the GenAI conventions, for programs that have set it up. Others never import it."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal

from ..core.turn_state import TurnState

_NOTHING = nullcontext()
_MODULE = "opentelemetry.trace"


def span(
    name: str, attributes: Mapping[str, str | int], kind: Literal["internal", "client"] = "internal"
) -> AbstractContextManager[Any]:
    """Gives the span, or None. Spans carry ids and names, never text, arguments or error messages."""
    trace = sys.modules.get(_MODULE)
    return _NOTHING if trace is None else _span(trace, name, attributes, kind)


def call_span(kind: str, name: str, call_id: str) -> AbstractContextManager[Any]:
    if _MODULE not in sys.modules:
        return _NOTHING
    if kind == "agent":
        return span(
            f"invoke_agent {name}", {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        )
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call_id,
    }
    return span(f"execute_tool {name}", attributes)


def turn_span(session: str, agent: str | None, turn: TurnState) -> AbstractContextManager[Any]:
    return _turn_span(session, agent, turn) if _MODULE in sys.modules else _NOTHING


@contextmanager
def _turn_span(session: str, agent: str | None, turn: TurnState) -> Iterator[None]:
    attributes: dict[str, str | int] = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.conversation.id": session,
    }
    attributes |= {"turn.id": turn.record.id, "turn.attempt": turn.record.attempts}
    if agent is not None:
        attributes["gen_ai.agent.name"] = agent
    with span(f"invoke_agent {agent}" if agent else "invoke_agent", attributes) as current:
        yield
        usage = turn.total_usage() if current.is_recording() else None
        for name in ("input_tokens", "output_tokens"):
            if (count := getattr(usage, name, None)) is not None:
                current.set_attribute(f"gen_ai.usage.{name}", count)


@contextmanager
def _span(trace: Any, name: str, attributes: Mapping[str, str | int], kind: str) -> Iterator[Any]:
    with trace.get_tracer("turn-kernel").start_as_current_span(
        name,
        kind=trace.SpanKind[kind.upper()],
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield current
        except Exception as error:
            current.set_attribute("error.type", type(error).__name__)
            current.set_status(trace.StatusCode.ERROR)
            raise
