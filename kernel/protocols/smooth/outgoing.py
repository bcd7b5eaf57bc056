"""The messages that the server sends. Clients drop one that has any field beyond its schema's."""

import time

import orjson

from ...core.errors import InvalidInput, LimitExceeded, SessionBusy, UnknownSession, storable
from ...core.records import Usage
from ...core.values import Json
from ...net.server.access import Access

_CODES: dict[type[Exception], str] = {
    InvalidInput: "VALIDATION_ERROR",
    LimitExceeded: "VALIDATION_ERROR",
    SessionBusy: "TURN_IN_PROGRESS",
    UnknownSession: "SESSION_NOT_FOUND",
}
# The protocol requires these of every reply. We measure none of them, so they are its neutral values.
_UNRATED = {
    "customerHappinessScore": 0.5,
    "needsSatisfactionScore": 0.5,
    "requestSummary": "",
    "resolutionStatus": "in_progress",
    "suggestedNextActions": (),
}


class Refusal(Exception):
    """An error that has a code in the protocol and none in the kernel."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def _now() -> int:
    return time.time_ns() // 1_000_000


def _message(type: str, request_id: str | None, data: dict[str, Json], **fields: Json) -> bytes:
    if request_id is not None:
        fields["requestId"] = request_id
    return orjson.dumps({"type": type, **fields, "data": data, "timestamp": _now()})


def pong(request_id: str | None) -> bytes:
    return _message("pong", request_id, {"timestamp": _now()})


def response(request_id: str | None, message: str, data: Json, status: int = 200) -> bytes:
    return _message("immediate_response", request_id, data, status=status, message=message)


def error(request_id: str | None, cause: Exception, access: Access) -> bytes:
    if isinstance(cause, Refusal):
        code = cause.code
    else:
        cause = access.public(cause)
        code = _CODES.get(type(cause)) or cause.code.upper()
    told = {"code": code, "message": storable(str(cause))}
    data = {"error": told} if request_id is None else {"requestId": request_id, "error": told}
    return _message("error", request_id, data, error=told)


def keepalive(request_id: str) -> bytes:
    return _message("keepalive", request_id, {"requestId": request_id})


def token(request_id: str, text: str, type: str) -> bytes:
    return _message(type, request_id, {"requestId": request_id, "token": text}, token=text)


def chunk(request_id: str, node: str, raw: Json) -> bytes:
    data = {"requestId": request_id, "node": node, "state": {"rawResponse": raw}}
    return _message("stream_chunk", request_id, data, node=node)


def prompt(type: str, request_id: str, **data: Json) -> bytes:
    return _message(type, request_id, {"requestId": request_id, "data": data})


def cancelled(request_id: str) -> bytes:
    return _message("cancelled", request_id, {"requestId": request_id, "status": 499}, status=499)


def reply(request_id: str, message_id: str, text: str, usage: Usage | None) -> bytes:
    data = {
        "messageId": message_id,
        "response": {"responseParts": (text,), **_UNRATED},
        "needsEscalation": False,
    }
    if usage is not None:
        counts = {"promptTokens": usage.input_tokens, "completionTokens": usage.output_tokens}
        if known := {name: count for name, count in counts.items() if count is not None}:
            data["usage"] = known
    outer = {"requestId": request_id, "status": 200, "data": data}
    return _message("eventual_response", request_id, outer, status=200)
