"""The client's supervisor, through a relay that swallows, cuts and throttles."""

import itertools
import random

import pytest
import trio
import trio.testing

import kernel
from kernel import serve
from kernel.core import codec
from kernel.net.client import connect
from kernel.net.errors import Unreachable
from kernel.stores.memory import MemoryStore
from tests.net.harness import TOKEN, agent, counted, relay_to, relayed, served
from tests.support import first, until, whole_log

RECONNECTED = ["connected", "backoff", "connecting", "connected"]


async def test_a_silent_link_is_caught_up_within_12_seconds(autojump_clock):
    async with relayed() as (k, relay), relay.connect() as client:
        session = await client.session("s")
        async with session.subscribe() as events:
            await trio.sleep(31)
            await session.info()
            relay.wires[-1].silent, began = True, trio.current_time()
            await (await k.session("s")).send("missed")
            await until(events, kernel.TurnEnded)
        # Both waits, and then the first delay in full.
        assert 10.5 <= trio.current_time() - began <= 12
        assert relay.states == RECONNECTED


async def test_an_idle_connection_is_left_alone(autojump_clock):
    async with relayed() as (_, relay), relay.connect() as client:
        await trio.sleep(3600)
        await client.session()
    assert relay.states == ["connected", "closed"]


@pytest.mark.parametrize("pair", [trio.testing.lockstep_stream_pair, trio.testing.memory_stream_pair])
async def test_a_slow_link_is_left_alone_whether_or_not_it_buffers(pair, autojump_clock):
    text = random.Random(1).randbytes(400_000).hex()
    async with relayed() as (_, relay):
        relay.pair_at_server, relay.bytes_per_second = pair, 2000
        async with relay.connect() as client:
            session = await client.session()
            assert (await session.wait(await session.send(text))).input == text
            await session.info()
            assert trio.current_time() > 500
            assert relay.states == ["connected"]


async def test_a_slow_consumer_keeps_its_connection_and_holds_little(autojump_clock):
    async with relayed() as (_, relay), relay.connect() as client:
        session = await client.session()
        async with session.subscribe() as events:
            turn_id = await session.send("flood 300")
            await trio.sleep(300)
            held = await events.batch()
            assert sum(len(getattr(event, "text", "")) for event in held) < 1_500_000
            seen = list(held)
            while not isinstance(seen[-1], kernel.TurnEnded):
                seen += await events.batch()
        assert [event.seq for event in seen] == list(range(1, len(seen) + 1))
        assert len((await session.wait(turn_id)).text) == 9_000_000
        assert relay.states == ["connected"]


async def test_a_process_that_was_busy_past_the_deadline_looks_before_it_gives_up(mock_clock):
    async with relayed() as (_, relay), relay.connect() as client:
        await trio.testing.wait_all_tasks_blocked()
        relay.before_passing = lambda wire: None if wire.pings.pop() else mock_clock.jump(6)
        relay.wires[-1].pings = [False, True]  # The ping passes at once, and the pong meets the jump.
        client.probe()
        await trio.testing.wait_all_tasks_blocked()
        relay.before_passing = lambda wire: None
        assert relay.states == ["connected"]


async def test_a_probe_on_request_finds_a_dead_link_early(autojump_clock):
    async with relayed() as (_, relay), relay.connect() as client:
        relay.wires[-1].silent = True
        for _ in range(3):
            client.probe()
            await trio.sleep(1)
        await client.session()
        assert relay.dialled_at == [0, pytest.approx(5.55)]


async def test_backoff_doubles_to_15_seconds_with_jitter(autojump_clock):
    async with relayed() as (_, relay), relay.connect(jitter=random.Random(0).random):
        relay.server = None
        relay.cut()
        await trio.sleep(120)
    gaps = [later - earlier for earlier, later in itertools.pairwise(relay.dialled_at)]
    for gap, most in zip(gaps, [0.5, 1, 2, 4, 8, 15, 15, 15], strict=False):
        assert most / 2 < gap <= most
    assert len(set(gaps)) == len(gaps) > 8


async def test_backoff_resets_only_once_a_connection_has_lasted(autojump_clock):
    async with relayed() as (_, relay), relay.connect() as client:
        waits = []
        for lifetime in (1, 1, 1, 30):
            await trio.sleep(lifetime)
            relay.cut()
            began = trio.current_time()
            await client.session()
            waits.append(trio.current_time() - began)
    assert waits == [0.5, 1, 2, 0.5]


