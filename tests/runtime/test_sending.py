"""Busy policies, keys, and messages that are refused."""

import pytest
import trio

import kernel
from tests.runtime.agents import echo, run
from tests.support import first, whole_log


async def test_queued_turns_run_in_order(boot):
    async with boot(echo) as k:
        session = await k.session("s")
        ids = [await session.send(text) for text in ("hang", "one", "two")]
        assert [turn.status for turn in (await session.snapshot()).turns] == ["running", "queued", "queued"]
        await session.cancel(ids[0])
        assert (await session.wait(ids[2])).text == "two"
        assert [e.turn_id for e in await whole_log(session) if isinstance(e, kernel.TurnStarted)] == ids


async def test_reject_refuses_only_while_busy(boot):
    async with boot(echo) as k:
        session = await k.session("s")
        turn_id = await session.send("hang", if_busy="reject")
        with pytest.raises(kernel.SessionBusy) as caught:
            await session.send("no", if_busy="reject")
        assert (caught.value.code, caught.value.recoverable) == ("session_busy", True)
        await session.cancel(turn_id)
        assert (await run(session, "yes", if_busy="reject")).text == "yes"


async def test_interrupt_runs_next_and_keeps_the_queue(boot):
    seen = {}

    async def agent(turn):
        seen[turn.input] = [past.input for past in await turn.history()]
        await echo(turn)

    async with boot(agent) as k:
        session = await k.session("s")
        running, queued = await session.send("hang"), await session.send("queued")
        urgent = await session.send("urgent", if_busy="interrupt")
        await session.wait(queued)
        ends = [(e.turn_id, e.status) for e in await whole_log(session) if isinstance(e, kernel.TurnEnded)]
        assert ends == [(running, "cancelled"), (urgent, "completed"), (queued, "completed")]
        assert (seen["urgent"], seen["queued"]) == (["hang"], ["hang", "urgent"])


async def test_steering_is_read_or_else_becomes_a_turn(boot):
    async def agent(turn):
        if turn.input == "go":
            await turn.confirm("first")
            await turn.say(repr(await turn.inbox()) + repr(await turn.inbox()))
            await turn.confirm("second")

    async with boot(agent) as k:
        session = await k.session("s")
        turn_id = await session.send("go", if_busy="steer")
        for prompt, text in (("first", "read"), ("second", "unread")):
            ask = await first(session, kernel.AskOpened, prompt=prompt)
            assert await session.send(text, if_busy="steer", key=text) == turn_id
            await session.answer(ask.ask_id, True)
        record = await session.wait(turn_id)
        assert (record.text, record.steering) == ("['read'][]", ["read"])
        for text in ("read", "unread"):
            assert await session.send(text, if_busy="steer", key=text) == turn_id
        assert [turn.input for turn in (await session.snapshot()).turns] == ["go", "unread"]


async def test_a_key_is_one_turn_at_once_later_and_after_a_restart(boot):
    ids = []

    async def send(session):
        ids.append(await session.send("hello", key="k", if_busy="reject"))

    for _ in range(2):
        async with boot(echo) as k:
            session = await k.session("s")
            async with trio.open_nursery() as nursery:
                for _ in range(5):
                    nursery.start_soon(send, session)
            await session.wait(ids[0])
            with pytest.raises(kernel.KeyConflict, match="other text"):
                await session.send("goodbye", key="k")
            assert len(set(ids)) == len((await session.snapshot()).turns) == 1
            assert await (await k.session("other")).send("hello", key="k") != ids[0]


async def test_a_full_queue_refuses_but_can_still_be_interrupted(boot):
    async with boot(echo, limits=kernel.Limits(queued_turns=2)) as k:
        session = await k.session("s")
        for text in ("hang", "hang too", "waiting"):
            await session.send(text)
        for policy in ("queue", "steer"):
            with pytest.raises(kernel.LimitExceeded, match="queue is full"):
                await session.send("more", if_busy=policy)
        assert (await run(session, "urgent", if_busy="interrupt")).text == "urgent"


async def test_a_turn_takes_only_so_much_steering_because_one_commit_may_hand_it_all_on(boot):
    async with boot(echo, limits=kernel.Limits(steering_bytes=2500)) as k:
        session = await k.session("s")
        turn_id = await session.send("hang")
        for _ in range(2):
            await session.send("x" * 1000, if_busy="steer")
        with pytest.raises(kernel.LimitExceeded, match=r"steering .* 2,500"):
            await session.send("x" * 1000, if_busy="steer")
        last = await session.send("x" * 1000)
        await session.cancel(turn_id)
        await session.wait(last)
        assert len((await session.snapshot()).turns) == 4


@pytest.mark.parametrize(
    ("text", "options", "error", "cause"),
    [
        ("a\ud800", {}, kernel.InvalidInput, "lone surrogate"),
        (b"bytes", {}, kernel.InvalidInput, "must be a string"),
        (None, {}, kernel.InvalidInput, "must be a string"),
        pytest.param("é" * 600_000, {}, kernel.LimitExceeded, "limit is 1,048,576", id="oversized"),
        ("x", {"if_busy": "later"}, kernel.InvalidInput, "if_busy"),
        ("x", {"key": ""}, kernel.InvalidInput, "the key"),
        ("x", {"metadata": {"n": float("nan")}}, kernel.InvalidInput, "metadata"),
        ("x", {"images": ["cat.png"]}, kernel.InvalidInput, "kernel.Image"),
    ],
    ids=lambda value: ascii(value)[:20],
)
async def test_a_bad_message_names_its_cause_and_changes_nothing(boot, text, options, error, cause):
    async with boot(echo) as k:
        session = await k.session("s")
        with pytest.raises(error, match=cause):
            await session.send(text, **options)
        assert (await session.snapshot()).seq == 0
        assert (await run(session)).status == "completed"


async def test_odd_text_is_kept_exactly(boot):
    text = "nul\0 '); DROP TABLE log; -- \u2028 \U0001f600 \\u0000"
    async with boot(echo) as k:
        await run(await k.session("it's; 名前"), text)
    async with boot(echo) as k:
        (turn,) = (await (await k.session("it's; 名前", create=False)).snapshot()).turns
        assert turn.input == turn.text == text
        for name in ("", "a\0b", "a\nb", "x" * 300):
            with pytest.raises((kernel.InvalidInput, kernel.LimitExceeded), match="name"):
                await k.session(name)


async def test_images_and_metadata_reach_the_turn_and_its_successors(boot):
    image, seen = kernel.Image("image/png", bytes(range(256)) * 40), []

    async def agent(turn):
        seen.append((list(turn.images), turn.metadata, [past.images for past in await turn.history()]))

    async with boot(agent) as k:
        session = await k.session("s")
        record = await run(session, images=[image], metadata={"tab": 3})
        await run(session)
        assert seen == [([image], {"tab": 3}, []), ([], None, [[image]])]
        assert await session.images(record.id) == [image]
