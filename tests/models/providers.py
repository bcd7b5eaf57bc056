"""Loopback stand-ins for the providers. They refuse illegal requests, and reuse call ids."""

import json
from contextlib import asynccontextmanager, suppress
from functools import partial

import h11
import trio
from attrs import Factory, define

import kernel
from kernel.models import Anthropic, OpenAI, OpenAIResponses

from . import strict

KEY = "sk-test-0123456789abcdefghij"


@define
class Says:
    """A streamed reply. After its text, a `fault` is "hang", "idle", "reset", "end" or a raw event."""

    text: str = ""
    calls: list = Factory(list)
    thinking: str = ""
    truncated: bool = False
    fault: object = None


@define
class Refuses:
    status: int
    message: str = "no"
    kind: str = "api_error"
    headers: dict = Factory(dict)
    more: dict = Factory(dict)


def pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def openai_events(says, body):
    yield {"choices": []}
    yield chunk(role="assistant", content="")
    yield from (chunk(reasoning_content=piece) for piece in pieces(says.thinking))
    yield from (chunk(content=piece) for piece in pieces(says.text))
    yield says.fault
    for index, (name, _) in enumerate(says.calls):
        function = {"name": name, "arguments": ""}
        yield chunk(tool_calls=[{"index": index, "id": "call_0", "type": "function", "function": function}])
    for index, (_, arguments) in enumerate(says.calls):
        for piece in pieces(arguments):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk("length" if says.truncated else "tool_calls" if says.calls else "stop")
    if body.get("stream_options", {}).get("include_usage"):
        yield {
            "choices": [],
            "usage": {
                "prompt_tokens": 10,
                "completion_tokens": 5,
                "prompt_tokens_details": {"cached_tokens": 3},
            },
        }
    yield b"data: [DONE]\n\n"


def anthropic_events(says, body):
    indexes = iter(range(1000))

    def block(start, kind, field, text, *more):
        index = next(indexes)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in [*({"type": kind, field: piece} for piece in pieces(text)), *more]:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}

    usage = {
        "input_tokens": 5,
        "cache_read_input_tokens": 3,
        "cache_creation_input_tokens": 2,
        "output_tokens": 1,
    }
    yield {
        "type": "message_start",
        "message": {"id": "m", "role": "assistant", "content": [], "usage": usage},
    }
    yield {"type": "ping"}
    if says.thinking:
        signature = {
            "type": "signature_delta",
            "signature": strict.sign(body, body["messages"], says.thinking),
        }
        start = {"type": "thinking", "thinking": "", "signature": ""}
        yield from block(start, "thinking_delta", "thinking", says.thinking, signature)
        yield from block({"type": "redacted_thinking", "data": "opaque"}, None, None, "")
    yield from block({"type": "text", "text": ""}, "text_delta", "text", says.text)
    yield says.fault
    for name, arguments in says.calls:
        start = {"type": "tool_use", "id": "toolu_0", "name": name, "input": {}}
        yield from block(start, "input_json_delta", "partial_json", arguments)
    stop = "max_tokens" if says.truncated else "tool_use" if says.calls else "end_turn"
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": stop},
        "usage": {"input_tokens": None, "output_tokens": 5},
    }
    yield {"type": "message_stop"}


def responses_events(says, body):
    def done(kind, **fields):
        item = {"type": kind, "id": f"{kind}_{len(body['input'])}", **fields}
        return {"type": "response.output_item.done", "item": item}

    yield {"type": "response.created", "response": {"status": "in_progress", "error": None}}
    yield from ({"type": "response.reasoning_summary_text.delta", "delta": p} for p in pieces(says.thinking))
    if says.thinking:
        summary = [{"type": "summary_text", "text": says.thinking}]
        yield done("reasoning", summary=summary, encrypted_content="sealed")
    yield from ({"type": "response.output_text.delta", "delta": piece} for piece in pieces(says.text))
    if says.text:
        yield done("message", role="assistant", content=[{"type": "output_text", "text": says.text}])
    yield says.fault
    for index, (name, arguments) in enumerate(says.calls):
        yield from ({"type": "response.function_call_arguments.delta", "delta": p} for p in pieces(arguments))
        id = f"fc_{len(body['input'])}_{index}"
        yield done("function_call", id=id, call_id="call_0", name=name, arguments=arguments)
    usage = {"input_tokens": 10, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 3}}
    status, why = ("incomplete", {"reason": "max_output_tokens"}) if says.truncated else ("completed", None)
    yield {
        "type": f"response.{status}",
        "response": {"status": status, "incomplete_details": why, "usage": usage},
    }


