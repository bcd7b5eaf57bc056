"""A dormant session belongs to no node, and whatever it waits for wakes it once, on any."""

import pytest
import trio

import kernel
from kernel.core.errors import NoRunningTurn, NotAuthorized
from kernel.testing import check_log
from tests.support import eventually, first, until, whole_log

from .rig import Address

pytestmark = pytest.mark.parametrize(
    "url", ["memory", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)
FORGETFUL = kernel.Limits(dormant_seconds=0)
kept_or_forgotten = pytest.mark.parametrize("limits", [kernel.Limits(), FORGETFUL], ids=["kept", "forgotten"])


async def falls_dormant(k, text, name="s", **options):
    session = await k.session(name, **options)
    turn = await session.send(f"dormant {text}")
    while (await k.store.head(name)).wake_at == 0:
        await trio.sleep(0.01)
    return session, turn


async def wakes(session):
    log = await whole_log(session)
    assert list(check_log(log)) == []
    assert not any(isinstance(event, kernel.AttemptEnded) for event in log)
    return sum(isinstance(event, kernel.TurnStarted) and event.wake for event in log)


@kept_or_forgotten
@pytest.mark.parametrize("cause", ["answer", "signal", "cancel"])
async def test_a_command_wakes_it_where_it_arrives_though_its_last_node_is_silent(rig, clock, cause, limits):
    rig.lease = 600
    a, b = await rig.boot("a", limits=limits), await rig.boot("b")
    wait = "signal:paid" if cause == "signal" else "confirm"
    here, turn = await falls_dormant(a, f"effect:before {wait} effect:after")
    a.link.disconnect()
    there = await b.session("s")
    with trio.fail_after(60):
        if cause == "answer":
            (ask,) = await b.asks()
            await there.answer(ask.id, True)
        elif cause == "signal":
            await there.signal("paid", 7)
        else:
            await there.cancel(turn)
        record = await there.wait(turn)
    assert record.text == {"answer": "b", "signal": "7b", "cancel": ""}[cause]
    a.link.reconnect()
    assert (await here.wait(await here.send("next"))).text == "a"
    assert rig.effects == ({"before": 1} if cause == "cancel" else {"before": 1, "after": 1})
    assert (await wakes(here), await a.asks()) == (cause != "cancel", [])


@kept_or_forgotten
async def test_one_answer_and_one_signal_sent_through_every_node_act_once(rig, clock, limits):
    nodes = [await rig.boot(label, limits=limits) for label in "abc"]
    session, turn = await falls_dormant(nodes[0], "confirm effect:approved signal:paid effect:paid")
    (ask,) = await nodes[2].asks()

    async def act(k):
        await (own := await k.session("s")).answer(ask.id, True)
        await own.signal("paid", key="once")

    async with trio.open_nursery() as nursery:
        for k in nodes:
            nursery.start_soon(act, k)
    assert (await session.wait(turn)).status == "completed"
    assert rig.effects == {"approved": 1, "paid": 1}
    assert await wakes(session) <= 2


@pytest.mark.parametrize("fate", ["stays", "stops", "is cut off"])
async def test_timers_and_scheduled_messages_fire_once_and_never_early(rig, clock, fate):
    rig.shorten_lease()
    a, b, _ = [await rig.boot(label) for label in "abc"]
    due, turns = rig.now() + 1, {}
    for name in map(str, range(10)):
        turns[name] = await (await a.session(name)).send(f"dormant sleep:1 effect:{name}")
        turns[f"+{name}"] = await (await a.session(f"+{name}")).send(f"effect:+{name}", at=due)
    if fate == "stops":
        await a.close()
    elif fate == "is cut off":
        await first(await a.session("9"), kernel.WaitOpened)
        a.link.disconnect()
    await eventually(lambda: rig.effects)
    assert rig.now() >= due - 0.001  # The log keeps milliseconds.
    for name, turn in turns.items():
        assert (await (await b.session(name)).wait(turn)).status == "completed"
    a.link.reconnect()
    for name in turns:
        assert list(check_log(await whole_log(await b.session(name)))) == []
    assert rig.effects == dict.fromkeys(turns, 1)


async def test_a_deploy_neither_writes_nor_runs_a_dormant_turn(rig, clock):
    a, texts = await rig.boot("a"), ["confirm", "sleep:99999", "signal:paid"]
    for text in texts:
        await falls_dormant(a, text, text)
    await (await a.session("later")).send("hello", at=rig.now() + 99999)
    before = await a.store.heads(None, None, 9)
    b = await rig.boot("b")
    await a.close()
    c = await rig.boot("c")
    await b.close()
    assert await c.store.heads(None, None, 9) == before
    assert rig.attempts == {f"dormant {text}": 1 for text in texts}
    assert [info.name for info in await c.sessions(status="waiting")] == ["confirm"]


async def test_a_node_runs_only_its_own_agents_and_passes_on_the_rest_at_once(rig, clock):
    rig.lease = 600  # So that no poll can be what finds the work.
    a, b = await rig.boot("a", ["sales"], limits=FORGETFUL), await rig.boot("b", ["support"])
    _, turn = await falls_dormant(a, "confirm effect:sold", agent="sales")
    there = await b.session("s")
    with trio.fail_after(60):
        await there.answer((await b.asks())[0].id, True)
        assert (await there.wait(turn)).text == "a"
        assert (await there.wait(await there.send("again"))).text == "a"
        turn = await there.send("wait:g")
        await first(there, kernel.TurnStarted, turn_id=turn)
        await a.close()
        rig.gates["g"].set()
        await rig.boot("c", ["support", "sales"])
        assert (await there.wait(turn)).text == "c"
    assert rig.effects == {"sold": 1}


async def test_an_answer_that_only_another_nodes_agent_can_judge_is_judged_there(rig, clock):
    a, b = await rig.boot("a", ["sales"], limits=FORGETFUL), await rig.boot("b", ["support"])
    await falls_dormant(a, "picky effect:fooled", agent="sales")
    there, (ask,) = await b.session("s"), await b.asks()
    async with there.subscribe() as events:
        await there.answer(ask.id, Address("Oslo"))
        await until(events, kernel.AskOpened, ask_id=ask.id)
    assert not rig.effects


async def test_every_new_command_reaches_an_owner_with_who_sent_it(rig, clock):
    a, b = await rig.boot("a"), await rig.boot("b")
    turn = await (await a.session("s")).send("refund signal:paid")
    there, customer = await b.session("s"), await b.session("s", principal="ann")
    ask = await first(there, kernel.AskOpened)
    assert (await b.store.head("s")).holder == a.store.node
    with pytest.raises(NotAuthorized):
        await customer.answer(ask.ask_id, True)
    await there.update(title="Refund", metadata=Address("Oslo"))
    file = kernel.File("a.txt", "text/plain", b"\0hi")
    later = await there.send("later", at=rig.now() + 99999, files=[file])
    staff = await b.session("s", principal="bo", roles=["staff"])
    await staff.answer(ask.ask_id, True, reason="less", args={"amount": 3}, always=True)
    assert list((await there.snapshot()).allowed) == ["refund"]
    await first(there, kernel.WaitOpened)
    await there.revoke("refund")
    with pytest.raises(kernel.SessionBusy):
        await there.rewind(turn)
    with pytest.raises(NotAuthorized):
        await customer.signal("paid")
    await there.signal("paid", Address("Bergen"))
    assert (await there.wait(turn)).text == "3 {'city': 'Bergen'}a"
    with pytest.raises(NoRunningTurn):
        await there.signal("paid")
    assert await there.files(later) == [file]
    await there.cancel(later)
    await there.rewind(turn)
    info, snapshot = await there.info(), await there.snapshot()
    assert (info.title, info.metadata, list(snapshot.allowed)) == ("Refund", {"city": "Oslo"}, [])
    assert turn not in [record.id for record in snapshot.turns]


async def test_retention_on_any_node_spares_what_another_left_waiting(rig, clock):
    a = await rig.boot("a")
    await falls_dormant(a, "confirm", "dormant")
    await (await a.session("running")).send("wait:g")
    await (await a.session("scheduled")).send("hello", at=rig.now() + 99999)
    idle = await a.session("idle")
    await idle.wait(await idle.send("hello"))
    async with idle.subscribe() as events:
        for label in "bc":
            await rig.boot(label, retention=0.05)
        with pytest.raises(kernel.UnknownSession):
            await anext(events)
    assert sorted(info.name for info in await a.sessions()) == ["dormant", "running", "scheduled"]
