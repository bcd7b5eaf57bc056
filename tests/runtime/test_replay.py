"""A later attempt observes what the first did: values, errors, cancels, order and text."""

import itertools
import random
import subprocess
from contextlib import suppress

import pydantic
import pytest
import trio

import kernel
from tests.runtime.agents import raised, recording
from tests.runtime.machine import approve, settled


async def twice(machine, work, new_work=None, answers=()):
    """What `work` returned before a deploy and after it, and the turn's record."""
    seen = []

    def ending_in_a_question(work):
        async def agent(turn):
            seen.append(await work(turn))
            await turn.confirm("Done?")

        return agent

    async with machine.boot(ending_in_a_question(work), crash=False) as session:
        await session.send("go")
        for value in answers:
            await session.answer((await settled(session)).asks[0].id, value)
        await settled(session, 30)
    async with machine.boot(ending_in_a_question(new_work or work)) as session:
        if (snapshot := await settled(session, 30)).asks:
            await approve(session, "Done?")
            snapshot = await settled(session, 30)
    return seen, snapshot.turns[0]


async def together(function, *items):
    async with trio.open_nursery() as nursery:
        for item in items:
            nursery.start_soon(function, item)


def counter():
    numbers = itertools.count(1)

    @kernel.tool
    async def number() -> int:
        await trio.sleep(random.random())
        return next(numbers)

    return number


@pytest.mark.parametrize("round", range(8))
async def test_equal_calls_stay_with_their_tasks(machine, autojump_clock, round):
    number, ledger = counter(), []

    async def work(turn):
        got = {}

        async def take(who):
            await trio.sleep(random.random())
            got[who] = [await turn.call(number), await turn.call(number)]
            await turn.call(recording(ledger), {"what": f"{who} {got[who]}"})

        await together(take, "a", "b", "c")
        return got

    (one, two), record = await twice(machine, work)
    assert one == two and len(ledger) == 3 and record.status == "completed"


@pytest.mark.parametrize("round", range(4))
async def test_equal_questions_keep_their_answers(machine, autojump_clock, round):
    async def work(turn):
        got = {}

        async def ask(who):
            got[who] = await turn.confirm("Sure?")

        await together(ask, "a", "b")
        return got

    (one, two), _ = await twice(machine, work, answers=[True, False])
    assert one == two and sorted(one.values()) == [False, True]


async def test_a_task_that_had_not_got_there_does_not_take_anothers_result(machine, autojump_clock):
    number, got = counter(), []

    async def agent(turn):
        async def take(who):
            await trio.sleep({"a": [0, 2], "b": [99, 0]}[who][turn.attempt - 1])
            got.append((who, await turn.call(number)))

        await together(take, "a", "b")

    async with machine.boot(agent) as session:
        await session.send("go")
        await settled(session, 5)
    async with machine.boot(agent) as session:
        await settled(session, 5)
    assert got == [("a", 1), ("a", 1), ("b", 2)]


@pytest.mark.parametrize("round", range(6))
async def test_work_may_move_between_the_workers_of_a_pool(machine, autojump_clock, round):
    number, ledger = counter(), []

    async def work(turn):
        todo, got = list("abcdef"), {}

        async def worker(_):
            while todo:
                item = todo.pop()
                await turn.call(recording(ledger), {"what": item})
                got[item] = await turn.call(number)

        await together(worker, *range(3))
        return got

    (one, two), record = await twice(machine, work)
    assert one == two and len(ledger) == 6 and record.status == "completed"


async def test_workers_that_could_swap_equal_calls_are_refused_before_the_second_runs(
    machine, autojump_clock
):
    number = counter()

    async def work(turn):
        todo = [object(), object()]

        async def worker(_):
            item = todo.pop()
            return item, await turn.call(number)

        await together(worker, None, None)

    _, record = await twice(machine, work)
    assert (record.attempts, len(record.calls)) == (1, 1) and "key=" in record.error


@pytest.mark.parametrize("round", range(4))
async def test_outcomes_come_back_in_their_first_order(machine, autojump_clock, round):
    async def work(turn):
        order = []

        async def one(name):
            await turn.step(name, lambda: trio.sleep(random.random()))
            order.append(name)

        await together(one, *"abcde")
        return order

    (one, two), _ = await twice(machine, work)
    assert one == two