DIALECTS = {
    "responses": (OpenAIResponses, "/responses", strict.check_responses, responses_events),
    "openai": (OpenAI, "/chat/completions", strict.check_openai, openai_events),
    "anthropic": (Anthropic, "/v1/messages", strict.check_anthropic, anthropic_events),
}


class Mock:
    """Each request gets the next of `answers`: a `Says`, a `Refuses` or a list of raw events.

    But if `rule(body)` gives an answer, the request gets that.
    """

    def __init__(self, dialect, answers):
        self.dialect = dialect
        self.answers = list(answers)
        self.bodies, self.headers, self.illegal = [], [], []
        self.rule = lambda body: None
        self.path = DIALECTS[dialect][1]
        self.dropped = trio.Event()
        self.content_type = "text/event-stream"
        self._class, _, self._check, self._events = DIALECTS[dialect]

    def model(self, name="m", **options):
        return self._class(name, base_url=self.url, **{"api_key": KEY} | options)

    def sent(self, number=-1):
        return conversation_in(self.bodies[number])

    async def handle(self, stream):
        connection, data = h11.Connection(h11.SERVER), b""
        with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
            while not isinstance(event := connection.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    connection.receive_data(await stream.receive_some())
                elif isinstance(event, h11.Request):
                    assert event.target.decode() == self.path
                    self.headers.append({name.decode(): value.decode() for name, value in event.headers})
                    assert self.headers[-1]["content-type"] == "application/json"
                elif isinstance(event, h11.Data):
                    data += event.data
                else:
                    return
            await self._answer(stream, json.loads(data))

    async def _answer(self, stream, body):
        self.bodies.append(body)
        answer = self.rule(body) or (self.answers.pop(0) if self.answers else Says("Done."))
        try:
            self._check(body)
        except Exception as error:
            self.illegal.append((error, body))
            answer = Refuses(400, repr(error), "invalid_request_error")
        if isinstance(answer, Refuses):
            error = {"type": answer.kind, "message": answer.message, **answer.more}
            data = json.dumps({"type": "error", "error": error}).encode()
            await stream.send_all(head(answer.status, {"content-length": len(data), **answer.headers}) + data)
            return
        out = head(200, {"content-type": self.content_type, "transfer-encoding": "chunked"})
        for event in filter(None, self._events(answer, body) if isinstance(answer, Says) else answer):
            if event == "end":
                break
            if event in ("hang", "idle", "reset"):
                await stream.send_all(out)
                while event == "idle":
                    await stream.send_all(b"3\r\n:\n\n\r\n")
                    await trio.sleep(0.02)
                if event == "hang":
                    with suppress(trio.BrokenResourceError):
                        await stream.receive_some()
                    self.dropped.set()
                return
            if isinstance(event, dict):
                name = f"event: {event['type']}\n" if self.dialect != "openai" else ""
                event = f"{name}data: {json.dumps(event)}\n\n".encode()
            out += b"%x\r\n%b\r\n" % (len(event), event)
        await stream.send_all(out + b"0\r\n\r\n")


def conversation_in(body):
    return json.dumps(body.get("messages") or body["input"], ensure_ascii=False)


def head(status, headers):
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\nconnection: close\r\n{lines}\r\n".encode()


def error_event(kind, message):
    return {"type": "error", "error": {"type": kind, "message": message}}


@asynccontextmanager
async def serving(dialect, *answers):
    mock = Mock(dialect, answers)
    async with trio.open_nursery() as nursery:
        listeners = await nursery.start(partial(trio.serve_tcp, mock.handle, 0, host="127.0.0.1"))
        mock.url = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        yield mock
        nursery.cancel_scope.cancel()
    assert not mock.illegal


@asynccontextmanager
async def chatting(model, *, store=":memory:", **options):
    limits = kernel.Limits(drain_seconds=0)
    async with kernel.open_kernel(kernel.Assistant(model, **options), store=store, limits=limits) as k:
        yield await k.session("s")


async def ask(session, text="hi", **options):
    return await session.wait(await session.send(text, **options))


@kernel.tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
