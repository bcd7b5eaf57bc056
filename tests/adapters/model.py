"""A Chat Completions model on loopback. It refuses illegal conversations, and gives every call one id."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

from tests.models.providers import Says, head, openai_events


def calls(*made, text=""):
    return Says(text, [(name, json.dumps(args)) for name, args in made])


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def check(messages):
    seen, waiting = set(), set()
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, "a result without its call"
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting, "a call without its result"
        assert message.get("content") or message.get("tool_calls"), "an empty message"
        for call in message.get("tool_calls") or ():
            assert call["id"] not in seen, "an id is used twice"
            seen.add(call["id"])
            waiting.add(call["id"])
    assert not waiting and messages[-1]["role"] in ("user", "tool")


class Model:
    """`script` maps a user's message to the replies that follow it. After those, the model says "Done."."""

    def __init__(self, script):
        self.script = script
        self.bodies, self.illegal = [], []
        self.dropped = asyncio.Event()

    def sent(self, number=-1):
        return json.dumps(self.bodies[number]["messages"], ensure_ascii=False)

    def results(self, number=-1):
        return [text_of(message) for message in self.bodies[number]["messages"] if message["role"] == "tool"]

    def events(self, body):
        """The chunks of the answer, and "hang" where it stalls."""
        self.bodies.append(body)
        messages = body["messages"]
        try:
            check(messages)
        except AssertionError as error:
            self.illegal.append((error, body))
        start = max(index for index, message in enumerate(messages) if message["role"] == "user")
        replies = self.script.get(text_of(messages[start]), [])
        done = sum(message["role"] == "assistant" for message in messages[start:])
        says = replies[done] if done < len(replies) else Says("Done.")
        for event in filter(None, openai_events(says, body | {"stream_options": {"include_usage": True}})):
            if isinstance(event, dict):
                if "usage" in event:
                    event["usage"]["total_tokens"] = 15
                event |= {
                    "id": f"r{len(self.bodies)}",
                    "object": "chat.completion.chunk",
                    "created": 1,
                    "model": "m",
                }
                event = f"data: {json.dumps(event)}\n\n".encode()
            yield event

    async def handle(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            request = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = int(request.split(b"content-length:")[1].split(b"\r\n")[0])
            body = json.loads(await reader.readexactly(length))
            writer.write(head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"}))
            for event in self.events(body):
                if event == "hang":
                    await reader.read()
                    self.dropped.set()
                if isinstance(event, str):
                    break
                writer.write(b"%x\r\n%b\r\n" % (len(event), event))
            else:
                writer.write(b"0\r\n\r\n")
        writer.close()


@asynccontextmanager
async def serving(script):
    model = Model(script)
    server = await asyncio.start_server(model.handle, "127.0.0.1", 0)
    model.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    try:
        yield model
    finally:
        server.close()
    assert not model.illegal
