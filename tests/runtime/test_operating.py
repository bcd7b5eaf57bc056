"""Named agents, caps, the inbox, rewinding, retention and metrics."""

import pytest
import trio

import kernel
from tests.runtime.agents import echo, recording, run
from tests.runtime.machine import DAY, approve, settled
from tests.support import first


async def shout(turn):
    return {"said": turn.input.upper()}


async def test_a_session_keeps_the_agent_that_it_was_made_with(boot):
    async with boot({"echo": echo, "shout": shout}) as k:
        assert (await run(await k.session("a"), "hi")).text == "hi"
        await k.session("b", agent="shout")
        with pytest.raises(kernel.UnknownAgent, match="'echo', 'shout'"):
            await k.session("c", agent="whisper")
        with pytest.raises(kernel.InvalidInput, match="cannot be changed"):
            await k.session("a", agent="shout")
    async with boot({"shout": shout}) as k:
        assert (await run(await k.session("b"), "hi")).output == {"said": "HI"}
        assert {info.name: info.agent for info in await k.sessions()} == {"a": "echo", "b": "shout"}
        with pytest.raises(kernel.UnknownAgent):
            await (await k.session("a")).send("hi")


async def test_a_turn_whose_agent_is_missing_waits_for_a_kernel_that_has_it(machine):
    async def confirming(turn):
        return await turn.confirm("Sure?")

    async with machine.boot({"old": confirming}) as session:
        turn_id = await session.send("go")
    async with machine.boot({"new": echo}) as session:
        await approve(session)
        assert (await settled(session)).turns[0].status == "running"
    async with machine.boot({"new": echo, "old": confirming}) as session:
        assert (await session.wait(turn_id)).output is True


class Crowd:
    """An agent that notes who starts, and how many work at once."""

    def __init__(self):
        self.order, self.working, self.most = [], 0, 0

    async def __call__(self, turn):
        if turn.input == "ask":
            await turn.confirm("Sure?")
        self.order.append(turn.principal)
        self.working += 1
        self.most = max(self.most, self.working)
        await trio.sleep(1)
        self.working -= 1


async def send_many(k, principal, count, text="go"):
    sessions = [await k.session(principal=principal) for _ in range(count)]
    for session in sessions:
        await session.send(text)
    return sessions


async def test_a_busy_principal_starves_nobody(machine, autojump_clock):
    async with machine.boot(crowd := Crowd(), limits={"running_turns": 2}):
        await send_many(machine.kernel, "hog", 20)
        await send_many(machine.kernel, "ann", 1)
        await trio.sleep(20)
    assert (len(crowd.order), crowd.most) == (21, 2) and crowd.order.index("ann") < 4


async def test_each_principal_has_a_cap_of_their_own(machine, autojump_clock):
    async with machine.boot(crowd := Crowd(), limits={"running_turns_per_principal": 2}):
        for principal in ("ann", "bob"):
            await send_many(machine.kernel, principal, 5)
        await trio.sleep(20)
    assert (len(crowd.order), crowd.most) == (10, 4)


@pytest.mark.parametrize("rested", [0, 100])
async def test_waiting_turns_hold_no_place_and_queue_for_one_again(machine, autojump_clock, rested):
    async with machine.boot(crowd := Crowd(), limits={"running_turns": 2}):
        sessions = await send_many(machine.kernel, "ann", 6, "ask")
        await trio.sleep(rested)
        for session in sessions:
            await approve(session)
        await trio.sleep(20)
    assert (len(crowd.order), crowd.most) == (6, 2)


async def test_a_turn_that_sends_and_waits_cannot_deadlock_on_the_cap(machine):
    async def agent(turn):
        if turn.input == "outer":
            return (await run(await machine.kernel.session(), "inner")).status

    async with machine.boot(agent, limits={"running_turns": 1}) as session:
        assert (await run(session, "outer")).output == "completed"


async def test_the_inbox_and_the_statuses(boot):
    async def agent(turn):
        await (turn.sleep(DAY) if turn.input == "sleep" else turn.confirm(turn.input))

    async with boot(agent) as k:
        for name in ("a", "b", "c", "sleep"):
            session = await k.session(name)
            await session.send(name)
            await first(session, kernel.WaitOpened if name == "sleep" else kernel.AskOpened)
    async with boot(agent) as k:
        page = await k.asks(limit=2)
        asks = page + await k.asks(after=page[-1].cursor)
        assert sorted((ask.session, ask.prompt) for ask in asks) == [("a", "a"), ("b", "b"), ("c", "c")]
        session = await k.session(page[0].session)
        await session.answer(page[0].id, True)
        await session.wait(page[0].turn_id)
        assert await k.asks() == asks[1:]
        listed = [
            len(await k.sessions(status=status)) for status in ("idle", "running", "waiting", "sleeping")
        ]
        assert listed == [1, 0, 2, 1]


