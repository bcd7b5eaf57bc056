"""Turns that only wait: for a person, a timer or a signal."""

import math
import random

import pytest
import trio

import kernel
from kernel.runtime.reading import turns
from tests.runtime.agents import Address, echo, raised, recording, run
from tests.runtime.machine import DAY, approve, settled
from tests.support import first, whole_log


async def patient(turn):
    await turn.say(str(await turn.confirm("Sure?", timeout=None)))


async def delegating(turn):
    await turn.say(await turn.delegate(patient, "", name="helper"))


async def in_a_nursery(turn):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(patient, turn)


async def in_an_idempotent_tool(turn, idempotent=True):
    async def ask():
        await patient(turn)

    await turn.call(kernel.Tool(ask, idempotent=idempotent))


@pytest.mark.parametrize("crash", [True, False])
@pytest.mark.parametrize("agent", [patient, delegating, in_a_nursery, in_an_idempotent_tool])
async def test_a_dormant_turn_costs_nothing_at_a_deploy_and_is_never_given_up(
    machine, autojump_clock, agent, crash
):
    async with machine.boot(agent, crash=crash) as session:
        turn_id = await session.send("go")
        (ask,) = (await settled(session)).asks
        commits = machine.commits
    for _ in range(5):
        machine.time += 30 * DAY
        async with machine.boot(agent, crash=crash, max_attempts=2):
            assert not machine.kernel._actors and await machine.kernel.asks() == [ask]
    assert machine.commits == commits
    async with machine.boot(agent, max_attempts=2) as session:
        await session.answer(ask.id, True)
        record = await session.wait(turn_id)
        assert (record.status, record.text, record.attempts) == ("completed", "True", 2)


async def test_it_leaves_memory_after_a_while_and_wakes_with_the_same_result(machine, autojump_clock):
    ledger = []

    async def agent(turn):
        await turn.report_usage(10, 20)
        await turn.say(turn.prompt + await turn.call(recording(ledger, confirm=True), {"what": "it"}))

    async with machine.boot(agent) as session:
        turn_id = await session.send("go: ")
        await settled(session, 59)
        assert machine.kernel._actors
        await settled(session, 2)
        assert not machine.kernel._actors
        await approve(session)
        record = await session.wait(turn_id)
        assert (record.text, record.attempts, record.usage, ledger) == (
            "go: did it",
            2,
            kernel.Usage(10, 20),
            ["it"],
        )
        assert (await first(session, kernel.TurnStarted, attempt=2)).wake


async def with_a_timeout(turn):
    with trio.move_on_after(1e9):
        await patient(turn)


async def with_a_task_at_work(turn):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.sleep_forever)
        await patient(turn)
        nursery.cancel_scope.cancel()


async def with_an_external_call(turn):
    await turn.report_call("1", "shell", status="pending")
    await patient(turn)


@pytest.mark.parametrize("agent", [with_a_timeout, with_a_task_at_work, with_an_external_call])
@pytest.mark.parametrize("crash", [True, False])
async def test_a_turn_that_sleep_could_change_stays_awake_and_its_waiting_never_counts(
    machine, autojump_clock, agent, crash
):
    async with machine.boot(agent, crash=crash) as session:
        turn_id = await session.send("go")
        await settled(session, 600)
        assert machine.kernel._actors
    for _ in range(5):
        machine.time += 3 * DAY
        await machine.reboot(agent, crash=crash, max_attempts=2)
    async with machine.boot(agent) as session:
        await approve(session)
        record = await session.wait(turn_id)
        assert (record.text, record.attempts) == ("True", 7)


@pytest.mark.parametrize(
    ("agent", "most"), [(patient, 1), (lambda turn: in_an_idempotent_tool(turn, False), 9)]
)
async def test_what_a_replay_could_not_go_back_to_is_not_dropped(machine, autojump_clock, agent, most):
    async with machine.boot(agent, max_attempts=most) as session:
        turn_id = await session.send("go")
        await approve(session, after=DAY)
        record = await session.wait(turn_id)
        assert (record.text, record.attempts) == ("True", 1)


async def test_an_answer_to_a_dormant_turn_still_meets_the_agents_rules(machine, autojump_clock):
    async def agent(turn):
        await turn.say((await turn.ask("Where?", Address)).city)

    async with machine.boot(agent, limits={"dormant_seconds": 0}) as session:
        turn_id = await session.send("go")
        with pytest.raises(kernel.InvalidAnswer) as refused:
            await approve(session, value={"city": "O"}, after=1)
        assert list(refused.value.errors) == ["city"]
        await approve(session, value={"city": "Oslo"}, after=1)
        assert (await session.wait(turn_id)).text == "Oslo"