@pytest.mark.parametrize("round", range(4))
async def test_a_race_keeps_its_winner(machine, autojump_clock, round):
    runs = []

    @kernel.tool
    async def quote(shop: str) -> str:
        runs.append(shop)
        await trio.sleep(random.random())
        return shop

    async def work(turn):
        winners = []

        async def enter(shop):
            winners.append(await turn.call(quote, {"shop": shop}))
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for shop in "abc":
                nursery.start_soon(enter, shop)
        return winners

    (one, two), record = await twice(machine, work)
    assert one == two and len(runs) == 3 and record.status == "completed"


@kernel.tool
async def hang() -> None:
    await trio.sleep_forever()


async def test_a_timeout_falls_on_the_same_call_although_the_replay_is_quicker(machine, autojump_clock):
    @kernel.tool
    async def slow() -> None:
        await trio.sleep(15)

    async def work(turn):
        with trio.move_on_after(20) as scope:
            await turn.call(slow)
            await turn.call(hang)
        return scope.cancelled_caught

    assert (await twice(machine, work))[0] == [True, True]


async def test_a_call_that_is_not_cancelled_again_has_an_unknown_outcome(machine, autojump_clock):
    async def old(turn):
        with trio.move_on_after(20):
            await turn.call(hang)

    seen, _ = await twice(machine, old, lambda turn: raised(turn.call(hang)))
    assert seen == [None, "OutcomeUnknown"]


class Refused(LookupError):
    def __init__(self, response, *, status):
        super().__init__(f"{response} SECRET")
        self.status = status


async def test_a_step_that_raised_replays_as_its_class_without_its_text(machine, autojump_clock):
    async def work(turn):
        class Local(ValueError):
            pass

        def fail(error):
            assert turn.attempt == 1
            raise error

        seen = []
        for error in (
            Refused("no", status=429),
            Local(),
            ExceptionGroup("", [OSError(2, "x")]),
            kernel.ToolFailed("why"),
        ):
            try:
                await turn.step("fail", lambda error=error: fail(error))
            except* Refused as group:
                seen.append(group.exceptions[0].status)
            except* (Local, FileNotFoundError):
                seen.append("caught")
            except* kernel.ToolFailed as group:
                seen.append(str(group.exceptions[0]))
        return [*seen, await turn.step("fail", lambda: 7)]

    assert (await twice(machine, work))[0] == [[429, "caught", "caught", "why", 7]] * 2
    assert b"SECRET" not in b"".join(row[2] for row in await machine.read("s", 0, 999, 1e9))


async def test_what_was_said_inside_is_said_again(machine, autojump_clock):
    @kernel.tool
    async def chatty() -> None:
        await kernel.current_call().turn.say("tool ")

    async def work(turn):
        async def reply():
            await turn.think("hmm")
            await turn.say("step oops")
            await turn.unsay(4)
            await turn.call(chatty)

        async def broken():
            await turn.say("half ")
            raise ValueError

        await turn.say("top ")
        await turn.step("reply", reply)
        with suppress(ValueError):
            await turn.step("broken", broken)
        return await turn.delegate(lambda inner: inner.step("s", lambda: inner.say("sub")), "", name="helper")

    seen, record = await twice(machine, work)
    assert (seen, record.text, record.reasoning) == (["sub", "sub"], "top step tool half ", "hmm")


async def test_a_step_cannot_take_back_what_it_did_not_say(machine, autojump_clock):
    async def work(turn):
        await turn.say("mine")
        return await raised(turn.step("thief", lambda: turn.unsay(1)))

    assert (await twice(machine, work))[0] == ["LimitExceeded"] * 2


async def test_the_sessions_metadata_reads_the_same_in_a_replay(machine, autojump_clock):
    seen = []

    async def agent(turn):
        seen.append(turn.session_metadata)
        await turn.confirm("Go on?")
        seen.append(turn.session_metadata)

    async with machine.boot(agent) as session:
        await session.update(metadata={"plan": "free"})
        await session.send("go")
        await settled(session)
        await session.update(metadata={"plan": "paid"})
    async with machine.boot(agent) as session:
        await approve(session)
    assert [each["plan"] for each in seen] == ["free", "free", "paid"]


