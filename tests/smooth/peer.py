"""A client that shows every frame, and fails on any that the published client or the schemas would refuse."""

import json
import os
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

import jsonschema
import trio
from smooth_operator import types
from trio_websocket import open_websocket_url

import kernel
from kernel.smooth import PROTOCOL

AGENT_ID = "11111111-1111-1111-1111-111111111111"
TOKEN = "t"
SPEC = Path(shared, "smooth-operator") if (shared := os.environ.get("TURN_KERNEL_SHARED")) else None
PAYLOADS = {
    "Session created": (types.CreateConversationSessionResponse, "create-conversation-session"),
    "Session": (types.GetSessionResponse, "get-session"),
    "ConversationMessages": (types.GetMessagesResponse, "get-messages"),
    "Conversations": (types.ListConversationsResponse, None),
}


@cache
def _validator(name, part):
    schema = json.loads((SPEC / f"{name}.schema.json").read_text())
    if part:
        schema = {"$defs": schema["$defs"], "$ref": f"#/$defs/{part}"}
    return jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())


def conforms(value, name, part=None):
    if SPEC:
        _validator(name.replace("_", "-"), part).validate(value)


def check(frame):
    types.parse_event(frame)
    conforms(frame, f"events/{frame['type']}")
    model, schema = PAYLOADS.get(frame.get("message"), (None, None))
    if model:
        model.model_validate(frame["data"])
    if schema:
        conforms(frame["data"], f"actions/{schema}", "Response")
    if frame["type"] == "eventual_response":
        conforms(inner(frame)["response"], "actions/send-message", "GeneralAgentResponse")
    if frame["type"] == "interaction_required" and inner(frame)["kind"] in ("choices", "identity_intake"):
        conforms(inner(frame)["spec"], f"interactions/{inner(frame)['kind']}", "Spec")


def inner(frame):
    return frame["data"]["data"]


def raw(frame):
    return frame["data"]["state"]["rawResponse"]


class Peer:
    """`session` is the conversation that it last created or resumed."""

    def __init__(self, socket):
        self.socket = socket
        self.session = None

    async def send(self, action, **fields):
        known = {"sessionId": self.session} if self.session else {}
        await self.socket.send_message(json.dumps({"action": action, "requestId": "r", **known, **fields}))

    async def next(self):
        with trio.fail_after(60):
            frame = json.loads(await self.socket.get_message())
        check(frame)
        return frame

    async def expect(self, *types):
        """The last of these, which must come next."""
        for type in types:
            frame = await self.next()
            assert frame["type"] == type, frame
        return frame

    async def until(self, type):
        frames = [await self.next()]
        while frames[-1]["type"] != type:
            assert frames[-1]["type"] not in ("error", "cancelled", "eventual_response"), frames
            frames.append(await self.next())
        return frames

    async def ask(self, action, **fields):
        await self.send(action, **fields)
        return (await self.expect("immediate_response"))["data"]

    async def refused(self, action, **fields):
        await self.send(action, **fields)
        frame = await self.expect("error")
        assert frame["requestId"] == fields.get("requestId", "r")
        return frame["error"]["code"]

    async def hears_nothing(self):
        await self.send("ping")
        await self.expect("pong")

    async def create(self, **fields):
        self.session = (await self.ask("create_conversation_session", agentId=AGENT_ID, **fields))[
            "sessionId"
        ]
        return self.session

    async def begin(self, message="hi", **fields):
        await self.ask("send_message", message=message, **fields)

    async def finish(self):
        """The streamed text and the final reply."""
        frames = await self.until("eventual_response")
        (reply,) = inner(frames[-1])["response"]["responseParts"]
        return "".join(frame["token"] for frame in frames if frame["type"] == "stream_token"), reply

    async def chat(self, message="hi", **fields):
        await self.begin(message, **fields)
        return (await self.finish())[1]


@asynccontextmanager
async def serving(agent, store=":memory:", limits=None, **options):
    async with (
        kernel.open_kernel(agent, store=store, limits=limits or kernel.Limits()) as k,
        kernel.serve(k, token=TOKEN, protocol=PROTOCOL, **options) as server,
    ):
        yield k, server.url


@asynccontextmanager
async def connected(url, token=TOKEN):
    async with open_websocket_url(f"{url}/ws?token={token}", message_queue_size=10_000) as socket:
        yield Peer(socket)


@asynccontextmanager
async def talking(agent, **fields):
    """A kernel, its address, and a peer with a new conversation."""
    async with serving(agent) as (k, url), connected(url) as peer:
        await peer.create(**fields)
        yield k, url, peer


async def echo(turn):
    await turn.say(turn.input.upper())