async def test_a_dormant_turn_can_be_cancelled_and_its_queue_moves_on(machine, autojump_clock):
    async def agent(turn):
        await (turn.sleep(DAY) if turn.input == "go" else echo(turn))

    async with machine.boot(agent) as session:
        sleeper, queued = await session.send("go"), await session.send("next")
        assert (await settled(session, 100)).status == "sleeping"
        await session.cancel(sleeper)
        assert (await session.wait(queued)).text == "next" and (await session.wait(sleeper)).attempts == 1


@pytest.mark.parametrize("outage", [0, 5 * DAY])
async def test_a_sleep_ends_once_and_on_time_through_deploys(machine, autojump_clock, outage):
    woke = []

    async def agent(turn):
        await turn.sleep(3 * DAY)
        await turn.step("woke", lambda: woke.append(machine.now()))

    due = machine.now() + 3 * DAY
    async with machine.boot(agent) as session:
        await session.send("go")
    machine.time += outage
    due = max(due, machine.now())
    for _ in range(4):
        async with machine.boot(agent):
            await trio.sleep(DAY)
    assert len(woke) == 1 and due <= woke[0] < due + 1


@pytest.mark.parametrize("rested", [1, 1000])
async def test_a_jump_of_the_clock_leaves_nothing_stuck(machine, autojump_clock, rested):
    async with machine.boot(lambda turn: turn.sleep(30 * DAY)) as session:
        await session.send("go")
        await settled(session, rested)
        machine.time += 31 * DAY
        assert (await settled(session, 61)).status == "idle"


async def test_timers_that_fell_due_in_an_outage_end_in_their_order(machine, autojump_clock):
    async def agent(turn):
        async def wait(hours):
            await turn.sleep(hours * 3600)
            await turn.say(str(hours))

        async with trio.open_nursery() as nursery:
            for hours in (3, 1, 2):
                nursery.start_soon(wait, hours)

    async with machine.boot(agent) as session:
        turn_id = await session.send("go")
    machine.time += DAY
    async with machine.boot(agent) as session:
        assert (await session.wait(turn_id)).text == "123"


async def paid(turn):
    await turn.sleep(float(turn.input))
    for _ in range(2):
        await turn.say(str(await raised(turn.wait_for("paid", DAY, role="bank"))))


@pytest.mark.parametrize("early", [True, False])
async def test_a_signal_is_taken_once_whenever_it_comes(machine, autojump_clock, early):
    async with machine.boot(paid) as session:
        turn_id = await session.send("600" if early else "0")
        await settled(session, 100)
        for _ in range(2):
            await session.signal("paid", 5, key="receipt")
    async with machine.boot(paid) as session:
        assert (await session.wait(turn_id)).text == "5WaitExpired"
        await session.signal("paid", 5, key="receipt")
        with pytest.raises(kernel.KeyConflict):
            await session.signal("paid", 6, key="receipt")
        with pytest.raises(kernel.NoRunningTurn):
            await session.signal("paid", 5)


async def test_a_customer_cannot_signal_that_they_have_paid(machine, autojump_clock):
    async with machine.boot(paid, limits={"kept_signals": 2}) as session:
        customer = await machine.kernel.session("s", principal="ann")
        bank = await machine.kernel.session("s", principal="bob", roles=["bank"])
        turn_id = await session.send("10")
        for _ in range(2):
            await customer.signal("paid", "early")
        with pytest.raises(kernel.LimitExceeded):
            await customer.signal("paid", "early")
        await bank.signal("paid", "really")
        await settled(session, 20)
        with pytest.raises(kernel.NotAuthorized):
            await customer.signal("paid", "late")
        assert (await session.wait(turn_id)).text == "reallyWaitExpired"


async def test_a_scheduled_message_holds_up_nothing_and_runs_in_its_time(machine, autojump_clock):
    async def agent(turn):
        await turn.say(
            f"{(machine.now() - began) / DAY:.0f} after {[each.input for each in await turn.history()]}"
        )

    began = machine.now()
    async with machine.boot(agent) as session:
        later = await session.send("later", at=began + 2 * DAY)
        await session.cancel(await session.send("never", at=began + DAY))
        assert (await run(session, "now", if_busy="reject")).status == "completed"
        assert (await run(session, "past", at=5)).text.startswith("0")
        assert (await session.info()).status == "idle"
    async with machine.boot(agent) as session:
        assert not machine.kernel._actors
        assert (await session.wait(later)).text == "2 after ['never', 'now', 'past']"


async def test_bad_times_and_too_many_are_refused(machine, autojump_clock):
    async def agent(turn):
        await turn.sleep(-5)
        await turn.say(await raised(turn.sleep(math.nan)) + await raised(turn.wait_for("x", math.inf)))

    async with machine.boot(agent, limits={"scheduled_turns": 1}) as session:
        assert (await run(session)).text == "InvalidInput" * 2
        await session.send("one", at=machine.now() + DAY)
        seq = (await session.snapshot()).seq
        for error, options in [
            (kernel.InvalidInput, {"at": math.nan}),
            (kernel.InvalidInput, {"at": machine.now(), "if_busy": "steer"}),
            (kernel.LimitExceeded, {"at": machine.now() + DAY}),
        ]:
            with pytest.raises(error):
                await session.send("two", **options)
        assert (await session.snapshot()).seq == seq


