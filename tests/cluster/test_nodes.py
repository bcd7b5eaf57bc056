"""Any node serves any session, and the survivors carry on a lost node's turns."""

from functools import partial

import pytest
import trio
import trio.testing

import kernel
from kernel.testing import check_log
from tests.support import eventually, first, until, whole_log

from .rig import Address

in_memory = pytest.mark.parametrize("url", ["memory"], indirect=True)


async def owned_by_a(rig, text="effect:before confirm effect:after", **options):
    """Two nodes, their references to one session, and its turn, which waits on an ask at the first."""
    a, b = await rig.boot("a", **options), await rig.boot("b", **options)
    here, there = await a.session("s"), await b.session("s")
    turn = await here.send(text)
    return a, b, here, there, turn, await first(there, kernel.AskOpened)


async def test_a_non_owner_sends_answers_cancels_and_watches(rig, clock):
    _, _, here, there, turn, ask = await owned_by_a(rig, "ask confirm")
    async with there.subscribe(after=0) as events:
        image = kernel.Image(data=b"\x89PNG\r\n\x1a\n" + bytes(200_000), media_type="image/png")
        queued = await there.send("\0 'é' effect:queued", key="k", metadata=Address("Oslo"), images=[image])
        assert await there.send("\0 'é' effect:queued", key="k", images=[image]) == queued
        doomed = await there.send("effect:doomed")
        await there.cancel(doomed)
        await there.answer(ask.ask_id, Address("Bergen"))
        await there.answer(ask.ask_id, {"city": "Bergen"})
        await until(events, kernel.AskOpened, prompt="Go on?")
        await there.cancel(turn)
        await until(events, kernel.TurnEnded, turn_id=queued)
    turns = (await there.snapshot()).turns
    assert [(t.status, t.text) for t in turns] == [
        ("cancelled", "Bergen"),
        ("completed", "a"),
        ("cancelled", ""),
    ]
    assert (turns[1].metadata, await there.images(queued)) == ({"city": "Oslo"}, [image])
    assert rig.effects == {"queued": 1}
    assert await whole_log(there) == await whole_log(here)


async def test_a_non_owner_raises_the_owners_errors(rig, clock):
    _, _, here, there, _, ask = await owned_by_a(rig, "ask", limits=kernel.Limits(queued_turns=1))
    await here.send("one", key="k")
    for kind, attempt in {
        kernel.SessionBusy: lambda s: s.send("x", if_busy="reject"),
        kernel.KeyConflict: lambda s: s.send("two", key="k"),
        kernel.LimitExceeded: lambda s: s.send("x"),
        kernel.UnknownTurn: lambda s: s.cancel("nothing"),
        kernel.StaleAsk: lambda s: s.answer("nothing", True),
        kernel.InvalidAnswer: lambda s: s.answer(ask.ask_id, {"city": 7}),
        kernel.DirectoryNotAllowed: lambda s: s.set_directory("/"),
    }.items():
        with pytest.raises(kind) as local:
            await attempt(here)
        with pytest.raises(kind) as forwarded:
            await attempt(there)
        assert forwarded.value.to_json() == local.value.to_json()


async def test_an_idle_session_is_held_by_nobody(rig, clock):
    nodes = {label: await rig.boot(label) for label in "ab"}
    for label in "abba":
        session = await nodes[label].session("s")
        assert (await session.wait(await session.send("hello"))).text == label


async def test_racing_nodes_make_one_session_and_one_turn_for_each_key(rig, clock):
    nodes, turns = [await rig.boot(label) for label in "abc"], {}

    async def client(k):
        session = await k.session("s")
        for key in map(str, range(15)):
            turn = await session.send(f"effect:{key}", key=key)
            assert turns.setdefault(key, turn) == turn
        await session.wait(turn)

    async with trio.open_nursery() as nursery:
        for k in nodes:
            nursery.start_soon(client, k)
    assert rig.effects == dict.fromkeys(turns, 1)
    assert list(check_log(await whole_log(await nodes[0].session("s")))) == []


async def test_a_booting_node_leaves_live_turns_alone(rig, clock):
    rig.shorten_lease()
    a = await rig.boot("a")
    session = await a.session("s")
    turn = await session.send("slow:g")
    await rig.gates["in g"].wait()
    await rig.boot("b")
    rig.gates["g"].set()
    record = await session.wait(turn)
    assert (record.status, record.attempts, record.text) == ("completed", 1, "a")


