"""An agent's own cancel scope strikes, it tries again, and a restart replays what it did."""

import pytest
import trio

import kernel
from kernel.testing import Simulation, check_log
from tests.runtime.agents import raised, recording


def play(work, *, answers=(), steer=(), restart=True, seed=0):
    """What `work` returns in each attempt. The kernel crashes when it first asks "Done?" or "Crash?"."""
    results, answers, steer = [], list(answers), list(steer)

    async def agent(turn):
        if turn.input == "go":
            results.append(await work(turn))
            await turn.confirm("Done?")

    with Simulation(seed) as sim:
        node = sim.boot(agent)
        session = sim.run(sim.run(node.ready).session, "s")
        sim.run(session.send, "go")
        for _ in range(20):
            if steer:
                sim.run(lambda session=session: session.send(steer.pop(0), if_busy="steer"))
            sim.advance(5)
            for ask in sim.run(session.snapshot).asks:
                if ask.prompt not in ("Done?", "Crash?"):
                    sim.run(session.answer, ask.id, answers.pop(0))
                elif restart:
                    node.crash()
                    session, restart = sim.run(sim.run(sim.boot(agent).ready).session, "s"), False
                else:
                    sim.run(session.answer, ask.id, True)
        assert not list(check_log(sim.logs["s"]))
        assert sim.run(session.snapshot).turns[0].status == "completed"
        return results, [turn.input for turn in sim.run(session.snapshot).turns[1:]]


async def insist(operation, seconds=1):
    with trio.move_on_after(seconds):
        return await operation()
    return await operation()


def slow_at_first(runs, **options):
    @kernel.tool(**options)
    async def slow():
        runs.append(None)
        await trio.sleep(2 * (len(runs) == 1))

    return slow


def inside(sort, turn, body):
    if sort == "step":
        return turn.step("work", lambda: body(turn))
    if sort == "tool":

        async def work():
            return await body(turn)

        return turn.call(kernel.Tool(work, idempotent=True))
    return turn.delegate(body, "x", name="helper", key="work" if sort == "keyed" else None)


@pytest.mark.parametrize("sort", ["step", "delegate"])
def test_the_retry_of_cancelled_work_does_not_repeat_its_finished_calls(sort):
    ledger = []

    async def body(turn):
        await turn.call(recording(ledger), {"what": "pay"})
        await trio.sleep(2)

    play(lambda turn: insist(lambda: inside(sort, turn, body)), restart=False)
    assert ledger == ["pay"]


@pytest.mark.parametrize("sort", ["step", "delegate"])
def test_a_restart_does_not_run_the_try_that_was_cancelled(sort):
    ledger = []

    async def body(turn):
        await turn.step("start", lambda: 0)
        await trio.sleep(2 if turn.attempt == 1 else 0)
        await turn.call(recording(ledger), {"what": "pay"})
        await turn.confirm("Crash?")

    play(lambda turn: insist(lambda: inside(sort, turn, body)))
    assert ledger == ["pay"]


def test_an_ask_that_was_given_up_and_asked_again_replays_its_answer():
    ledger = []

    async def work(turn):
        for order in "AB":
            if await insist(lambda: turn.confirm("Pay the next order?"), 1 if turn.attempt == 1 else 60):
                await turn.call(recording(ledger), {"what": order})
        return list(ledger)

    results, _ = play(work, answers=[True, False, False])
    assert results == [["A"], ["A"]]


def test_an_ask_that_was_given_up_does_not_pass_on_a_deadline_that_is_over():
    async def work(turn):
        with trio.move_on_after(1):
            await turn.confirm("Sure?", timeout=10)
        await trio.sleep(11)
        return await turn.confirm("Sure?", timeout=10)

    async def only_the_retry(turn):
        return await (work(turn) if turn.attempt == 1 else turn.confirm("Sure?", timeout=10))

    assert play(only_the_retry, answers=[True])[0] == [True, True]


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_cancel_does_not_hide_a_replayed_timeout(idempotent, seed):
    runs, outcomes = [], []
    slow = slow_at_first(runs, timeout=1, idempotent=idempotent)

    async def work(turn):
        async def cancel():
            nursery.cancel_scope.cancel()

        if turn.attempt == 2:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(cancel)
                outcomes.append(await raised(turn.call(slow)))
        if len(outcomes) < turn.attempt:
            outcomes.append(await raised(turn.call(slow)))

    play(work, answers=[True], seed=seed)
    assert outcomes == ["OutcomeUnknown"] * 2 and len(runs) == 1


def test_a_cancelled_tool_meets_the_same_timeouts_when_it_is_retried_as_in_a_replay():
    slow, seen = slow_at_first([], timeout=0.1, idempotent=True), []

    async def body(turn):
        outcome = await raised(turn.call(slow))
        await trio.sleep(2 if turn.attempt == 1 else 0)
        seen.append(outcome)
        await turn.confirm("Crash?")

    play(lambda turn: insist(lambda: inside("tool", turn, body)))
    assert len(seen) > 1 and len(set(seen)) == 1


@pytest.mark.parametrize("sort", ["step", "tool"])
def test_a_cancel_in_a_replay_does_not_change_what_the_inbox_gave(sort):
    ledger = []

    async def body(turn):
        await trio.sleep(2)
        await turn.call(recording(ledger), {"what": "+".join(await turn.inbox())})
        await trio.sleep(5)
        await turn.confirm("Crash?")

    play(
        lambda turn: insist(lambda: inside(sort, turn, body), 99 if turn.attempt == 1 else 1),
        steer=["one", "two"],
    )
    assert ledger == ["one"]


def test_a_step_that_is_cancelled_does_not_lose_what_it_read():
    async def body(turn):
        await trio.sleep(0.5)
        texts = await turn.inbox()
        await trio.sleep(2)
        return texts

    results, _ = play(lambda turn: insist(lambda: inside("step", turn, body)), steer=["one"], restart=False)
    assert results == [["one"]]


def test_messages_that_a_cancelled_replay_never_reaches_become_turns():
    async def body(turn):
        await trio.sleep(2)
        await turn.inbox()
        await turn.confirm("Crash?")

    async def work(turn):
        with trio.move_on_after(99 if turn.attempt == 1 else 1):
            await inside("step", turn, body)

    assert play(work, steer=["one"])[1] == ["one"]


@pytest.mark.parametrize("sort", ["delegate", "keyed"])
def test_an_approval_does_not_carry_over_to_the_reported_call_of_a_retried_sub_agent(sort):
    ledger = []

    async def external(turn):
        call_id = await turn.report_call("1", "pay", status="pending")
        if await turn.confirm("Pay?", call_id=call_id):
            await turn.report_call("1", "pay", status="running")
            ledger.append("pay")
            await trio.sleep(9)

    play(lambda turn: insist(lambda: inside(sort, turn, external), 7), answers=[True, False], restart=False)
    assert ledger == ["pay"]


@pytest.mark.parametrize("seed", range(4))
def test_text_is_not_taken_back_by_a_try_that_was_cancelled(seed):
    async def speaker(turn):
        async def cancel():
            nursery.cancel_scope.cancel()

        await turn.say("abcd")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel)
            return await turn.unsay(1)
        await turn.unsay(1)

    assert play(lambda turn: inside("delegate", turn, speaker), restart=False, seed=seed)[0] == ["abc"]
