"""What a line means when events arrive around it."""

import math
from contextlib import asynccontextmanager

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import kernel
from kernel.cli.chat import Chat
from kernel.cli.transcript import Transcript
from tests.support import whole_log


async def agent(turn):
    if turn.input == "ask":
        await turn.say(f"{await turn.confirm('First?')} {await turn.confirm('Second?')}")
    elif turn.input == "wait":
        await turn.say("Pay now.")
        await turn.say(f"Got {(await turn.wait_for('paid'))['cents']}.")
    elif turn.input == "long":
        await trio.sleep_forever()


@pytest.fixture
def chatting(tmp_path):
    @asynccontextmanager
    async def chatting(*, terminal):
        send, lines = trio.open_memory_channel(math.inf)

        async def enter(*texts):
            for text in texts:
                send.send_nowait(f"{text}\n")
            await wait_all_tasks_blocked()

        async with kernel.open_kernel(
            agent, store=":memory:", roots=[tmp_path], limits=kernel.Limits(dormant_seconds=0)
        ) as k:
            session = await k.session("s")
            async with trio.open_nursery() as nursery:
                nursery.start_soon(Chat(session, Transcript(), lines.receive, terminal).run)
                await wait_all_tasks_blocked()
                yield session, enter
                nursery.cancel_scope.cancel()

    return chatting


async def turns(session):
    await wait_all_tasks_blocked()
    return [(turn.input, turn.text) for turn in (await session.snapshot()).turns]


async def test_a_script_never_runs_ahead_of_its_questions(chatting, tmp_path):
    async with chatting(terminal=False) as (session, enter):
        await enter(f"/cd {tmp_path}", "/cd /etc", "ask", "y", "n", "done")
        assert await turns(session) == [("ask", "True False"), ("done", "")]


async def test_a_scripts_line_waits_for_a_turn_that_another_client_started(chatting):
    async with chatting(terminal=False) as (session, enter):
        theirs = await session.send("long")
        await wait_all_tasks_blocked()
        await enter("mine")
        assert await turns(session) == [("long", "")]
        await session.cancel(theirs)
        assert await turns(session) == [("long", ""), ("mine", "")]


async def test_a_persons_yes_approves_only_what_they_saw(chatting, monkeypatch, tmp_path):
    reachable = trio.Event()

    async def slow(self, path):
        await reachable.wait()

    async with chatting(terminal=True) as (session, enter):
        monkeypatch.setattr(type(session), "set_directory", slow)
        await enter("ask")
        await enter(f"/cd {tmp_path}")
        # While the chat is held up, and still shows the first question, someone else answers it.
        await session.answer((await session.snapshot()).asks[0].id, False)
        await wait_all_tasks_blocked()
        await enter("y")
        reachable.set()
        await wait_all_tasks_blocked()
        assert [ask.prompt for ask in (await session.snapshot()).asks] == ["Second?"]


async def test_words_at_an_approval_deny_it_and_are_the_reason(chatting):
    async with chatting(terminal=True) as (session, enter):
        await enter("ask")
        await enter("yes, if it is cheap")
        await enter("No, too dear")
        settled = [e for e in await whole_log(session) if isinstance(e, kernel.AskSettled)]
        assert [(e.outcome, e.reason) for e in settled] == [
            ("denied", "yes, if it is cheap"),
            ("denied", "too dear"),
        ]


async def test_a_turn_that_wakes_prints_nothing_twice_and_a_scheduled_one_holds_up_no_line(chatting, capsys):
    async with chatting(terminal=True) as (session, enter):
        await session.send("later", at=4e9)
        await enter("wait")
        await enter('/signal paid {"cents": 5}')
        assert (await session.snapshot()).turns[-1].attempts == 2
    shown = capsys.readouterr().out
    assert "scheduled for 2096" in shown and "waiting for the signal paid" in shown
    assert shown.count("Pay now.") == 1 and shown.endswith("Got 5.\n> ") and "restarted" not in shown