async def test_a_stopped_nodes_turns_move_at_once(rig, clock):
    rig.lease = 600  # So that neither its end nor a poll can be what moves them.
    a, _, _, there, turn, ask = await owned_by_a(rig)
    await a.close()
    began = trio.current_time()
    assert (await first(there, kernel.AttemptEnded)).cause == "shutdown"
    await first(there, kernel.TurnStarted, attempt=2)
    assert rig.url or trio.current_time() == began
    await there.answer(ask.ask_id, True)
    assert (await there.wait(turn)).text == "b"
    assert rig.effects == {"before": 1, "after": 1}


async def test_a_command_for_a_draining_node_waits_for_its_successor(rig, clock, nursery):
    a, b = await rig.boot("a", limits=kernel.Limits(drain_seconds=0.3)), await rig.boot("b")
    await (await a.session("s")).send("slow:g")
    await rig.gates["in g"].wait()
    there = await b.session("s")
    nursery.start_soon(a.close)
    await eventually(lambda: not a.healthy)
    assert (await there.wait(await there.send("next"))).text == "b"


async def test_a_silent_node_loses_the_turn_and_starts_nothing_more_for_it(rig, clock):
    rig.shorten_lease()
    a, _, here, there, turn, ask = await owned_by_a(rig, "effect:before confirm wait:g effect:after")
    await there.answer(ask.ask_id, True)
    a.link.disconnect()
    began = trio.current_time()
    queued = await there.send("effect:queued")
    assert rig.url or trio.current_time() - began < 10
    assert not a.healthy
    rig.gates["g"].set()
    a.link.reconnect()
    record = await here.wait(turn)
    assert (record.status, record.attempts, record.text) == ("completed", 2, "b")
    await here.wait(queued)
    assert rig.effects == {"before": 1, "after": 1, "queued": 1}
    await eventually(lambda: a.healthy)
    assert (await here.wait(await here.send("again"))).text == "a"
    assert list(check_log(await whole_log(here))) == []


async def test_a_node_that_lost_a_quiet_session_lets_go_of_it(rig, clock):
    rig.shorten_lease()
    a, _, here, there, turn, ask = await owned_by_a(rig)
    a.link.disconnect()
    await first(there, kernel.TurnStarted, attempt=2)
    await there.answer(ask.ask_id, True)
    await there.wait(turn)
    a.link.reconnect()
    await eventually(lambda: not a._actors)
    assert (await here.wait(await here.send("free", if_busy="reject"))).text == "a"


async def test_an_outage_longer_than_a_lease_costs_no_turn_anything(rig, clock, nursery):
    rig.shorten_lease()
    a, b = await rig.boot("a"), await rig.boot("b")
    here, there = await a.session("s"), await b.session("s")
    turn = await here.send("slow:g history effect:after")
    reader = await (await a.session("reader")).send("wait:h history")
    await rig.gates["in g"].wait()
    for k in (a, b):
        k.link.disconnect()
    acknowledged = []

    async def send():
        acknowledged.append(await there.send("effect:later"))

    nursery.start_soon(send)
    rig.gates["g"].set()
    rig.gates["h"].set()
    await trio.sleep(1.5 * rig.lease)
    assert (a.healthy, b.healthy, acknowledged, rig.effects) == (False, False, [], {})
    # The first node back finds the other's lease long over, and must still give it time.
    b.link.reconnect()
    await eventually(lambda: b.healthy)
    a.link.reconnect()
    for record in (await there.wait(turn), await (await b.session("reader")).wait(reader)):
        assert (record.status, record.attempts, record.text) == ("completed", 1, "a")
    await eventually(lambda: acknowledged)
    await there.wait(acknowledged[0])
    assert rig.effects == {"after": 1, "later": 1}


async def test_closing_wakes_a_caller_who_waits_on_a_silent_owner(rig, clock, nursery):
    a, b, _, there, turn, _ = await owned_by_a(rig)
    a.link.disconnect()
    held, _ = hold_letters(b.store)

    async def close_soon():
        await eventually(lambda: held)
        await b.close()

    nursery.start_soon(close_soon)
    with pytest.raises(kernel.KernelClosed):
        await there.cancel(turn)


