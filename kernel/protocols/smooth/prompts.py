"""How an ask looks in the protocol, and what a client's values mean for it."""

from ...core.records import Ask, CallRecord
from ...core.values import Json
from . import outgoing
from .conversations import field_of
from .kinds import KINDS, Problems

FORM = "form"


def _is_scalar(ask: Ask) -> bool:
    # The protocol's values are always an object.
    return bool(ask.schema.get("type", "object") != "object")


def card(ask: Ask) -> tuple[str, Json]:
    """The kind and spec that the ask's details give, or else a form made from its schema."""
    kind, spec = field_of(ask.details, "kind"), field_of(ask.details, "spec")
    if isinstance(kind, str) and isinstance(spec, dict):
        return kind, spec
    if _is_scalar(ask):
        return FORM, {
            "schema": {"type": "object", "properties": {"value": ask.schema}, "required": ["value"]}
        }
    return FORM, {"schema": ask.schema}


def show(request_id: str, ask: Ask, call: CallRecord | None) -> bytes:
    if ask.kind == "confirmation":
        tool = call.name if call else ask.id
        return outgoing.prompt(
            "write_confirmation_required", request_id, toolId=tool, actionDescription=ask.prompt
        )
    kind, spec = card(ask)
    return outgoing.prompt(
        "interaction_required", request_id, interactionId=ask.id, kind=kind, spec=spec, reason=ask.prompt
    )


def answer(ask: Ask, values: dict[str, Json]) -> tuple[Json, Problems]:
    kind, spec = card(ask)
    if kind in KINDS:
        return KINDS[kind].review(spec, values)
    if not _is_scalar(ask):
        return values, []
    value = values.get("value")
    return value, [("value", "is required")] if value is None else []


def invalid(request_id: str, ask: Ask, problems: Problems) -> bytes:
    whole = "value" if _is_scalar(ask) else "values"
    return outgoing.prompt(
        "interaction_invalid",
        request_id,
        interactionId=ask.id,
        kind=card(ask)[0],
        errors=[{"field": field or whole, "message": problem} for field, problem in problems],
        message="Some fields need attention.",
    )