def refund_tool(ledger, **options):
    async def refund(amount: float, currency: str = "usd") -> None:
        ledger.append(amount)

    return kernel.Tool(refund, **options)


@pytest.mark.parametrize(
    ("options", "args"),
    [
        ({}, {"amount": 5.0}),
        ({}, {"currency": "usd", "amount": 5}),
        ({"name": "repay", "aliases": ["refund"]}, {"amount": 5}),
    ],
)
async def test_a_call_is_recognised_under_todays_signature(machine, autojump_clock, options, args):
    ledger = []
    _, record = await twice(
        machine,
        lambda turn: turn.call(refund_tool(ledger), {"amount": 5}),
        lambda turn: turn.call(refund_tool(ledger, **options), args),
    )
    assert (ledger, record.status) == ([5], "completed")


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("approved", [False, True])
async def test_a_new_path_needs_one_approval(machine, autojump_clock, approved, idempotent):
    ledger = []

    def paying(*amounts):
        async def agent(turn):
            tool = refund_tool(ledger, idempotent=idempotent, approver="manager", confirm=False)
            await turn.sleep(1)
            await together(lambda amount: turn.call(tool, {"amount": amount}), *amounts)
            await turn.sleep(1000)
            await turn.call(tool, {"amount": 0})

        return agent

    async with machine.boot(paying(5)) as session:
        turn_id = await session.send("go")
        await settled(session, 5)
    async with machine.boot(paying(6, 7)) as session:
        (ask,) = (await settled(session, 1100)).asks
        assert (ask.purpose, ask.approver, ledger) == (
            "divergence",
            "manager",
            [5],
        ) and '"amount":5' in ask.prompt
    async with machine.boot(paying(6, 7)) as session:
        await session.answer(ask.id, approved)
        record = await session.wait(turn_id)
    assert (record.status, sorted(ledger)) == (("completed", [0, 5, 6, 7]) if approved else ("failed", [5]))


async def test_a_replay_that_was_only_slow_withdraws_its_question(machine, autojump_clock):
    ledger = []

    async def agent(turn):
        async def act(what):
            await trio.sleep({"old": [0, 20], "new": [99, 0]}[what][turn.attempt - 1])
            await turn.call(recording(ledger), {"what": what})

        await together(act, "old", "new")

    async with machine.boot(agent) as session:
        turn_id = await session.send("go")
        await settled(session, 1)
    async with machine.boot(agent) as session:
        assert len((await settled(session, 10)).asks) == 1
        assert (await settled(session, 11)).status == "idle"
        assert (await session.wait(turn_id)).status == "completed" and ledger == ["old", "new"]


async def test_no_key_carries_an_approval_to_another_prompt(machine, autojump_clock):
    def paying(amount):
        return lambda turn: turn.confirm(f"Pay {amount}?", key="pay")

    async with machine.boot(paying(10)) as session:
        await session.send("go")
    async with machine.boot(paying(10_000)) as session:
        await approve(session, "Pay 10?")
        assert [ask.prompt for ask in (await settled(session)).asks] == ["Pay 10000?"]


async def test_an_ask_that_new_code_does_not_make_is_released(machine, autojump_clock):
    async with machine.boot(lambda turn: turn.confirm("Old?")) as session:
        await session.send("go")
    async with machine.boot(lambda turn: turn.confirm("New?")) as session:
        await session.send("wake up", if_busy="steer")
        await settled(session)
        assert [ask.prompt for ask in await machine.kernel.asks()] == ["New?"]


async def test_a_tool_that_ran_is_not_simply_retried_for_its_result(machine, autojump_clock):
    runs = []
    charge = kernel.Tool(lambda: runs.append(1) or object(), name="charge")

    async def agent(turn):
        for _ in range(2):
            await raised(turn.call(charge))

    async with machine.boot(agent) as session:
        await session.send("go")
        async with session.subscribe(after=0) as events:
            ask = await anext(event async for event in events if isinstance(event, kernel.AskOpened))
    assert (runs, ask.purpose) == ([1], "repeat")


