"""Slow, silent and greedy peers, and things too large for one message."""

import json
import random

import pytest
import trio
import trio.testing
from trio_websocket import ConnectionClosed

import kernel
from kernel.net.client import connect
from kernel.net.errors import Unreachable
from kernel.net.server import encoding
from kernel.net.server.connection import Protocol
from kernel.net.wire import WHOLE_BYTES
from tests.net.harness import TOKEN, agent, on_hosts, raw, relayed, request, served
from tests.net.mounted import mount


def buffered(server):
    return sum(link.outbox._size for link in server._heartbeats)


async def events_until_done(client):
    events = []
    while not (params := (await client.receive())["params"]).get("done"):
        events += params["events"]
    return events + params["events"]


async def test_a_stalled_subscriber_holds_little_delays_nobody_and_catches_up(autojump_clock):
    async with relayed() as (k, relay):
        session, client = await k.session("s"), await relay.raw()
        relay.wires[-1].reading = trio.Event()
        await client.send("send", session="s", text="flood 300", subscribe=True)
        await trio.sleep(30)
        assert (await session.snapshot()).status == "idle"
        assert 0 < buffered(relay.server) <= k.limits.outbox_bytes + WHOLE_BYTES + 10
        relay.wires[-1].reading.set()
        await client.receive()
        events = await events_until_done(client)
        assert [event["seq"] for event in events] == list(range(1, (await session.info()).seq + 1))


async def test_a_socket_that_fills_up_loses_and_reorders_nothing():
    async with served() as (k, server), raw(server) as client:
        session = await k.session("s")
        turn_id = (await client.call("send", session="s", text="flood 500", subscribe=True))["turn_id"]
        text = (await session.wait(turn_id)).text
        await trio.testing.wait_all_tasks_blocked(0.05)
        assert buffered(server) > 0
        assert "".join(event.get("text", "") for event in await events_until_done(client)) == text


async def test_a_peer_that_talks_and_never_reads_is_dropped(autojump_clock):
    async with relayed() as (_, relay):
        client = await relay.raw()
        relay.wires[-1].reading = trio.Event()
        with pytest.raises(ConnectionClosed):
            for _ in range(80):
                await client.socket.pong()
                await trio.sleep(1)
        assert trio.current_time() > 60


async def test_a_dead_peer_is_reaped_and_a_quiet_one_is_kept(autojump_clock):
    async with relayed() as (k, relay):
        await k.session("s")
        quiet, dead = await relay.raw(), await relay.raw()
        await dead.call("subscribe", session="s")
        relay.wires[-1].silent = True
        await relay.wires[-1].closed_by_server.wait()
        assert 60 <= trio.current_time() <= 65
        assert not k._hub.watched
        await trio.sleep(600)
        assert await quiet.call("ping") is None


async def test_a_client_that_never_pings_survives_a_long_download(autojump_clock):
    async with relayed() as (k, relay):
        session, client = await k.session("s"), await relay.raw()
        turn_id = await session.send("flood 30")
        relay.bytes_per_second = 1500
        await client.call("subscribe", session="s", turn=turn_id)
        assert (await events_until_done(client))[-1]["type"] == "turn_ended"
        assert trio.current_time() > 500


async def test_a_connection_past_its_rate_is_slowed_and_no_other_is(autojump_clock):
    async with relayed(limits=kernel.Limits(requests_per_second=2)) as (_, relay):
        async with relay.connect() as greedy, relay.connect() as modest, trio.open_nursery() as nursery:
            for _ in range(100):
                nursery.start_soon(greedy.sessions)
            await trio.sleep(1)
            await modest.sessions()
            assert trio.current_time() == 1
        assert 48 <= trio.current_time() <= 51
        assert "backoff" not in relay.states


async def test_only_so_many_requests_are_in_hand_at_once(autojump_clock):
    running, release = [], trio.Event()

    def begin(connection):
        async def work():
            running.append(None)
            await release.wait()

        async def receive(message):
            connection.spawn(work)

        return receive

    limits = kernel.Limits(open_requests=5)
    async with relayed(limits=limits, protocol=Protocol("/", begin)) as (_, relay):
        client = await relay.raw()
        for _ in range(20):
            await client.send("work")
        await trio.sleep(100)
        assert len(running) == 5
        release.set()
        await trio.sleep(1)
        assert len(running) == 20


async def test_a_fault_in_a_protocol_closes_that_connection_alone(caplog):
    async def receive(message):
        raise RuntimeError("a private detail")

    async with (
        served(protocol=Protocol("/other", lambda connection: receive)) as (_, server),
        raw(server) as native,
        raw(server, path="/other") as other,
    ):
        with pytest.raises(ConnectionClosed):
            await other.call("anything")
        assert (other.socket.closed.code, other.socket.closed.reason) == (1011, "internal_error")
        assert await native.call("ping") is None
    assert "a private detail" in caplog.text


