"""Subscriptions, snapshots and streamed text."""

import pytest
import trio
import trio.testing

import kernel
from tests.runtime.agents import echo, raised, run
from tests.support import first, until, whole_log


async def test_subscriptions_start_where_they_are_told(boot):
    async with boot(echo) as k:
        session = await k.session("s")
        old = await run(session, "one")
        seq = (await session.snapshot()).seq
        async with session.subscribe() as now, session.subscribe(after=1) as replay:
            await run(session, "two")
            assert (await anext(now)).seq == seq + 1
            assert [(await anext(replay)).seq for _ in range(2 * seq - 1)] == list(range(2, 2 * seq + 1))
        async with session.subscribe(turn=old.id) as events:
            assert [event.seq async for event in events] == list(range(1, seq + 1))
        async with session.subscribe(turn=old.id, after=seq + 1) as events:
            assert [event async for event in events] == []
        for options, error in (({"after": 999}, kernel.InvalidCursor), ({"turn": "x"}, kernel.UnknownTurn)):
            with pytest.raises(error):
                async with session.subscribe(**options):
                    pass


async def test_a_wait_that_times_out_loses_nothing(boot):
    async with boot(echo) as k:
        session = await k.session("s")
        async with session.subscribe() as events:
            for _ in range(2):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(events.__anext__)
                    await trio.testing.wait_all_tasks_blocked()
                    nursery.cancel_scope.cancel()
            await session.send("one")
            assert (await anext(events)).seq == 1


async def test_a_stalled_subscriber_holds_up_nobody_and_misses_nothing(boot):
    async with boot(echo, limits=kernel.Limits(subscriber_bytes=1000)) as k:
        session = await k.session("s")
        async with session.subscribe() as stalled:
            for number in range(40):
                await run(session, f"{number:x<30000}")
            log = await whole_log(session)
            assert [await anext(stalled) for _ in log] == log


async def test_a_lagging_subscriber_never_sees_a_later_session_of_the_same_name(boot):
    async with boot(echo) as k:
        old = await k.session("s")
        await run(old, "mine")
        async with old.subscribe(after=0) as events:
            await old.delete()
            await run(await k.session("s"), "theirs")
            with pytest.raises(kernel.UnknownSession):
                await until(events, kernel.TurnAccepted, input="theirs")
        with pytest.raises(kernel.UnknownSession):
            await old.send("hello")


async def test_the_callers_own_exception_comes_back_plain(boot):
    with pytest.raises(KeyError):
        async with boot(echo) as k, (await k.session("s")).subscribe():
            raise KeyError


async def test_snapshots_page_backward_and_always_show_the_open_asks(boot):
    async def agent(turn):
        if turn.input == "3":
            await turn.confirm("Sure?")

    async with boot(agent) as k:
        session = await k.session("s")
        for number in range(7):
            await session.send(str(number))
        ask = await first(session, kernel.AskOpened)
        pages, before = [], None
        while not pages or pages[-1].more:
            pages.append(await session.snapshot(before=before, limit=3))
            before = pages[-1].turns[0].id
        assert ["".join(turn.input for turn in page.turns) for page in pages] == ["456", "123", "0"]
        assert {(page.status, page.asks[0].id) for page in pages} == {("waiting", ask.ask_id)}


async def test_first_text_goes_at_once_and_the_rest_merges(autojump_clock):
    async def agent(turn):
        for _ in range(1000):
            await turn.say("x")
            await trio.sleep(0.002)

    async with kernel.open_kernel(agent, store=":memory:") as k:
        session = await k.session("s")
        await session.send("go")
        assert ((await first(session, kernel.TextAdded)).text, trio.current_time()) == ("x", 0)
        await first(session, kernel.TurnEnded)
        texts = [event.text for event in await whole_log(session) if isinstance(event, kernel.TextAdded)]
        assert "".join(texts) == "x" * 1000 and 35 <= len(texts) <= 45


async def test_an_agent_that_never_pauses_can_still_be_stopped(boot):
    async def agent(turn):
        while True:
            await turn.say("")
            await turn.think("." if turn.input == "noisy" else "")

    async with boot(agent) as k:
        session = await k.session("s")
        for text in ("silent", "noisy"):
            turn_id = await session.send(text)
            await session.cancel(turn_id)
            assert (await session.wait(turn_id)).status == "cancelled"


async def test_text_is_checked_and_can_be_taken_back(boot):
    async def agent(turn):
        await turn.think("hmm")
        await turn.say("keep \U0001f600oops")
        await turn.unsay(5, 1)
        for bad in ("\ud800", 5, "x" * 100):
            await turn.say(await raised(turn.say(bad)) + " ")

    async with boot(agent, limits=kernel.Limits(turn_characters=100)) as k:
        record = await run(await k.session("s"))
        assert (record.text, record.reasoning) == ("keep InvalidInput InvalidInput LimitExceeded ", "hm")


async def test_a_retry_shows_and_usage_outlives_a_cancel(boot):
    async def agent(turn):
        await turn.report_usage(10, 5, request=await turn.report_usage())
        await turn.report_usage()
        await turn.retry("rate limited", 3600)

    async with boot(agent) as k:
        session = await k.session("s")
        turn_id = await session.send("go")
        await first(session, kernel.RetryStarted)
        assert (await session.snapshot()).status == "retrying"
        await session.cancel(turn_id)
        assert (await session.wait(turn_id)).usage == kernel.Usage(10, 5, complete=False)
        assert (await session.snapshot()).status == "idle"