@pytest.mark.parametrize(
    ("error", "same"), [(ConnectionResetError(), True), (kernel.ToolFailed("declined"), False)]
)
@pytest.mark.parametrize("keys", [(None, None), ("one", "two")])
async def test_an_idempotent_call_keeps_its_id_unless_it_surely_failed(
    machine, autojump_clock, error, same, keys
):
    ids = []

    @kernel.tool(idempotent=True)
    async def charge() -> None:
        ids.append(kernel.current_call().id)
        if len(ids) == 1:
            raise error

    async def work(turn):
        return [(await turn.call_all([kernel.Call(charge, {}, key)]))[0].status for key in keys]

    assert (await twice(machine, work))[0] == [["failed", "completed"]] * 2
    assert len(ids) == 2 and (ids[0] == ids[1]) == same


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("sent", ["queued", "steered", "interrupting", "later"])
async def test_a_turn_sent_before_a_call_was_cut_off_does_not_repeat_it_unasked(
    machine, autojump_clock, sent, idempotent
):
    ids = []

    @kernel.tool(idempotent=idempotent)
    async def reboot() -> None:
        ids.append(kernel.current_call().id)
        await trio.sleep(1e9 * (len(ids) == 1))

    async with machine.boot(lambda turn: turn.call(reboot)) as session:
        first = await session.send("go")
        await settled(session)
        if sent != "later":
            await session.send(
                "again", if_busy={"queued": "queue", "steered": "steer"}.get(sent, "interrupt")
            )
        await session.cancel(first)
        if sent == "later":
            await session.send("again")
        asks = (await settled(session)).asks
    assert (len(asks), len(set(ids))) == ((0, 2) if sent == "later" else (not idempotent, 1))


@pytest.mark.parametrize("names", [("killer", "s"), ("s", "killer")])
@pytest.mark.parametrize("fuse", [0, 12])
async def test_a_bystander_survives_a_turn_that_keeps_crashing_the_process(
    machine, autojump_clock, names, fuse
):
    crashed = trio.Event()

    async def agent(turn):
        if turn.input == "killer":
            await trio.sleep(fuse + 0.01)
            machine.dead = True
            crashed.set()
        await trio.sleep_forever()

    for _ in range(12):
        async with machine.boot(agent):
            sessions = [await machine.kernel.session(name) for name in names]
            for session in sessions:
                await session.send(session.name, key="once")
            with trio.move_on_after(600):
                await crashed.wait()
            if not crashed.is_set():
                status = {each.name: (await each.snapshot()).turns[0].status for each in sessions}
                break
            crashed = trio.Event()
    assert status == {"killer": "interrupted", "s": "running"}


async def test_calls_that_finished_before_a_timeout_hid_them_are_not_made_again(machine, autojump_clock):
    ledger = []

    @kernel.tool(idempotent=True)
    async def slow() -> None:
        await trio.sleep(2)

    async def work(turn):
        calls = [kernel.Call(recording(ledger), {"what": "pay"}), kernel.Call(slow)]
        with trio.move_on_after(1):
            await turn.call_all(calls)
        return [record.status for record in await turn.call_all(calls)]

    assert (await twice(machine, work))[0] == [["completed"] * 2] * 2 and ledger == ["pay"]


@pytest.mark.trio_only  # anyio spins while its cancel is pending, which stops a mock clock.
async def test_a_deploy_that_drops_a_call_does_not_hang_a_later_timeout(machine, autojump_clock):
    def calling(*whats):
        async def work(turn):
            await together(lambda what: turn.call(recording([]), {"what": what}), *whats)
            with trio.move_on_after(1):
                await turn.call(hang)

        return work

    assert (await twice(machine, calling("a", "b"), calling("a")))[1].status == "completed"