async def test_connections_are_limited():
    async with served(limits=kernel.Limits(connections=1)) as (_, server), raw(server):
        with pytest.raises(Unreachable, match="too many connections: the limit is 1"):
            async with connect(server.url, token=TOKEN):
                pass


@pytest.mark.parametrize("name", ["open_requests", "requests_per_second"])
def test_a_limit_that_would_let_no_request_through_is_refused(name):
    with pytest.raises(kernel.InvalidInput, match=name):
        kernel.Limits(**{name: 0})


async def test_no_stored_size_makes_a_long_message():
    async with served() as (k, server), raw(server, max_message_size=WHOLE_BYTES) as client:
        session = await k.session("s")
        record = await session.wait(await session.send('produce 😀"é\\ 200000'))
        await client.send("result", session="s", call_id=record.calls[0].id)
        parts = [(await client.receive())["params"]]
        while not parts[-1]["last"]:
            parts.append((await client.receive())["params"])
        assert [part["index"] for part in parts] == list(range(len(parts)))
        assert json.loads("".join(part["text"] for part in parts))["result"] == '😀"é\\' * 200_000
        (reply,) = await client.exchange([request(9, "result", session="s", call_id=record.calls[0].id)])
        assert reply["error"]["data"]["code"] == "limit_exceeded"


async def test_large_things_at_once_all_arrive_whole():
    awkward = "".join(random.Random(2).choices('\0"\\😀a', k=500_000))
    async with served() as (k, server), connect(server.url, token=TOKEN) as client:
        remote, local = await client.session("s"), await k.session("s")
        turns = [await remote.send(text) for text in (awkward, "flood 100", "produce x 30000000")]
        call_id = (await local.wait(turns[-1])).calls[0].id

        async def same(read):
            assert await read(remote) == await read(local)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(same, lambda session: session.snapshot())
            nursery.start_soon(same, lambda session: session.result(call_id))
            for turn_id in turns:
                nursery.start_soon(same, lambda session, id=turn_id: session.wait(id))


async def test_leaving_the_server_flushes_outboxes_and_waits_for_no_stalled_peer(autojump_clock):
    async with relayed() as (k, relay):
        await k.session("s")
        async with kernel.serve(k, token=TOKEN, listeners=[]) as relay.server:
            late, stalled = await relay.raw(), await relay.raw()
            for wire, client in zip(relay.wires, (late, stalled), strict=True):
                wire.reading = trio.Event()
                for _ in range(3):
                    await client.send("ping")
                    await trio.testing.wait_all_tasks_blocked()
            assert buffered(relay.server)
            relay.wires[0].reading.set()
        assert trio.current_time() == 0.5
        assert [(await late.receive())["id"] for _ in range(3)] == [1, 2, 3]
        with pytest.raises(ConnectionClosed):
            await late.receive()
        assert late.socket.closed.code == 1001


@on_hosts("uvicorn")
async def test_a_request_over_the_web_servers_own_limit_fails_and_is_not_sent_for_ever():
    async with (
        kernel.open_kernel(agent, store=":memory:") as k,
        mount(k, "uvicorn", message_bytes=10_000) as server,
        connect(server.url, token=server.token) as client,
    ):
        session = await client.session()
        with pytest.raises(kernel.LimitExceeded, match="web server's limit"):
            await session.send("x" * 20_000)
        assert (await session.wait(await session.send("hi"))).text == "echo hi"
        with pytest.raises(kernel.NotAuthorized, match="ends in a slash"):
            async with connect(server.url.rstrip("/"), token=server.token):
                pass


async def test_an_event_is_encoded_once_however_many_watch_it(autojump_clock, monkeypatch):
    encoded, encode = [], encoding.event_to_json
    monkeypatch.setattr(encoding, "KEPT_EVENTS", 10**6)  # Earlier tests may have nearly filled it.
    monkeypatch.setattr(encoding, "KEPT_BYTES", 10**9)
    monkeypatch.setattr(encoding, "event_to_json", lambda event: encoded.append(event) or encode(event))
    async with relayed() as (k, relay):
        sessions, client = [await k.session(name) for name in "abc"], await relay.raw()
        for name in "abc" * 5:
            await client.call("subscribe", session=name)
        async with trio.open_nursery() as nursery:
            for session in sessions:
                nursery.start_soon(session.send, "hi")
        await trio.sleep(1)
        assert len(encoded) == sum([(await session.info()).seq for session in sessions])
