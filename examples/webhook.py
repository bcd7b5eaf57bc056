"""A turn that waits three days for a payment's webhook, through a deploy each day, on the simulated clock.

python examples/webhook.py
"""

import kernel
from kernel.testing import Simulation

DAY = 24 * 3600


@kernel.tool
async def send_invoice(order: str) -> None:
    print(f"Invoice sent for {order}")


async def agent(turn: kernel.Turn) -> str:
    await turn.call(send_invoice, {"order": turn.input})
    try:
        payment = await turn.wait_for("paid", timeout=7 * DAY)
    except kernel.WaitExpired:
        return "Never paid"
    return f"Paid {payment['amount']} euros"


def main() -> None:
    with Simulation() as sim:
        node = sim.boot(agent)
        session = sim.run(sim.run(node.ready).session, "order")
        turn_id = sim.run(session.send, "A-17")
        for day in (1, 2, 3):
            sim.advance(DAY)
            node.shut_down()
            sim.settle()
            node = sim.boot(agent)
            session = sim.run(sim.run(node.ready).session, "order")
            print(f"Day {day}: deployed, and the session is {sim.run(session.info).status}")
        # In an application, the webhook's handler does this.
        sim.run(session.signal, "paid", {"amount": 40}, "event-123")
        print(sim.run(session.wait, turn_id).output)


if __name__ == "__main__":
    main()