async def test_many_reports_of_one_loss_cause_one_reconnect(autojump_clock):
    async with relayed() as (_, relay), relay.connect() as client, trio.open_nursery() as nursery:
        session = await client.session()
        turn_id = await session.send("confirm")
        for _ in range(20):
            nursery.start_soon(session.wait, turn_id)
        await trio.sleep(1)
        old = await client._supervisor.channel(0)
        relay.cut()
        await trio.sleep(1)
        old.report("late news of the old connection")
        await trio.sleep(1)
        assert relay.states == RECONNECTED
        await session.cancel(turn_id)


async def test_a_refused_token_blocks_and_raises_until_a_probe(autojump_clock):
    tokens = {"t": "ann"}
    async with relayed(authorize=tokens.get) as (_, relay), relay.connect(token="t") as client:
        session = await client.session()
        async with session.subscribe() as events:
            del tokens["t"]
            relay.cut()
            with pytest.raises(kernel.NotAuthorized):
                await anext(events)
        with pytest.raises(kernel.NotAuthorized):
            await session.send("hi")
        await trio.sleep(600)
        assert (client.state, len(relay.wires)) == ("blocked", 2)
        tokens["t"] = "ann"
        client.probe()
        await session.send("hi")


async def test_calls_give_up_on_a_server_that_stays_away_and_work_when_it_is_back(autojump_clock):
    async with relayed() as (_, relay), relay.connect(patience=20) as client:
        session = await client.session()
        turn_id = await session.send("confirm")
        server, relay.server = relay.server, None
        relay.cut()
        for call in (lambda: session.send("hi"), lambda: session.wait(turn_id)):
            began = trio.current_time()
            with pytest.raises(Unreachable, match="nothing is listening"):
                await call()
            assert trio.current_time() - began == 20
        relay.server = server
        assert [turn.id for turn in (await session.snapshot()).turns] == [turn_id]


async def test_a_call_gives_up_on_a_server_that_drops_it_every_time(autojump_clock):
    async with relayed() as (_, relay), relay.connect(patience=20) as client:
        relay.before_passing = lambda wire: client.state == "connected" and wire.scope.cancel()
        with pytest.raises(Unreachable), trio.fail_after(60):
            await client.session()
        assert relay.states.count("connected") > 3


async def test_polling_with_timeouts_loses_nothing_across_cuts(autojump_clock):
    async with relayed() as (_, relay), relay.connect() as client:
        session, seen = await client.session(), []
        async with session.subscribe() as events:
            await session.send("count 100 0.1")
            for poll in itertools.count():
                if poll % 150 == 20:
                    relay.cut()
                with trio.move_on_after(0.03):
                    seen.append(await anext(events))
                    if isinstance(seen[-1], kernel.TurnEnded):
                        break
        assert seen == await whole_log(session)
        assert len(relay.wires) > 2


async def test_a_client_rides_through_a_deploy(autojump_clock):
    store, done = MemoryStore(), []

    async def chat(relay):
        async with relay.connect() as client:
            session = await client.session("s")
            turn_id = await session.send("confirm")
            ask = await first(session, kernel.AskOpened)
            await trio.sleep(5.1)  # The kernel has stopped, and the server has not.
            await session.answer(ask.ask_id, True)
            done.append(await session.wait(turn_id))

    async with relay_to(None) as relay:
        for _ in range(2):
            async with served(store=store, listeners=[]) as (k, relay.server):
                if not relay.wires:
                    relay.nursery.start_soon(chat, relay)
                await trio.sleep(20 if relay.wires else 5)
                await k.close()
                await trio.sleep(2)
    assert [(turn.text, turn.attempts) for turn in done] == [("approved", 2)]


async def test_a_cursor_that_the_store_never_issued_is_an_error(autojump_clock):
    async with relayed() as (_, relay), relay.connect() as client:
        session = await client.session("s")
        with pytest.raises(kernel.InvalidCursor):
            async with session.subscribe(after=1):
                pass
        async with session.subscribe() as events, served(listeners=[]) as (other, relay.server):
            # Another store, whose session of this name is further along.
            await (await other.session("s")).send("hi")
            relay.cut()
            with pytest.raises(kernel.UnknownSession):
                await anext(events)


