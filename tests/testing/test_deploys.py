"""`fuzz` on new code, on waits, and on asyncio."""

import asyncio
import uuid

import pytest

import kernel
from kernel.testing import fuzz
from tests.testing.agents import shop
from tests.testing.test_fuzz import report

QUICK = {"inputs": ["A-17"], "examples": 15, "seed": 1}


def refunding(name="refund", amount=5, **options):
    """Its state is its own, so its check cannot see what another version did."""

    def setup():
        @kernel.tool(name=name, **options)
        async def refund(amount: float) -> None:
            pass

        async def agent(turn):
            await turn.call(refund, {"amount": amount})
            await turn.confirm("Email the receipt?")

        return agent, lambda: None

    return setup


@pytest.mark.parametrize("new", [refunding(), refunding(amount=5.0), refunding("repay", aliases=["refund"])])
def test_a_harmless_deploy_passes(new):
    fuzz(refunding(), upgrade_to=new, **QUICK)


@pytest.mark.parametrize("new", [refunding(amount=6), refunding("repay")])
def test_a_deploy_that_leaves_the_old_path_is_reported(new):
    words = r"(?s)The new code took another path.*refund.*aliases=.*restart the kernel with the new code"
    report(refunding(), upgrade_to=new, match=words, **QUICK)


def test_both_versions_are_checked():
    charges = []

    def version(agent, check):
        return lambda: (charges.clear() or agent, check)

    async def old(turn):
        await turn.step("charge", lambda: charges.append("old"))
        await turn.confirm("Email the receipt?")

    async def new(turn):
        await turn.step("bill", lambda: charges.append("new"))

    def once():
        assert set(charges) != {"old", "new"}, "charged by both"

    for first, second in ((once, lambda: None), (lambda: None, once)):
        notes = report(version(old, first), upgrade_to=version(new, second), match="charged by both", **QUICK)
        assert "with the new code" in notes


def test_new_code_that_cannot_read_an_old_step_is_reported():
    def quoting(field):
        async def agent(turn, charge, charges):
            quote = await turn.step("quote", lambda: {field: 5})
            await turn.confirm("Accept?")
            await turn.say(str(quote[field]))

        return shop(agent)

    report(quoting("price"), upgrade_to=quoting("cents"), match="old code began.*KeyError: 'cents'", **QUICK)


def test_a_replay_that_takes_another_path_is_reported_whatever_the_check():
    async def agent(turn, charge, charges):
        await turn.call(charge, {"order": uuid.uuid4().hex})
        await turn.confirm("Email the receipt?")

    report(shop(agent), match="(?s)A replay took another path.*in a step", **QUICK)


def test_a_tool_that_always_raises_is_reported_with_its_error():
    @kernel.tool
    async def look_up() -> None:
        raise KeyError("no such fake")

    async def agent(turn, charge, charges):
        with pytest.raises(kernel.ToolFailed):
            await turn.call(look_up)

    report(shop(agent), match="'look_up' raised in every example.*KeyError: 'no such fake'", **QUICK)


def test_a_tool_that_sometimes_raises_passes():
    @kernel.tool
    async def look_up(known: bool) -> None:
        assert known

    async def agent(turn, charge, charges):
        await turn.call(look_up, {"known": await turn.confirm("Known?")})

    fuzz(shop(agent), **QUICK)


def test_sleeps_end_and_signals_come_or_do_not():
    seen = set()

    async def agent(turn, charge, charges):
        try:
            seen.add((await turn.wait_for("paid", timeout=300))["cents"])
        except kernel.WaitExpired:
            seen.add("expired")
        await turn.sleep(90 * 86400)
        seen.add(await turn.wait_for("shipped"))

    fuzz(shop(agent), signals={"paid": {"cents": 5}}, **QUICK)
    assert seen == {5, "expired", None}


def test_a_wake_alone_shows_an_effect_outside_a_tool():
    async def agent(turn, charge, charges):
        charges.append(turn.input)
        await turn.sleep(3600)

    notes = report(shop(agent), match="charged twice", **QUICK)
    assert "2. wait" in notes and "restart" not in notes


@pytest.mark.parametrize("careful", [True, False])
def test_an_asyncio_agent_is_fuzzed(careful):
    async def agent(turn, charge, charges):
        await asyncio.sleep(3)
        async with asyncio.timeout(60):
            await asyncio.gather(*(turn.call(charge, {"order": part}) for part in ("goods", "postage")))
        charges += [] if careful else ["tip"]
        await turn.confirm("Email the receipt?")

    if careful:
        fuzz(shop(agent), loop="asyncio", **QUICK)
    else:
        assert "restart the kernel" in report(shop(agent), loop="asyncio", match="charged twice", **QUICK)
