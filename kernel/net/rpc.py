"""JSON-RPC 2.0 at the server: reading requests, and writing replies of any size."""

import codecs
import json
from collections.abc import Awaitable, Callable

import orjson
import trio

from ..core.errors import InvalidInput, KernelError, LimitExceeded, storable
from ..core.values import Json
from .connection import Connection, public
from .errors import InternalError
from .wire import WHOLE_BYTES

PARSE_ERROR, INVALID_REQUEST, UNKNOWN_METHOD, KERNEL_ERROR = -32700, -32600, -32601, -32000
_NUMBERS: dict[type[KernelError], int] = {InvalidInput: -32602, InternalError: -32603}

PART_BYTES = 64 * 1024
BATCH_REQUESTS = 100
ID_CHARACTERS = 256

Id = str | int | float | None
Deliver = Callable[[bytes], Awaitable[None]]


def error_json(error: Exception, number: int | None = None) -> Json:
    told = public(error)
    data = told.to_json()
    message = storable(data.pop("message"))
    return {"code": number or _NUMBERS.get(type(told), KERNEL_ERROR), "message": message, "data": data}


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
        await self._answer("result", result)

    async def refuse(self, error: Exception, number: int | None = None) -> None:
        await self._answer("error", error_json(error, number))

    async def _answer(self, key: str, value: Json) -> None:
        if deliver := self._deliver:
            data = orjson.dumps({"jsonrpc": "2.0", "id": self.id, key: value})
            self._deliver = None
            await deliver(data)


Dispatch = Callable[[Request], Awaitable[None]]


class Peer:
    """It does not keep `dispatch`, whose owner keeps it: a cycle would hold a dead connection's buffers."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sending_parts = trio.Lock()

    async def receive(self, dispatch: Dispatch, message: str) -> None:
        """Pass each valid request to `dispatch`, and answer the rest."""
        try:
            data = orjson.loads(message)
        except orjson.JSONDecodeError as error:
            problem = InvalidInput(f"the message is not valid JSON: {error}")
            return await Request(_id_in(message), "", None, self.send).refuse(problem, PARSE_ERROR)
        if type(data) is not list or not data:
            await _take(data, dispatch, self.send)
        elif len(data) > BATCH_REQUESTS:
            too_many = LimitExceeded(f"a batch holds at most {BATCH_REQUESTS} requests")
            await Request(None, "", None, self.send).refuse(too_many, INVALID_REQUEST)
        else:
            batch = _Batch(sum(not _is_notification(item) for item in data), self.send)
            for item in data:
                await _take(item, dispatch, batch.add)
                await self._connection.admit()
                await trio.lowlevel.checkpoint()

    async def send(self, message: bytes) -> None:
        connection = self._connection
        if len(message) <= WHOLE_BYTES:
            await connection.room()
            return connection.send(message)
        decoder = codecs.getincrementaldecoder("utf-8")()
        async with self._sending_parts:
            for index, start in enumerate(range(0, len(message), PART_BYTES)):
                text, last = (
                    decoder.decode(message[start : start + PART_BYTES]),
                    start + PART_BYTES >= len(message),
                )
                await trio.lowlevel.checkpoint()
                await connection.room()
                connection.send(notification("part", {"index": index, "text": text, "last": last}))


async def _take(data: Json, dispatch: Dispatch, deliver: Deliver) -> None:
    if not _is_request(data):
        problem = InvalidInput(
            'a request has "jsonrpc": "2.0", a "method", and a short string or number as "id"'
        )
        return await Request(_id_of(data), "", None, deliver).refuse(problem, INVALID_REQUEST)
    reply_to = deliver if "id" in data else None
    await dispatch(Request(data.get("id"), data["method"], data.get("params", {}), reply_to))


class _Batch:
    """Holds replies until it has them all. So that it stays small, it takes none that would go in parts."""

    def __init__(self, expected: int, send: Deliver) -> None:
        self._expected, self._send = expected, send
        self._replies: list[bytes] = []

    async def add(self, reply: bytes) -> None:
        if len(reply) > WHOLE_BYTES:
            problem = LimitExceeded("this reply is too long for a batch: send the request by itself")
            return await Request(orjson.loads(reply)["id"], "", None, self.add).refuse(problem)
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


def _id_in(message: str) -> Id:
    """JavaScript writes a lone surrogate as an escape, which we refuse. Its caller still needs the reply."""
    try:
        id = _id_of(json.loads(message))
        orjson.dumps(id)
    except (ValueError, TypeError, RecursionError):
        return None
    return id