async def test_an_unknown_event_is_passed_over_and_a_misshapen_one_is_an_error(autojump_clock, monkeypatch):
    monkeypatch.delitem(codec._CLASSES, "text_added")
    async with relayed() as (_, relay), relay.connect() as client:
        session = await client.session()
        assert (await session.wait(await session.send("hi"))).status == "completed"
        monkeypatch.setitem(codec._CLASSES, "text_added", kernel.CallOpened)
        with pytest.raises(kernel.InvalidInput, match="newer than this client"), trio.fail_after(100):
            await session.wait(await session.send("hi"))
        assert relay.states == ["connected"]


async def test_closing_the_client_wakes_its_callers(autojump_clock):
    async def wait(session, turn_id):
        with pytest.raises(kernel.KernelClosed):
            await session.wait(turn_id)

    async with relayed() as (k, relay), trio.open_nursery() as nursery:
        async with relay.connect() as client:
            session = await client.session("s")
            nursery.start_soon(wait, session, await session.send("confirm"))
            await trio.sleep(1)
        await trio.sleep(100)
        assert (await (await k.session("s")).snapshot()).status == "waiting"


async def test_a_cut_at_any_point_of_a_conversation_repeats_and_loses_nothing():
    async with served() as (k, server), relay_to(server) as relay:
        url = await relay.listen()
        for point in itertools.count():
            clients, passed = [], itertools.count()

            def hurry(state, clients=clients):
                if state == "backoff":
                    clients[0].probe()

            relay.before_passing = lambda wire: None
            async with connect(url, token=TOKEN, on_state=hurry) as client:
                clients.append(client)
                wires = len(relay.wires)
                relay.before_passing = lambda wire, n=point, passed=passed: next(passed) == n and relay.cut()
                session, seen = await client.session(), []
                async with session.subscribe() as events:
                    turn_id = await session.send("confirm")
                    queued = await session.send("never")
                    await session.cancel(queued)
                    async for event in events:
                        seen.append(event)
                        if isinstance(event, kernel.AskOpened):
                            await session.answer(event.ask_id, True)
                        elif isinstance(event, kernel.TurnEnded) and event.turn_id == turn_id:
                            break
                assert (await session.wait(turn_id)).text == "approved"
                await session.fork(turn_id, name=f"copy {point}")
                local = await k.session(session.name)
                assert seen == await whole_log(local)
                assert [turn.input for turn in (await local.snapshot()).turns] == ["confirm", "never"]
                assert len(await k.sessions(limit=1000)) == 2 * (point + 1)
                if len(relay.wires) == wires:
                    break
    assert point > 12


@pytest.mark.parametrize("name", ["copy", None])
async def test_a_fork_whose_reply_is_lost_is_made_once_even_across_a_restart(name, autojump_clock):
    store, forks = MemoryStore(), []

    async def fork(relay):
        async with relay.connect() as client:
            session = await client.session("s")
            turn_id = (await session.wait(await session.send("hi"))).id
            relay.wires[-1].reading = trio.Event()
            forks.append(await session.fork(turn_id, name=name))
            with pytest.raises(kernel.SessionExists):
                await session.fork(turn_id, name=forks[0].name)

    async with relay_to(None) as relay:
        for seconds in (1, 30):
            async with served(store=store, listeners=[]) as (k, relay.server):
                if not relay.wires:
                    relay.nursery.start_soon(fork, relay)
                await trio.sleep(seconds)
                names = {info.name for info in await k.sessions()}
                assert len(names) == 2
    assert names == {"s", forks[0].name}


async def test_a_server_restarted_on_its_port_is_found_again():
    async with kernel.open_kernel(agent, store=":memory:") as k, trio.open_nursery() as nursery:
        stop, stopped = trio.Event(), trio.Event()

        async def first_server(task_status):
            async with serve(k, token=TOKEN) as server:
                task_status.started(server)
                await stop.wait()
            stopped.set()

        server = await nursery.start(first_server)
        async with connect(server.url, token=TOKEN) as client:
            session = await client.session()
            turn_id = await session.send("count 20 0.01")
            stop.set()
            await stopped.wait()
            async with serve(k, token=TOKEN, port=server.port):
                assert (await session.wait(turn_id)).text == counted(20)