async def test_a_title_and_metadata_can_be_updated(boot):
    async def agent(turn):
        return turn.session_metadata

    async with boot(agent) as k:
        session = await k.session("s", metadata={"plan": "free"})
        await session.update(title="Kettle")
        await session.update(metadata={"plan": "paid"})
    async with boot(agent) as k:
        session = await k.session("s")
        assert (await run(session)).output == {"plan": "paid"}
        info = await session.info()
        assert (info.title, info.metadata) == ("Kettle", {"plan": "paid"})


async def test_a_rewind_frees_keys_and_the_cursor_and_the_log_keeps_everything(boot):
    async def agent(turn):
        cursor = turn.cursor
        await turn.save_cursor(turn.input)
        await echo(turn)
        return [cursor, *(each.input for each in await turn.history())]

    async with boot(agent) as k:
        session = await k.session("s")
        turns = [await run(session, text, key=text) for text in "abc"]
        busy = await session.send("hang")
        with pytest.raises(kernel.SessionBusy):
            await session.rewind(turns[1].id)
        await session.cancel(busy)
        for text in ("B", "BB"):
            await session.rewind(turns[1].id)
            await session.rewind(turns[1].id)
            turns[1] = await run(session, text, key="b")
            assert turns[1].output == [None, "a"] and await session.send(text, key="b") == turns[1].id
        assert [turn.input for turn in (await session.snapshot()).turns] == ["a", "BB"]
        assert (await session.wait(turns[2].id)).text == "c"


async def test_a_regenerated_turn_needs_approval_to_repeat_an_effect(machine):
    ledger = []

    async def agent(turn):
        await turn.call(recording(ledger, name="look", idempotent=True), {"what": "look"})
        await turn.call(recording(ledger), {"what": "pay"})

    async with machine.boot(agent) as session:
        turn_id = (await run(session)).id
        for value in (False, True):
            await session.rewind(turn_id)
            turn_id = await session.send("go")
            assert "rewound" in (await approve(session, value=value)).prompt
            await session.wait(turn_id)
        await run(session)
    assert ledger == ["look", "pay", "look", "look", "pay", "look", "pay"]


async def test_retention_deletes_only_what_has_been_idle(machine, autojump_clock):
    async def agent(turn):
        if turn.input == "wait":
            await turn.sleep(3 * DAY)

    async def names():
        return sorted(info.name for info in await machine.kernel.sessions())

    async with machine.boot(agent, retention=DAY) as session:
        await run(session)
        await (await machine.kernel.session("sleeper")).send("wait")
        await (await machine.kernel.session("planned")).send("go", at=machine.now() + 9 * DAY)
        await trio.sleep(0.9 * DAY)
        assert await names() == ["planned", "s", "sleeper"]
        await trio.sleep(2.9 * DAY)
        assert await names() == ["planned", "sleeper"]
        await trio.sleep(0.3 * DAY)
        assert await names() == ["planned"]


async def test_metrics(machine):
    async def agent(turn):
        await turn.report_usage(10, 3)
        await turn.call(recording([], confirm=turn.input == "ask"), {"what": "it"})

    async with machine.boot(agent) as session:
        await run(session)
        for text in ("ask", "queued"):
            await session.send(text)
        await settled(session)
        lines = (await machine.kernel.metrics()).splitlines()
    for line in (
        'turns_total{status="completed"} 1.0',
        'tokens_total{kind="input"} 10.0',
        'unfinished_turns{state="waiting"} 1.0',
        'unfinished_turns{state="queued"} 1.0',
        'call_seconds_count{tool="effect"} 1.0',
    ):
        assert f"turn_kernel_{line}" in lines


async def test_a_key_stands_for_its_images_and_files_too(boot):
    async def agent(turn):
        return [file.name for file in turn.files] + [len(turn.images)]

    image, file = (
        kernel.Image("image/png", b"one"),
        kernel.File("Q1\u202freport.pdf", "application/pdf", b"%PDF"),
    )
    async with boot(agent) as k:
        session = await k.session("s")
        record = await run(session, key="k", images=[image], files=[file])
        assert (record.output, await session.files(record.id)) == ([file.name, 1], [file])
        assert await session.send("go", key="k", images=[image], files=[file]) == record.id
        for other in (
            {"images": [kernel.Image("image/png", b"two")], "files": [file]},
            {"images": [image]},
            {},
        ):
            with pytest.raises(kernel.KeyConflict):
                await session.send("go", key="k", **other)