async def test_a_step_that_raised_twice_is_resumed_where_its_third_try_stood(machine, autojump_clock):
    ledger, faults = [], [OSError(), OSError()]

    async def agent(turn):
        async def pay():
            if faults:
                raise faults.pop()
            await turn.call(recording(ledger), {"what": "pay"})
            await turn.confirm("Done?")

        for _ in range(3):
            with suppress(OSError):
                await turn.step("pay", pay)

    async with machine.boot(agent) as session:
        await session.send("go")
    async with machine.boot(agent) as session:
        await approve(session)
        assert (await settled(session, 10)).status == "idle" and ledger == ["pay"]


@pytest.mark.trio_only  # asyncio starts its workers in order.
async def test_a_job_and_its_own_tasks_move_to_another_worker_without_a_stall(machine, autojump_clock):
    number = counter()

    async def work(turn):
        got, began = {}, trio.current_time()

        async def part(name):
            got[name] = await turn.call(number)

        async def worker(index):
            if index == turn.attempt:
                await turn.call(recording([]), {"what": "job"})
                await together(part, "a", "b")

        await together(worker, 1, 2)
        return got, trio.current_time() - began

    ((one, _), (two, seconds)), _ = await twice(machine, work)
    assert one == two and seconds < 1


@pytest.mark.parametrize(("amount", "purposes"), [(5, ["divergence"]), (6, [None])])
async def test_a_call_that_is_moved_out_of_a_step_is_not_repeated_unasked(
    machine, autojump_clock, amount, purposes
):
    ledger = []

    async def old(turn):
        await turn.step("pay", lambda: turn.call(refund_tool(ledger), {"amount": 5}))
        await turn.confirm("Done?")

    async def new(turn):
        await turn.step("pay", lambda: None)
        await turn.call(refund_tool(ledger), {"amount": amount})
        await turn.confirm("Done?")

    async with machine.boot(old) as session:
        await session.send("go")
    async with machine.boot(new) as session:
        await session.send("wake up", if_busy="steer")
        assert [ask.purpose for ask in (await settled(session, 30)).asks] == purposes
    assert ledger.count(5) == 1


class Customer:
    def __init__(self, name):
        self.name = name


@pytest.mark.parametrize("round", range(6))
@pytest.mark.parametrize("shape", ["numbered workers", "equal workers", "one at a time"])
async def test_equal_calls_stay_with_their_jobs(machine, autojump_clock, shape, round):
    number = counter()

    async def work(turn):
        todo, got, lock = [Customer("a"), Customer("b")], {}, trio.Lock()

        async def worker(index):
            job, _began = todo.pop(), random.random()
            got[job.name] = await turn.call(number)

        async def bill(customer):
            async with lock:
                got[customer.name] = await turn.call(number)

        shapes = {"numbered workers": (worker, 0, 1), "equal workers": (worker, 0, 0)}
        await together(*shapes.get(shape, (bill, *todo)))
        return got

    (one, two), _ = await twice(machine, work)
    assert one == two


@pytest.mark.parametrize(
    ("kind", "fail"),
    [
        (subprocess.CalledProcessError, lambda: subprocess.CompletedProcess("x", 1).check_returncode()),
        (pydantic.ValidationError, lambda: pydantic.TypeAdapter(int).validate_python("x")),
    ],
)
async def test_an_error_that_is_hard_to_rebuild_is_still_caught_by_its_class(
    machine, autojump_clock, kind, fail
):
    async def work(turn):
        try:
            await turn.step("fail", fail)
        except kind as error:
            return bool(str(error))

    assert (await twice(machine, work))[0] == [True, True]


async def test_a_customers_yes_to_a_new_path_does_not_speak_for_the_manager(machine, autojump_clock):
    ledger = []
    refund = refund_tool(ledger, approver="manager", confirm=False)

    async def old(turn):
        await turn.call(refund, {"amount": 5})
        await turn.sleep(10)

    async def new(turn):
        await turn.call(recording([]), {"what": "look"})
        await turn.call(refund, {"amount": 6})

    async with machine.boot(old) as session:
        await session.send("go")
    async with machine.boot(new) as session:
        await approve(await machine.kernel.session("s", principal="ann"), after=30)
        assert [ask.approver for ask in (await settled(session, 30)).asks] == ["manager"] and ledger == [5]
