"""The transfer budget, in bytes that cross a real socket from server to client."""

import base64
import random
import zlib

import pytest
import trio
from wsproto import ConnectionType, WSConnection, events
from wsproto.extensions import PerMessageDeflate

import kernel
from kernel.net.client import connect
from tests.net.harness import TOKEN, relay_to, served

KIB = 1024
TEXT = ("The quick brown fox jumps over the lazy dog. " * 100)[:4096]


def repetitive(size, rng):
    return ("a line of output\n" * size)[:size]


def records(size, rng):
    rows = (f'{{"id":{rng.randrange(10**6)},"sku":"{rng.randbytes(4).hex()}"}},' for _ in range(size // 20))
    return "".join(rows)[:size]


def noise(size, rng):
    return base64.b64encode(rng.randbytes(size)).decode()[:size]


@pytest.mark.parametrize(("content", "budget"), [(repetitive, 5.7), (records, 7.6), (noise, 7.6)])
async def test_a_snapshot_and_a_watched_turn_fit_the_budget(content, budget, tmp_path):
    rng, made = random.Random(3), []

    @kernel.tool
    async def read(path: str, size: int) -> str:
        """Read a file."""
        made.append(content(size, rng))
        return made[-1]

    async def agent(turn):
        sizes = [1000] * 20 + [1_100_000] if turn.input == "watched" else [1000] * 5 + [900_000]
        for number, size in enumerate(sizes):
            await turn.call(read, {"path": f"src/file{number}.py", "size": size})
        for start in range(0, len(TEXT), 16):
            await turn.say(TEXT[start : start + 16])

    async with served(agent, store=tmp_path / "s.db") as (k, server), relay_to(server) as relay:
        local = await k.session("s")
        for number in range(10):
            await local.wait(await local.send(f"question {number}"))
        async with connect(await relay.listen(), token=TOKEN) as client:
            session = await client.session("s")
            snapshot = await session.snapshot()
            async with session.subscribe(after=snapshot.seq) as watched:
                await session.send("watched")
                seen = [await anext(watched)]
                while not isinstance(seen[-1], kernel.TurnEnded):
                    seen.append(await anext(watched))
            print(f"{relay.downloaded / KIB:.2f} KiB")
            assert relay.downloaded <= budget * KIB
            assert [(turn.text, len(turn.calls)) for turn in snapshot.turns] == [(TEXT, 6)] * 10
            assert "".join(event.text for event in seen if isinstance(event, kernel.TextAdded)) == TEXT
            ended = [event.call_id for event in seen if isinstance(event, kernel.CallEnded)]
            assert [await session.result(call_id) for call_id in ended] == made[-21:]


async def browser(server):
    """A stream on which compression is agreed, as a browser asks for it."""
    stream = await trio.open_tcp_stream("127.0.0.1", server.port)
    ws = WSConnection(ConnectionType.CLIENT)
    await stream.send_all(ws.send(events.Request("x", f"/?token={TOKEN}", extensions=[PerMessageDeflate()])))
    ws.receive_data(await stream.receive_some())
    assert next(ws.events()).extensions
    return stream, ws


async def next_event(stream, ws, kind):
    while True:
        for event in ws.events():
            if isinstance(event, kind):
                return event
        ws.receive_data(await stream.receive_some() or None)
        assert ws.state.name != "CLOSED"


async def test_a_pong_may_fall_inside_a_compressed_message():
    async with served() as (_, server):
        stream, ws = await browser(server)
        async with stream:
            await stream.send_all(
                ws.send(events.TextMessage('{"jsonrpc":"2.0",', message_finished=False))
                + ws.send(events.Pong())
                + ws.send(events.TextMessage('"id":1,"method":"ping"}'))
            )
            reply = await next_event(stream, ws, events.TextMessage)
            assert reply.data == '{"jsonrpc":"2.0","id":1,"result":null}'


async def test_the_message_limit_counts_inflated_bytes():
    squeezer = zlib.compressobj(wbits=-15)
    data = (squeezer.compress(b" " * 30_000_000) + squeezer.flush(zlib.Z_SYNC_FLUSH))[:-4]
    async with served() as (_, server):
        stream, ws = await browser(server)
        async with stream:
            await stream.send_all(b"\xc1\xfe" + len(data).to_bytes(2) + bytes(4) + data)
            assert (await next_event(stream, ws, events.CloseConnection)).code == 1009