async def test_deleting_through_a_non_owner_ends_the_owners_subscribers(rig, clock):
    _, _, here, there, _, _ = await owned_by_a(rig)
    async with here.subscribe() as events:
        await there.delete()
        with pytest.raises(kernel.UnknownSession):
            await until(events, kernel.TurnAccepted)
    assert rig.effects == {"before": 1}


@in_memory
async def test_lost_notifications_only_delay(rig, clock):
    a, b, _, there, turn, ask = await owned_by_a(rig, "confirm wait:g")
    a.store.deaf = b.store.deaf = True
    with trio.fail_after(25):
        async with there.subscribe() as events:
            with trio.move_on_after(10):  # Until it has nothing left to look up.
                await anext(events)
            await there.answer(ask.ask_id, True)
            await until(events, kernel.AskSettled)
            await a.close()
            rig.gates["g"].set()
            await until(events, kernel.TurnEnded)
    assert (await there.wait(turn)).text == "b"


@in_memory
@pytest.mark.parametrize("loser", ["asker", "owner"])
async def test_a_lost_letter_is_sent_again_and_acts_once(rig, clock, loser):
    a, b, _, there, _, _ = await owned_by_a(rig)
    store = (b if loser == "asker" else a).store
    for command in (partial(there.send, "once"), partial(there.set_directory, ".")):
        store.post = lambda *letter: delattr(store, "post")
        await command()
        assert "post" not in vars(store)
    assert sum(isinstance(event, kernel.DirectoryChanged) for event in await whole_log(there)) == 1
    assert [turn.input for turn in (await there.snapshot()).turns[1:]] == ["once"]


def hold_letters(store):
    """Keep back what `store` posts. Returns those letters, and the way to deliver one."""
    held, post = [], store.post
    store.post = lambda *letter: held.append(letter)
    return held, post


async def test_a_node_that_lost_a_session_gives_no_errors_from_what_it_remembers(rig, clock, nursery):
    rig.shorten_lease()
    a, _, here, there, turn, ask = await owned_by_a(rig, "confirm ask")
    a.link.disconnect()
    await there.answer(ask.ask_id, True)
    unheard_of = await first(there, kernel.AskOpened, prompt="Where?")
    a.link.reconnect()
    await here.answer(unheard_of.ask_id, Address("Oslo"))
    assert (await there.wait(turn)).text == "Oslob"


@in_memory
async def test_a_letter_for_an_earlier_owner_is_void(rig, clock, tmp_path):
    (tmp_path / "old").mkdir()
    a, b, here, there, turn, _ = await owned_by_a(rig, "confirm", roots=[tmp_path])
    held, deliver = hold_letters(b.store)
    a.link.disconnect()
    await there.set_directory("old")
    await there.set_directory(".")
    await there.cancel(turn)
    a.link.reconnect()
    await here.send("wait:g")
    deliver(*held[0])
    await trio.sleep(rig.lease)
    assert (await there.snapshot()).directory == str(tmp_path)


@in_memory
async def test_a_letter_that_was_overtaken_by_its_repeat_is_void(rig, clock, nursery, tmp_path):
    (tmp_path / "old").mkdir()
    _, b, _, there, _, _ = await owned_by_a(rig, roots=[tmp_path])
    held, deliver = hold_letters(b.store)

    async def let_later_ones_through():
        await eventually(lambda: held)
        del b.store.post

    nursery.start_soon(let_later_ones_through)
    await there.set_directory("old")
    await there.set_directory(".")
    deliver(*held[0])
    await trio.sleep(rig.lease)
    assert (await there.snapshot()).directory == str(tmp_path)


@in_memory
async def test_commands_keep_their_order_when_they_must_be_repeated(rig, clock):
    a, _, _, there, _, _ = await owned_by_a(rig)
    a.link.disconnect()
    texts = [str(number) for number in range(20)]
    async with trio.open_nursery() as nursery:
        for text in texts:
            nursery.start_soon(there.send, text)
            await trio.testing.wait_all_tasks_blocked()
    assert [turn.input for turn in (await there.snapshot()).turns[1:]] == texts


async def test_an_error_in_any_text_is_forwarded(rig, clock):
    _, _, _, there, _, ask = await owned_by_a(rig, "picky")
    with pytest.raises(kernel.InvalidAnswer) as raised:
        await there.answer(ask.ask_id, Address("Oslo"))
    assert raised.value.errors == {"city": "\0\udcff"}
