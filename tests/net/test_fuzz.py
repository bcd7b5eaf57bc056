"""Seeded properties of the wire: any frame gets a reply or a clean close, and every event round-trips."""

import json
import logging
import typing

import attrs
import orjson
import trio
import trio.testing
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from wsproto import ConnectionType, WSConnection
from wsproto import events as frames
from wsproto.extensions import PerMessageDeflate

import kernel
from kernel.core.codec import event_from_json, event_to_json
from kernel.core.events import EVENT_TYPES, TurnEvent
from kernel.core.rows import pack, unpack
from kernel.net.server.methods import METHODS
from tests.net.harness import TOKEN, relayed, request, upgrade


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )


INTEGERS = st.integers(-(2**63), 2**63 - 1)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
JSON = st.recursive(
    st.none() | st.booleans() | INTEGERS | FLOATS | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


def of_type(kind):
    if typing.get_origin(kind) is typing.Literal:
        return st.sampled_from(typing.get_args(kind))
    if typing.get_origin(kind) is list:
        return st.lists(of_type(typing.get_args(kind)[0]), max_size=2)
    if members := typing.get_args(kind):
        return st.one_of(map(of_type, members))
    return (
        {typing.Any: JSON, int: INTEGERS, float: FLOATS.filter(bool)}[kind]
        if kind in (typing.Any, int, float)
        else st.from_type(kind)
    )


def events_of(cls):
    fields = {field.name: of_type(field.type) for field in attrs.fields(cls)}
    if issubclass(cls, TurnEvent):
        fields["turn_id"] = st.sampled_from(["a", "b"])
    return st.builds(cls, **fields)


def identical(one, other):
    """Not ==, to which 1, 1.0 and True are the same."""
    return repr(one) == repr(other)


@seeded(60)
@given(st.tuples(*map(events_of, EVENT_TYPES)).flatmap(st.permutations), st.integers(1, 2**31))
def test_every_event_round_trips_through_the_wire_and_the_store(drawn, first):
    events = [attrs.evolve(event, seq=seq) for seq, event in enumerate(drawn, first)]
    assert identical([event_from_json(orjson.loads(orjson.dumps(event_to_json(e)))) for e in events], events)
    assert identical(unpack((row.seq, row.turn, row.data) for row in pack(events)), events)


@seeded(400)
@given(st.one_of(map(events_of, EVENT_TYPES)), st.data())
def test_a_damaged_event_is_refused_or_read_as_it_was_written(event, data):
    damaged = event_to_json(event)
    name = data.draw(st.sampled_from(sorted(damaged)))
    damaged[name] = data.draw(JSON)
    try:
        read = event_from_json(damaged)
    except kernel.InvalidInput:
        return
    assert name == "type" or identical(getattr(read, name), damaged[name])


class Faults(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.seen = []

    def emit(self, record):
        self.seen.append(self.format(record))


def simulate(scenario):
    """Run it against a server with one ended turn. The server must log no fault, and serve on afterwards."""

    async def main():
        async with relayed() as (k, relay):
            session = await k.session("s")
            record = await session.wait(await session.send("produce x 1000"))
            with trio.fail_after(200):
                await scenario(relay, {"TURN": record.id, "CALL": record.calls[0].id, "UID": session.uid})
                assert await (await relay.raw()).call("ping") is None

    logging.getLogger().addHandler(faults := Faults())
    try:
        trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    finally:
        logging.getLogger().removeHandler(faults)
    assert faults.seen == []


PLAUSIBLE = {
    "session": ["s"],
    "uid": ["UID"],
    "turn_id": ["TURN"],
    "turn": ["TURN"],
    "before": ["TURN"],
    "call_id": ["CALL"],
    "ask_id": ["CALL"],
    "if_busy": ["steer", "interrupt", "reject"],
    "after": [0, 1, "1.0 s"],
    "limit": [0, 1],
    "subscribe": [True],
    "create": [True, False],
    "position": [[0, 1], [1], []],
    "images": [[{"media_type": "image/png", "data": "AA=="}], [{"media_type": [], "data": "é"}]],
    "path": [".", "\0", "~nobody", "x" * 300],
}


@st.composite
def calls(draw):
    name = draw(st.sampled_from(sorted(METHODS)))
    method = METHODS[name]
    names = sorted(method.required) + [
        n for n in sorted(method.allowed - method.required) if draw(st.booleans())
    ]
    params = {n: draw(st.sampled_from(PLAUSIBLE.get(n, ["word"]))) for n in names}
    if names and draw(st.booleans()):
        params[draw(st.sampled_from(names))] = draw(JSON | st.integers() | st.floats())
    return name, params


@seeded(150)
@given(st.lists(calls(), min_size=5, max_size=15))
def test_any_request_gets_one_reply_and_never_an_internal_error(drawn):
    async def scenario(relay, names):
        client = await relay.raw()
        for id, (method, params) in enumerate(drawn):
            params = {
                key: names.get(value, value) if type(value) is str else value for key, value in params.items()
            }
            await client.socket.send_message(json.dumps(request(id, method) | {"params": params}))
        replies = []
        with trio.move_on_after(10):
            while True:
                replies.append(await client.receive())
        assert sorted(reply["id"] for reply in replies if "id" in reply) == list(range(len(drawn)))

    simulate(scenario)


ENVELOPES = st.fixed_dictionaries(
    {"id": JSON},
    optional={"jsonrpc": st.just("2.0") | JSON, "method": st.just("ping") | JSON, "params": JSON},
)


@seeded(100)
@given(st.lists(st.text() | (JSON | ENVELOPES | st.lists(ENVELOPES)).map(json.dumps), min_size=3, max_size=8))
def test_any_text_gets_a_reply(messages):
    async def scenario(relay, names):
        client = await relay.raw()
        for message in messages:
            replies = await client.exchange(message)
            for reply in replies if isinstance(replies, list) else [replies]:
                assert reply["jsonrpc"] == "2.0"
                assert ("result" in reply) != ("error" in reply)

    simulate(scenario)


# Any flags and opcode, under a mask that changes nothing.
FRAMES = st.builds(
    lambda head, body: bytes([head, 0x80 | len(body), 0, 0, 0, 0]) + body,
    st.sampled_from([0x00, 0x01, 0x80, 0x81, 0x82, 0x88, 0x89, 0x8A, 0xC1, 0x41]) | st.integers(0, 255),
    st.binary(max_size=20) | st.sampled_from([b"{}", b"\x03\xe8", b"\x03\xed"]),
)


@seeded(300)
@given(st.lists(FRAMES, min_size=1, max_size=5), st.binary(max_size=12), st.booleans())
def test_any_frames_get_a_reply_or_a_clean_close(drawn, tail, compress):
    async def scenario(relay, names):
        stream, ws = await relay.dial(), WSConnection(ConnectionType.CLIENT)
        offer = [PerMessageDeflate()] if compress else []
        await stream.send_all(ws.send(frames.Request("relay", f"/?token={TOKEN}", extensions=offer)))
        ws.receive_data(await stream.receive_some())
        await stream.send_all(b"".join(drawn) + tail)
        heard = list(ws.events())
        async for data in stream:
            ws.receive_data(data)
            heard += ws.events()
        # Either it said goodbye, or it kept the connection until this peer had been silent for too long.
        assert isinstance(heard[-1], frames.CloseConnection) or trio.current_time() >= 60
        assert ws.state.name == "REMOTE_CLOSING" or not isinstance(heard[-1], frames.CloseConnection)

    simulate(scenario)


@seeded(200)
@given(st.lists(st.tuples(st.integers(0, 250), st.binary(max_size=4)), min_size=1, max_size=3))
def test_any_damaged_handshake_ends_in_a_close(edits):
    head = bytearray(
        upgrade(Sec_WebSocket_Extensions="permessage-deflate; client_max_window_bits=9").encode()
    )
    for place, data in edits:
        head[place : place + 1] = data

    async def scenario(relay, names):
        stream = await relay.dial()
        await stream.send_all(head)
        answer = b"".join([data async for data in stream])
        assert answer == b"" or answer.startswith(b"HTTP/1.1 ")

    simulate(scenario)