async def drafting(turn):
    await turn.step("draft", lambda: turn.confirm(f"Send draft {turn.attempt}?"))


async def quoting_an_error(turn):
    try:
        await turn.step("fetch", lambda: {}["its text"])
    except KeyError as error:
        await turn.confirm(f"Failed: {error}. Go on?")


@pytest.mark.parametrize("agent", [drafting, quoting_an_error])
async def test_what_the_log_does_not_hold_is_not_dropped_by_choice(machine, autojump_clock, agent):
    async with machine.boot(agent, crash=False) as session:
        turn_id = await session.send("go")
        await approve(session, after=3600)
        assert (await session.wait(turn_id)).attempts == 1
        await session.send("again")
    async with machine.boot(agent):
        assert not machine.kernel._actors


async def test_a_sleep_does_not_take_the_place_of_one_that_a_deploy_removed(machine, autojump_clock):
    def sleeping(*lengths):
        async def agent(turn):
            for seconds in lengths:
                await turn.sleep(seconds)

        return agent

    async with machine.boot(sleeping(1, 7 * DAY)) as session:
        await session.send("go")
        await settled(session, 5)
    async with machine.boot(sleeping(7 * DAY)) as session:
        await session.send("wake up", if_busy="steer")
        assert (await settled(session, 6 * DAY)).turns[0].status == "running"
        assert (await settled(session, DAY)).turns[0].status == "completed"


async def test_a_sleep_that_is_worked_out_from_the_clock_ends_once(machine, autojump_clock):
    due = machine.now() + DAY
    async with machine.boot(lambda turn: turn.sleep(due - machine.now())) as session:
        await session.send("go")
        assert (await settled(session, DAY + 1)).status == "idle"
        assert sum(isinstance(event, kernel.WaitOpened) for event in await whole_log(session)) == 1


async def test_a_customer_cannot_use_up_a_webhooks_key(machine, autojump_clock):
    async with machine.boot(paid) as session:
        turn_id = await session.send("10")
        await (await machine.kernel.session("s", principal="ann")).signal("paid", 5, key="order-1")
        await session.signal("paid", 5, key="order-1")
        assert (await session.wait(turn_id)).text == "5WaitExpired"


async def test_overdue_messages_run_in_the_order_of_their_times(machine, autojump_clock):
    async with machine.boot(echo) as session:
        for hours in (3, 1, 2):
            await session.send(str(hours), at=machine.now() + hours * 3600)
    machine.time += DAY
    async with machine.boot(echo) as session:
        await settled(session)
        assert [
            event.text for event in await whole_log(session) if isinstance(event, kernel.TextAdded)
        ] == list("123")


async def test_sleeps_of_random_length_in_tasks_of_their_own_end_once(machine, autojump_clock):
    async def agent(turn):
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(turn.sleep, random.uniform(600, 900))

    async with machine.boot(agent) as session:
        await session.send("go")
        assert (await settled(session, 901)).status == "idle"


@pytest.mark.trio_only
async def test_a_waiting_turn_that_keeps_crashing_the_process_is_left_asleep(machine, autojump_clock):
    async with machine.boot(with_a_task_at_work) as session:
        turn_id = await session.send("go")
    (turn,) = await machine.reboot(with_a_task_at_work, 30)
    assert (turn.status, turn.attempts) == ("running", 11)
    async with machine.boot(with_a_task_at_work) as session:
        await approve(session)
        assert (await session.wait(turn_id)).text == "True"


async def test_scheduling_a_message_does_not_read_all_the_others(machine, autojump_clock, monkeypatch):
    async def agent(turn):
        await turn.say(turn.input)

    read, fold = [], turns.fold_turns
    monkeypatch.setattr(turns, "fold_turns", lambda events: read.extend(events) or fold(events))
    async with machine.boot(agent) as session:
        ids = [await session.send(str(n), at=machine.now() + DAY + n) for n in range(50)]
        await session.cancel(ids.pop(7))
        assert len(read) < 50
    async with machine.boot(agent) as session:
        assert [(await session.wait(id)).text for id in ids] == [str(n) for n in range(50) if n != 7]


async def test_an_ask_expires_on_time_although_the_replay_is_slow_to_reach_it(machine, autojump_clock):
    async def agent(turn):
        await trio.sleep(600 * (turn.attempt > 1))
        with trio.fail_after(1e6):
            await turn.confirm("Sure?", timeout=60)

    async with machine.boot(agent) as session:
        await session.send("go")
    async with machine.boot(agent) as session:
        assert len((await settled(session, 59)).asks) == 1
        assert (await settled(session, 2)).asks == []
