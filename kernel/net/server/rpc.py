"""JSON-RPC 2.0 at the server: reading requests, and writing replies."""

import json
from collections.abc import Awaitable, Callable

import orjson
import trio

from ...core.errors import InvalidInput, KernelError, LimitExceeded, storable
from ...core.values import Json, loads
from ..errors import InternalError
from ..wire import WHOLE_BYTES

BATCH_REQUESTS = 100
ID_CHARACTERS = 256

Id = str | int | float | None
Deliver = Callable[[bytes], Awaitable[None]]


class UnknownMethod(InvalidInput):
    pass


class _NotJson(InvalidInput):
    pass


class _NotRequest(InvalidInput):
    pass


class _LongBatch(LimitExceeded):
    pass


_NUMBERS: dict[type[KernelError], int] = {
    _NotJson: -32700,
    _NotRequest: -32600,
    _LongBatch: -32600,
    UnknownMethod: -32601,
    InvalidInput: -32602,
    InternalError: -32603,
}


def error_json(error: KernelError) -> Json:
    data = error.to_json()
    message = storable(data.pop("message"))
    return {"code": _NUMBERS.get(type(error), -32000), "message": message, "data": data}


def refusal(id: Id, error: KernelError) -> bytes:
    return orjson.dumps({"jsonrpc": "2.0", "id": id, "error": error_json(error)})


def notification(method: str, params: Json) -> bytes:
    return orjson.dumps({"jsonrpc": "2.0", "method": method, "params": params})


class Request:
    """Gets one reply, or none if it is a notification."""

    __slots__ = ("_deliver", "id", "method", "params")

    def __init__(self, id: Id, method: str, params: Json, deliver: Deliver | None) -> None:
        self.id, self.method, self.params = id, method, params
        self._deliver = deliver

    @property
    def answered(self) -> bool:
        return self._deliver is None

    async def reply(self, result: Json) -> None:
        if deliver := self._deliver:
            data = orjson.dumps({"jsonrpc": "2.0", "id": self.id, "result": result})
            self._deliver = None
            await deliver(data)

    async def refuse(self, error: KernelError) -> None:
        if deliver := self._deliver:
            self._deliver = None
            await deliver(refusal(self.id, error))


Dispatch = Callable[[Request], Awaitable[None]]


async def receive(
    message: str | bytes, dispatch: Dispatch, deliver: Deliver, pace: Callable[[], Awaitable[None]]
) -> bool:
    """Pass each valid request to `dispatch`, and answer the rest. False if the message as a whole is bad."""
    try:
        data = loads(message)
    except InvalidInput as error:
        await deliver(refusal(_id_in(message), error))
        return False
    except orjson.JSONDecodeError as error:
        await deliver(refusal(_id_in(message), _NotJson(f"the message is not valid JSON: {error}")))
        return False
    if type(data) is not list or not data:
        return await _take(data, dispatch, deliver)
    if len(data) > BATCH_REQUESTS:
        await deliver(refusal(None, _LongBatch(f"a batch holds at most {BATCH_REQUESTS} requests")))
        return False
    batch = _Batch(sum(not _is_notification(item) for item in data), deliver)
    for item in data:
        await _take(item, dispatch, batch.add)
        await pace()
        await trio.lowlevel.checkpoint()
    return True


async def _take(data: Json, dispatch: Dispatch, deliver: Deliver) -> bool:
    if not _is_request(data):
        problem = 'a request has "jsonrpc": "2.0", a "method", and a short string or number as "id"'
        await deliver(refusal(_id_of(data), _NotRequest(problem)))
        return False
    reply_to = deliver if "id" in data else None
    await dispatch(Request(data.get("id"), data["method"], data.get("params", {}), reply_to))
    return True


class _Batch:
    """Holds replies until it has them all. So that it stays small, it takes none that would go in parts."""

    def __init__(self, expected: int, send: Deliver) -> None:
        self._expected, self._send = expected, send
        self._replies: list[bytes] = []

    async def add(self, reply: bytes) -> None:
        if len(reply) > WHOLE_BYTES:
            problem = LimitExceeded("this reply is too long for a batch: send the request by itself")
            reply = refusal(orjson.loads(reply)["id"], problem)
        self._replies.append(reply)
        if len(self._replies) == self._expected:
            await self._send(b"[%b]" % b",".join(self._replies))


def _is_request(data: Json) -> bool:
    return (
        type(data) is dict
        and data.get("jsonrpc") == "2.0"
        and type(data.get("method")) is str
        and _id_of(data) is data.get("id")
    )


def _is_notification(data: Json) -> bool:
    return _is_request(data) and "id" not in data


def _id_of(data: Json) -> Id:
    id = data.get("id") if type(data) is dict else None
    return id if type(id) in (int, float) or (type(id) is str and len(id) <= ID_CHARACTERS) else None


def _id_in(message: str | bytes) -> Id:
    """JavaScript writes a lone surrogate as an escape, which we refuse. Its caller still needs the reply."""
    try:
        id = _id_of(json.loads(message))
        orjson.dumps(id)
    except (ValueError, TypeError, RecursionError):
        return None
    return id
