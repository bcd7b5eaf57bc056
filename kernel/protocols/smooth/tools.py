"""The tools with which a model raises an interaction: as a card if the client has one, or else in words."""

from functools import partial

from ...core.errors import AskDeclined, AskExpired, ToolFailed
from ...core.values import Json
from ...runtime.turns.tools import Tool
from ...runtime.turns.turn import Turn, current_call
from .kinds import KINDS, Kind, listed, object_schema, text_schema, trimmed

SUBMIT = "submit_interaction"
# How far back an answer in words looks for the request that it answers.
EARLIER_TURNS = 10
# The protocol's own limit on a card.
QUESTION_SECONDS = 300

_DECLINED = {"status": "declined", "message": "The user would rather not. Go on without it, and ask no more."}
_UNANSWERED = {"status": "no_response", "message": "No answer came. Go on without it; you may ask later."}
_IN_WORDS = (
    "This client cannot show a card. Ask for what `spec` lists in your reply, one thing at a time, with the "
    f"reason and any options. Once the user has answered, or refused, call {SUBMIT} with this `kind`."
)


async def _request(kind: Kind, /, **arguments: Json) -> Json:
    turn = current_call().turn
    spec, reason = kind.spec(arguments), trimmed(arguments.get("reason")) or "to help you better"
    details, sent = {"kind": kind.name, "spec": spec}, turn.metadata
    if not (isinstance(sent, dict) and kind.capability in listed(sent.get("supports"))):
        return {"mode": "conversational", **details, "reason": reason, "instructions": _IN_WORDS}
    try:
        values = await turn.ask(
            reason,
            kind.values_schema,
            check=lambda given: dict(kind.review(spec, given)[1]),
            details=details,
            timeout=QUESTION_SECONDS,
        )
    except AskDeclined:
        return _DECLINED
    except AskExpired:
        return _UNANSWERED
    return {"status": "submitted", "values": kind.review(spec, values)[0]}


async def _submit(kind: str, values: Json = None, declined: bool = False, **_: Json) -> Json:
    if declined:
        return _DECLINED
    spec = await _unanswered_spec(current_call().turn, KINDS[kind])
    values, problems = KINDS[kind].review(spec, values or {})
    if problems:
        found = "; ".join(f"{field}: {problem}" for field, problem in problems)
        raise ToolFailed(f"{found}. Ask the user to put that right, then submit all the values again.")
    return {"status": "submitted", "values": values}


async def _unanswered_spec(turn: Turn, kind: Kind) -> Json:
    earlier = [call for record in await turn.history(limit=EARLIER_TURNS) for call in record.calls]
    for call in reversed(earlier + turn.calls):
        if call.status == "completed" and call.name == kind.tool_name:
            return kind.spec(call.args)
        if call.status == "completed" and call.name == SUBMIT and call.args["kind"] == kind.name:
            break
    return None


def _request_tool(kind: Kind) -> Tool:
    reason = text_schema('Why you ask, in words for the user, such as "to book your table".')
    schema = object_schema([kind.items], **{kind.items: kind.items_schema}, reason=reason)
    # Idempotent, so that after a restart it runs again and finds the same ask.
    return Tool(
        partial(_request, kind), name=kind.tool_name, description=kind.purpose, schema=schema, idempotent=True
    )


_SUBMIT_TOOL = Tool(
    _submit,
    name=SUBMIT,
    description="Check and record what the user answered, after a request tool had you ask in words.",
    schema=object_schema(
        ["kind"],
        kind={"type": "string", "enum": list(KINDS)},
        values={
            "type": "object",
            "description": "`answers` for choices; the other fields for identity_intake.",
            "properties": {
                k: v for kind in KINDS.values() for k, v in kind.values_schema["properties"].items()
            },
        },
        declined={"type": "boolean", "description": "True, with no values, if the user refused."},
    ),
    idempotent=True,
)

INTERACTION_TOOLS = (*map(_request_tool, KINDS.values()), _SUBMIT_TOOL)
