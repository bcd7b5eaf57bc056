"""Agents as users would write them, each as a `setup` for the fuzzer. None may charge an order twice."""

import uuid

import trio

import kernel
from kernel.models import Scripted, ToolCall, ToolResult

CORRECT, FAULTY = {}, {}


def shop(agent, **options):
    """A `setup` for `agent(turn, charge, charges)`, where the `charge` tool adds to the `charges`."""

    def setup():
        charges = []

        @kernel.tool(**options)
        def charge(order: str, reference: str = "") -> None:
            kernel.current_call().progress("calling the bank")
            charges.append(order)

        def check():
            assert len(charges) == len(set(charges)), "charged twice"

        return lambda turn: agent(turn, charge, charges), check

    return setup


def among(group, **options):
    return lambda agent: group.setdefault(agent.__name__, shop(agent, **options))


@among(CORRECT)
async def charges_in_a_tool(turn, charge, charges):
    await turn.call(charge, {"order": turn.input})
    await turn.confirm("Email the receipt?")


@among(CORRECT)
async def sleeps_and_charges_in_parallel(turn, charge, charges):
    await trio.sleep(3)
    async with trio.open_nursery() as nursery:
        for part in ("goods", "postage"):
            nursery.start_soon(turn.call, charge, {"order": f"{turn.input} {part}"})
    await trio.sleep(48 * 3600)


@among(CORRECT)
async def keeps_its_reference_in_a_step(turn, charge, charges):
    reference = await turn.step("reference", lambda: uuid.uuid4().hex)
    await turn.call(charge, {"order": turn.input, "reference": reference})


@among(CORRECT)
async def delegates(turn, charge, charges):
    async def cashier(inner):
        await inner.call(charge, {"order": inner.input})
        await inner.confirm("Email the receipt?")

    await turn.delegate(cashier, turn.input, name="cashier")


@among(CORRECT, confirm=True)
async def assistant(turn, charge, charges):
    def model(request):
        if isinstance(request.messages[-1], ToolResult):
            return "Done."
        return ["One moment.", ToolCall("charge", f'{{"order": "{turn.input}"}}')]

    await kernel.Assistant(Scripted(model), tools=[charge])(turn)


@among(FAULTY)
async def charges_outside_a_tool(turn, charge, charges):
    charges.append(turn.input)
    await turn.confirm("Email the receipt?")


@among(FAULTY)
async def charges_in_a_step(turn, charge, charges):
    await turn.step("charge", lambda: charges.append(turn.input))


@among(FAULTY)
async def makes_a_new_reference_in_each_attempt(turn, charge, charges):
    await turn.call(charge, {"order": turn.input, "reference": uuid.uuid4().hex})


@among(FAULTY)
async def charges_in_a_sub_agent(turn, charge, charges):
    async def cashier(inner):
        charges.append(inner.input)

    await turn.delegate(cashier, turn.input, name="cashier")


@among(FAULTY, idempotent=True)
async def wrongly_idempotent_late_in_a_long_turn(turn, charge, charges):
    for _ in range(18):
        await turn.step("think", lambda: None)
    await turn.call(charge, {"order": turn.input})


@among(FAULTY)
async def charges_after_many_questions(turn, charge, charges):
    for number in range(8):
        await trio.sleep(30)
        if not await turn.confirm(f"Is line {number} right?", timeout=60):
            return
    charges.append(turn.input)
