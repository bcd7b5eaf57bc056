"""Listing, forking, exporting, importing and deleting sessions."""

import json

import pytest

import kernel
from kernel.runtime.inspection import open_archive
from kernel.runtime.reading.copies import import_sessions
from kernel.testing import check_log
from tests.runtime.agents import echo, run
from tests.support import first, whole_log


async def keeper(turn):
    await turn.say(f"{turn.cursor} {[past.input for past in await turn.history()]}")
    await turn.save_cursor(turn.input)
    await turn.call(kernel.Tool(lambda: turn.input * 1000, name="long"))
    if turn.input == "ask":
        await turn.confirm("Sure?")


async def exported(session):
    parts = []
    await session.export(parts.append)
    return "".join(parts)


async def test_sessions_are_listed_in_pages_most_recently_active_first(boot):
    async with boot(echo) as k:
        for name in "abcde":
            await k.session(name, metadata={"name": name})
        await (await k.session("b")).send("hang on")
        one = await k.sessions(limit=3)
        both = one + await k.sessions(after=one[-1].cursor)
        assert sorted(info.metadata["name"] for info in both) == list("abcde")
        assert both == sorted(both, key=lambda info: (info.active_at, info.name), reverse=True)
        assert [(info.name, info.title) for info in both if info.busy] == [("b", "hang on")]
        assert max(info.active_at for info in both) == (await (await k.session("b")).info()).active_at
        with pytest.raises(kernel.InvalidInput, match="cursor"):
            await k.sessions(after="nonsense")


async def test_a_fork_holds_the_turns_up_to_one_and_stands_alone(boot):
    async with boot(keeper) as k:
        source = await k.session("source")
        one = await source.send("ask")
        two = await source.send("two")
        ask = await first(source, kernel.AskOpened)
        with pytest.raises(kernel.SessionBusy, match="not ended"):
            await source.fork(one)
        await source.answer(ask.ask_id, True)
        await source.wait(two)
        fork = await source.fork(one, name="fork")
        with pytest.raises(kernel.SessionExists):
            await source.fork(one, name="fork")
        await source.delete()
        assert await fork.result((await fork.wait(one)).calls[0].id) == "ask" * 1000
        assert (await run(fork)).text == "None ['ask']"
        assert list(check_log(await whole_log(fork))) == []


async def test_deleting_cancels_what_is_unfinished_and_frees_the_name(boot):
    async with boot(echo) as k:
        session = await k.session("s")
        await session.send("hang", key="k")
        await session.send("queued")
        await session.delete()
        await session.delete()
        assert await k.sessions() == []
        with pytest.raises(kernel.UnknownSession):
            await k.session("s", create=False)
        assert (await run(await k.session("s"), "new", key="k")).text == "new"


async def test_an_export_imports_whole_with_its_keys_and_open_turns(boot, tmp_path):
    async with boot(keeper) as k:
        session = await k.session("s", metadata={"a": 1})
        done = await run(session, "é\u2028" * 200, key="k", images=[kernel.Image("image/png", b"png")])
        waiting = await session.send("ask")
        ask = await first(session, kernel.AskOpened)
        text, log = await exported(session), await whole_log(session)
    async with open_archive(str(tmp_path / "copy.db"), write=True, create=True) as archive:
        assert await import_sessions(archive, text.split("\n")) == ["s"]
        with pytest.raises(kernel.SessionExists):
            await import_sessions(archive, text.split("\n"))
    async with boot(keeper, store=tmp_path / "copy.db") as k:
        session = await k.session("s", create=False)
        assert (await whole_log(session))[: len(log)] == log
        assert await session.send(done.input, key="k", images=await session.images(done.id)) == done.id
        assert await session.result(done.calls[0].id) == done.input * 1000
        assert (await session.images(done.id))[0].data == b"png"
        await session.answer(ask.ask_id, True)
        assert (await session.wait(waiting)).status == "completed"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda lines: lines[:-1], "stops at event"),
        (lambda lines: lines[1:], "line 1 .* header"),
        (lambda lines: lines[:2] + lines[3:], "line 3 .* expected event 2"),
        (lambda lines: [*lines[:2], "{", *lines[3:]], "line 3"),
        (lambda lines: [json.dumps(json.loads(lines[0]) | {"format": 3}), *lines[1:]], "version 3, newer"),
        (lambda lines: [line.replace('"whole"', '"lost"') for line in lines], "whole"),
    ],
)
async def test_a_damaged_export_is_refused_and_nothing_is_stored(damage, cause):
    async with kernel.open_kernel(keeper, store=":memory:") as k:
        session = await k.session("s")
        await run(session)
        lines = (await exported(session)).splitlines()
    async with open_archive(":memory:", write=True) as archive:
        with pytest.raises(kernel.InvalidInput, match=cause):
            await import_sessions(archive, damage(lines))
        assert await archive.sessions(None, None, 10) == []


async def test_deleting_starts_no_turn(boot):
    started = []

    async def agent(turn):
        started.append(turn.input)
        await turn.confirm("Go on?")

    async with boot(agent) as k:
        session = await k.session("s")
        await session.send("running")
        await first(session, kernel.AskOpened)
        await session.send("queued")
        await session.send("unread", if_busy="steer")
        await session.delete()
    assert started == ["running"]
