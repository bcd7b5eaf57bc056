"""A model on loopback that speaks Chat Completions, Responses and Anthropic's Messages. Prints its address.

It answers a message with one call of `lookup`, and that call's result with a streamed reply.
"""

import argparse
import asyncio
import itertools
import json
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from .model_workload import PROSE, WARM_UP, stamp
from .workload import ARGUMENTS

CALL_ARGUMENTS = json.dumps(ARGUMENTS)
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_numbers = itertools.count()


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def event(type: str, **fields: Any) -> bytes:
    return chunk(f"event: {type}\ndata: {json.dumps({'type': type} | fields)}\n\n".encode())


class Api(NamedTuple):
    """`around` gives what goes before a reply's tokens and after them. With no text, the reply is a call."""

    token: Callable[[str], bytes]
    around: Callable[[str, str], tuple[bytes, bytes]]
    result_mark: str


def _completion(*choices: Any, **fields: Any) -> bytes:
    body = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "mock", "choices": choices}
    return chunk(f"data: {json.dumps(body | fields)}\n\n".encode())


def _delta(finish: str | None = None, **delta: Any) -> bytes:
    return _completion({"index": 0, "delta": delta, "finish_reason": finish})


def _chat(id: str, text: str) -> tuple[bytes, bytes]:
    function = {"name": "lookup", "arguments": CALL_ARGUMENTS}
    call = _delta(tool_calls=[{"index": 0, "id": id, "type": "function", "function": function}])
    end = _delta("stop") if text else call + _delta("tool_calls")
    usage = _completion(usage={"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18})
    return _delta(role="assistant", content=""), end + usage + chunk(b"data: [DONE]\n\n")


_PART = {"item_id": "msg", "output_index": 0, "content_index": 0, "sequence_number": 0}


def _responses(id: str, text: str) -> tuple[bytes, bytes]:
    part = {"type": "output_text", "text": text, "annotations": []}
    if text:
        item = {"type": "message", "id": "msg", "role": "assistant", "content": [part]}
        blank, opening = (
            {"content": []},
            event("response.content_part.added", part=part | {"text": ""}, **_PART),
        )
    else:
        item = {
            "type": "function_call",
            "id": id,
            "call_id": id,
            "name": "lookup",
            "arguments": CALL_ARGUMENTS,
        }
        blank = {"arguments": ""}
        opening = event(
            "response.function_call_arguments.delta", delta=CALL_ARGUMENTS, **_PART | {"item_id": id}
        )
    item["status"] = "completed"
    response = {"id": f"resp_{id}", "object": "response", "created_at": 1, "model": "mock", "output": []}
    usage = {"input_tokens": 9, "output_tokens": 9, "total_tokens": 18}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    whole = response | {"status": "completed", "output": [item], "usage": usage}
    return (
        event("response.created", response=response | {"status": "in_progress"})
        + event("response.output_item.added", item=item | blank, output_index=0)
        + opening,
        event("response.output_item.done", item=item, output_index=0)
        + event("response.completed", response=whole),
    )


def _block_delta(**delta: str) -> bytes:
    return event("content_block_delta", index=0, delta=delta)


def _messages(id: str, text: str) -> tuple[bytes, bytes]:
    usage = {"input_tokens": 9, "output_tokens": 9}
    message = {
        "id": id,
        "type": "message",
        "role": "assistant",
        "model": "mock",
        "content": [],
        "usage": usage,
    }
    use = {"type": "tool_use", "id": id, "name": "lookup", "input": {}}
    return (
        event("message_start", message=message)
        + event("content_block_start", index=0, content_block={"type": "text", "text": ""} if text else use),
        (b"" if text else _block_delta(type="input_json_delta", partial_json=CALL_ARGUMENTS))
        + event("content_block_stop", index=0)
        + event("message_delta", delta={"stop_reason": "end_turn" if text else "tool_use"}, usage=usage)
        + event("message_stop"),
    )


APIS = {
    b"completions": Api(lambda text: _delta(content=text), _chat, "tool_call_id"),
    b"responses": Api(
        lambda text: event("response.output_text.delta", delta=text, logprobs=[], **_PART),
        _responses,
        "function_call_output",
    ),
    b"messages": Api(lambda text: _block_delta(type="text_delta", text=text), _messages, "tool_result"),
}


@cache
def _prose(api: Api) -> list[bytes]:
    return [api.token(token) for token in PROSE]


def _pace(writer: asyncio.StreamWriter, pieces: list[bytes], start: float, gap: float) -> None:
    """With callbacks, since a task's sleep would make the model as dear as what it is to measure."""
    call_at, write = asyncio.get_running_loop().call_at, writer.transport.write

    def send(number: int) -> None:
        write(pieces[number])
        if number + 1 < len(pieces) and not writer.is_closing():
            call_at(start + (number + 1) * gap, send, number + 1)

    send(0)


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, gap: float) -> None:
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            api = APIS[head.split()[1].partition(b"?")[0].rpartition(b"/")[2]]
            body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            request, id = json.loads(body), f"call_{next(_numbers)}"
            if api.result_mark not in json.dumps((request.get("messages") or request["input"])[-1]):
                writer.write(b"".join([HEAD, *api.around(id, ""), chunk(b"")]))
                continue
            first = stamp(start := time.monotonic())
            before, after = api.around(id, first + "".join(PROSE))
            pieces = [HEAD + before + api.token(first), *_prose(api)]
            pieces[-1] += after + chunk(b"")
            if gap and WARM_UP.encode() not in body:
                _pace(writer, pieces, start, gap)
            else:
                writer.writelines(pieces)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main(gap: float) -> None:
    listener = await asyncio.start_server(lambda *ends: _serve(*ends, gap), "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}", flush=True)
    await listener.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gap", type=float, default=0.01, help="seconds between tokens")
    asyncio.run(main(parser.parse_args().gap))
