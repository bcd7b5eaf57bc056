"""Faults between a node and PostgreSQL."""

import logging

import pytest
import trio

import kernel
from kernel.stores.postgres import store as postgres
from kernel.testing import check_log
from tests.postgres import query, shared_server
from tests.stores.test_contract import creation, row
from tests.support import eventually, first, until, whole_log

pytestmark = pytest.mark.parametrize("url", ["postgres"], indirect=True)


async def about_to_start_a_tool(rig, trap):
    """A turn whose next commit, which meets `trap`, holds the start of a call."""
    a = await rig.boot("a")
    session = await a.session("s")
    turn = await session.send("wait:g effect:once")
    a.link.set_trap(trap)
    return a, session, turn


@pytest.mark.parametrize("trap", ["lose request", "lose reply", "swallow reply"])
async def test_a_commit_in_doubt_is_neither_doubled_nor_dropped(rig, trap, monkeypatch):
    monkeypatch.setattr(postgres, "SILENCE_SECONDS", 0.5)
    a, session, turn = await about_to_start_a_tool(rig, trap)
    rig.gates["g"].set()
    record = await session.wait(turn)
    assert a.link.sprung.is_set()
    assert (record.status, record.attempts, rig.effects) == ("completed", 1, {"once": 1})
    assert list(check_log(await whole_log(session))) == []


async def test_a_fork_whose_reply_was_lost_succeeds(rig):
    a = await rig.boot("a")
    session = await a.session("s")
    await session.wait(turn := await session.send("hello"))
    a.link.set_trap("lose reply")
    copy = await session.fork(turn, name="copy")
    assert a.link.sprung.is_set()
    assert await whole_log(copy) == await whole_log(session)


async def test_an_import_whose_last_reply_was_lost_succeeds(rig):
    async def parts():
        for name in "xyz":
            yield creation(name, [row(1)])

    a = await rig.boot("a")
    a.link.set_trap("lose reply", b"unique_violation")
    assert await a.store.insert(parts()) is None
    assert a.link.sprung.is_set()
    assert sorted(head.name for head in await a.store.heads(None, None, 9)) == ["x", "y", "z"]


async def test_a_damaged_session_harms_no_other_and_can_be_deleted(rig):
    a = await rig.boot("a")
    damaged, sound = await a.session("damaged"), await a.session("sound")
    await damaged.wait(await damaged.send("hello"))
    query(rig.url, "UPDATE turn_kernel.sessions SET logged = 0 WHERE name = 'damaged'")
    turn = await sound.send("wait:g")
    with pytest.raises(kernel.StoreError, match="corrupt"):
        await damaged.send("again")
    rig.gates["g"].set()
    assert ((await sound.wait(turn)).attempts, a.healthy) == (1, True)
    await damaged.delete()
    assert [info.name for info in await a.sessions()] == ["sound"]


async def test_a_follower_on_another_node_hears_each_piece_without_polling(rig):
    rig.lease = 600
    a, b = await rig.boot("a"), await rig.boot("b")
    await (await a.session("s")).send("say:one wait:1 say:two wait:2 say:three wait:3")
    with trio.fail_after(60):
        async with (await b.session("s")).subscribe(after=0) as events:
            for gate, text in enumerate(["one", "two", "three"], 1):
                await until(events, kernel.TextAdded, text=text)
                rig.gates[str(gate)].set()


async def test_a_slow_fork_holds_up_no_turn(rig, monkeypatch):
    monkeypatch.setattr(postgres, "SILENCE_SECONDS", 600)
    a = await rig.boot("a")
    session = await a.session("s")
    await session.wait(turn := await session.send("hello"))
    a.link.set_trap("swallow reply")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(session.fork, turn)
        await a.link.sprung.wait()
        with trio.fail_after(20):
            assert (await session.wait(await session.send("meanwhile"))).status == "completed"
        nursery.cancel_scope.cancel()


async def test_a_send_that_landed_unheard_is_one_turn_though_another_node_took_it(rig, nursery):
    rig.shorten_lease()
    a, b = await rig.boot("a"), await rig.boot("b")
    here, there = await a.session("s"), await b.session("s")
    a.link.set_trap("stall reply")

    async def thaw_after_takeover():
        await first(there, kernel.TurnEnded)
        a.link.disconnect()
        a.link.reconnect()

    nursery.start_soon(thaw_after_takeover)
    turn = await here.send("effect:once")
    assert [(t.id, t.text) for t in (await here.snapshot()).turns] == [(turn, "b")]
    assert rig.effects == {"once": 1}


@pytest.mark.parametrize(("trap", "runs"), [("stall request", 1), ("stall reply", 0)])
async def test_a_node_frozen_in_mid_commit_blocks_nobody_and_wakes_to_start_nothing(rig, trap, runs):
    rig.shorten_lease()
    a, here, turn = await about_to_start_a_tool(rig, trap)
    there = await (await rig.boot("b")).session("s")
    rig.gates["g"].set()
    record = await there.wait(turn)
    assert (record.attempts, record.calls[0].status) == (2, "completed" if runs else "interrupted")
    a.link.reconnect()
    await here.wait(await here.send("awake"))
    assert rig.effects["once"] == runs


async def test_nodes_ride_out_a_database_crash(rig, caplog):
    caplog.set_level(logging.DEBUG)
    server = shared_server()
    a, b = await rig.boot("a"), await rig.boot("b")
    there = await b.session("s")
    turn = await (await a.session("s")).send("slow:g confirm effect:after")
    await rig.gates["in g"].wait()
    async with there.subscribe(after=0) as events:
        try:
            await trio.to_thread.run_sync(server.crash)
            rig.gates["g"].set()
            await eventually(lambda: not a.healthy and not b.healthy)
        finally:
            await trio.to_thread.run_sync(server.start)
        await there.answer((await first(there, kernel.AskOpened)).ask_id, True)
        record, log = await there.wait(turn), await whole_log(there)
        assert [await anext(events) for _ in log] == log
    assert (record.status, record.attempts, record.text) == ("completed", 1, "a")
    await eventually(lambda: a.healthy and b.healthy)
    assert "waiting for the store" in caplog.text
    assert server.password not in caplog.text


async def test_a_turn_is_cut_off_when_its_node_was_last_seen_not_when_it_last_wrote(rig):
    rig.shorten_lease()
    a = await rig.boot("a")
    await (await a.session("s")).send("confirm")
    there = await (await rig.boot("b")).session("s")
    ask = await first(there, kernel.AskOpened)
    query(rig.url, "UPDATE turn_kernel.sessions SET alive_at = alive_at - 25 * 3600")
    a.link.disconnect()
    await there.answer(ask.ask_id, True)
    assert (await there.wait(ask.turn_id)).status == "completed"


async def test_a_store_that_cannot_write_stops_the_kernel(url):
    with pytest.raises(kernel.StoreError, match="log"):
        async with kernel.open_kernel(lambda turn: turn.say("hi"), store=url) as k:
            session = await k.session()
            query(url, "DROP TABLE turn_kernel.log")
            await session.set_directory(".")


async def test_a_node_that_renews_but_cannot_commit_is_unhealthy_and_says_why(rig, nursery, caplog):
    a = await rig.boot("a")
    session = await a.session("s")
    a.link.admit_none()
    a.link.set_trap("lose request")
    nursery.start_soon(session.send, "effect:once")
    await eventually(lambda: not a.healthy)
    assert "waiting for the store" in caplog.text
    a.link.reconnect()
    await first(session, kernel.TurnEnded)
    await eventually(lambda: a.healthy)
