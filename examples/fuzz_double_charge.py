"""Find a double charge by fuzzing, then see the fix pass. Needs the `testing` extra.

After a restart an agent runs again from the top. Finished tool calls are replayed from the log, and
everything else really happens again.
"""

import kernel
from kernel.testing import fuzz


def setup(*, careful: bool):
    charges = []

    @kernel.tool
    async def charge(order: str) -> None:
        """Charge the customer's card."""
        charges.append(order)

    async def agent(turn: kernel.Turn) -> None:
        if careful:
            await turn.call(charge, {"order": turn.input})
        else:
            charges.append(turn.input)  # Outside a tool, so the kernel cannot know that it happened.
        if await turn.confirm("Email the receipt?"):
            await turn.say("Sent.")

    def check() -> None:
        assert len(charges) == len(set(charges)), f"a card was charged twice: {charges}"

    return agent, check


if __name__ == "__main__":
    orders = ["A-17", "B-4"]
    try:
        fuzz(lambda: setup(careful=False), inputs=orders)
    except AssertionError as error:
        print(f"Charging outside a tool: {error}", *error.__notes__, sep="\n")
    else:
        raise SystemExit("The fuzzer should have found a double charge.")
    fuzz(lambda: setup(careful=True), inputs=orders)
    print("\nCharging inside a tool: no double charge in 200 examples.")
