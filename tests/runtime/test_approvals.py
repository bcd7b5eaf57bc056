"""Who may approve a call, and what they may do besides yes and no."""

import pytest
import trio

import kernel
from tests.runtime.agents import raised, run
from tests.runtime.machine import DAY, approve, settled
from tests.support import first


def refunding(ledger, **options):
    @kernel.tool(**{"confirm": lambda amount: amount > 50, "approver": "manager"} | options)
    async def refund(amount: int, note: str = "") -> int:
        ledger.append(amount)
        return amount

    async def agent(turn):
        for amount in turn.input.split():
            try:
                await turn.say(f"{await turn.call(refund, {'amount': int(amount)})} ")
            except kernel.ToolDenied as error:
                await turn.say(str(error))

    return agent


async def test_a_rule_decides_and_a_denial_gives_its_reason(boot):
    ledger = []
    async with boot(refunding(ledger)) as k:
        session = await k.session("s")
        turn_id = await session.send("5 500")
        await session.answer((await first(session, kernel.AskOpened)).ask_id, False, reason="too old")
        record = await session.wait(turn_id)
    assert (record.text, ledger, record.calls[1].reason) == (
        "5 refund: a person denied it: too old",
        [5],
        "too old",
    )


async def test_corrected_arguments_are_checked_recorded_and_kept_through_a_restart(boot):
    ledger = []
    async with boot(refunding(ledger)) as k:
        session = await k.session("s")
        turn_id = await session.send("500 600")
        ask = await first(session, kernel.AskOpened)
    async with boot(refunding(ledger)) as k:
        session = await k.session("s")
        with pytest.raises(kernel.InvalidAnswer) as refused:
            await session.answer(ask.ask_id, True, args={"amount": "lots"})
        assert list(refused.value.errors) == ["amount"] and (await session.snapshot()).seq == ask.seq
        await session.answer(ask.ask_id, True, args={"amount": 80})
        second = await first(session, kernel.AskOpened, call_id=f"{turn_id}.2")
    async with boot(refunding(ledger)) as k:
        session = await k.session("s")
        await session.answer(second.ask_id, True)
        record = await session.wait(turn_id)
    assert (record.text, ledger) == ("80 600 ", [80, 600])
    assert (record.calls[0].args, record.calls[0].proposed_args) == ({"amount": 80}, {"amount": 500})


async def test_always_holds_for_that_tool_and_session_until_it_is_revoked(boot):
    ledger = []
    async with boot(refunding(ledger)) as k:
        session = await k.session("s")
        turn_id = await session.send("100 200")
        await session.answer((await first(session, kernel.AskOpened)).ask_id, True, always=True)
        await session.wait(turn_id)
    async with boot(refunding(ledger)) as k:
        session = await k.session("s")
        assert (await run(session, "300")).text == "300 " and (await session.snapshot()).allowed == ["refund"]
        copy = await session.fork(turn_id)
        await session.revoke("refund")
        for each in (copy, session):
            await first(each, kernel.AskOpened, turn_id=await each.send("400"))
    assert ledger == [100, 200, 300]


@pytest.mark.parametrize("approver", ["manager", None])
async def test_a_customer_cannot_approve_raise_or_waive_their_own_refund(machine, approver):
    ledger = []
    async with machine.boot(refunding(ledger, approver=approver)):
        customer = await machine.kernel.session("s", principal="ann")
        manager = await machine.kernel.session("s", principal="bob", roles=["manager"])
        turn_id = await customer.send("500")
        for options in [{"args": {"amount": 9000}}, {"always": True}, *[{}] * bool(approver)]:
            with pytest.raises(kernel.NotAuthorized):
                await approve(customer, **options)
        await approve(manager if approver else customer)
        record = await customer.wait(turn_id)
    assert (ledger, record.calls[0].decided_by) == ([500], "bob" if approver else "ann")


async def test_a_yes_does_not_stand_once_a_deploy_names_an_approver(machine):
    ledger = []
    async with machine.boot(refunding(ledger, approver=None)) as session:
        await session.send("500")
    async with machine.boot(refunding(ledger)) as session:
        await approve(await machine.kernel.session("s", principal="ann"))
        assert [ask.approver for ask in (await settled(session)).asks] == ["manager"] and not ledger


async def test_always_does_not_waive_the_approval_of_a_repeat(machine, autojump_clock):
    @kernel.tool(confirm=True, timeout=1)
    async def wire() -> None:
        await trio.sleep(2)

    async def agent(turn):
        for _ in range(2):
            await raised(turn.call(wire))

    async with machine.boot(agent) as session:
        await session.send("go")
        await approve(session, always=True)
        assert [ask.purpose for ask in (await settled(session, 5)).asks] == ["repeat"]


@pytest.mark.parametrize(("timeout", "status"), [(7 * DAY, "idle"), (None, "waiting")])
async def test_an_approval_lasts_as_long_as_its_tool_says(machine, autojump_clock, timeout, status):
    async with machine.boot(refunding([], confirm_timeout=timeout)) as session:
        await session.send("500")
        assert (await settled(session, 7 * DAY - 1)).status == "waiting"
        assert (await settled(session, 2)).status == status


async def test_a_models_calls_are_approved_together_and_run_in_its_order(machine, autojump_clock):
    spans = []

    def make(name, **options):
        async def work(n: int) -> int:
            spans.append(f"+{n}")
            await trio.sleep(1 + n / 10)
            spans.append(f"-{n}")
            return n

        return kernel.Tool(work, name=name, **options)

    edit, read = make("edit", confirm=True), make("read", parallel=True)

    async def agent(turn):
        plan = [(edit, 1), (edit, 2), (read, 3), (read, 4), (edit, "bad"), (edit, 6)]
        return [
            each.status for each in await turn.call_all([kernel.Call(tool, {"n": n}) for tool, n in plan])
        ]

    async with machine.boot(agent) as session:
        turn_id = await session.send("go")
        assert len((await settled(session, 100)).asks) == 3 and not machine.kernel._actors
        await approve(session, '"n":6', False)
        await approve(session, '"n":2', after=100)
        await approve(session, '"n":1', after=100)
        record = await session.wait(turn_id)
    assert record.output == ["completed"] * 4 + ["failed", "denied"]
    assert spans[:4] == ["+1", "-1", "+2", "-2"] and spans[6:] == ["-3", "-4"]


async def test_an_approval_expires_while_an_earlier_call_is_still_running(machine, autojump_clock):
    @kernel.tool
    async def build() -> None:
        await trio.sleep(600)

    ship = kernel.Tool(lambda: None, name="ship", confirm=True, confirm_timeout=60)
    async with machine.boot(lambda turn: turn.call_all([kernel.Call(build), kernel.Call(ship)])) as session:
        await session.send("go")
        assert len((await settled(session, 59)).asks) == 1
        assert (await settled(session, 2)).asks == []
